"""The index of the agents here, at /.well-known/agents.json."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from a2a_grpc import types as t
from a2a_grpc.errors import A2AError
from a2a_grpc.service import Call
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.proxy.search import Search
from a2a_grpc_bridge.remote.cards.fetching import CARD_PATHS
from a2a_grpc_bridge.remote.credentials.rules import USUAL_CREDENTIALS
from a2a_grpc_bridge.roster import Member


@dataclass(frozen=True)
class Registry:
    listed_for: Callable[[Call, Callable[[A2AError], None]], Awaitable[list[Member]]]
    """The agents that a caller may be told of, given what to do if its credentials are refused."""
    card: Callable[[str, str], Awaitable[t.AgentCard]]
    """The published card, given a name and an origin."""
    public_url: str | None
    on_refused: Callable[[Call, A2AError], None]
    """Hears of wrong credentials."""

    async def index(self, call: Call, query: bytes) -> codec.Json:
        """Lists the cards that are known, and never waits for an agent."""
        search = Search.in_query(query)
        origin = (self.public_url or call.origin).rstrip("/")
        entries = []
        for member in await self.listed_for(call, partial(self._refused, call)):
            upstream = member.upstream
            is_known = upstream is None or upstream.found is not None
            card = await self.card(member.name, origin) if is_known else t.AgentCard()
            if not search.finds(member.name, card):
                continue
            entry: codec.Json = {
                "name": member.name,
                "ready": upstream is None or upstream.ready,
                "cardUrl": f"{origin}/{member.name}".rstrip("/") + CARD_PATHS[0],
            }
            if is_known:
                entry["card"] = codec.encode(card)
            entries.append(entry)
        return {"agents": entries}

    def _refused(self, call: Call, error: A2AError) -> None:
        """The page needs no credentials, so wrong ones count as none, unless the caller asks otherwise (RFC 7240)."""
        is_strict = "handling=strict" in call.headers.get("prefer", "")
        if is_strict or any(name in call.headers for name in USUAL_CREDENTIALS):
            call.operation = "ListAgents"
            self.on_refused(call, error)
        if is_strict:
            raise error

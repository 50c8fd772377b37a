"""The index of the agents here, at /.well-known/agents.json."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Protocol

from a2a_grpc import types as t
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.remote.card_fetching import CARD_PATHS


class Watched(Protocol):
    @property
    def ready(self) -> bool: ...

    @property
    def found(self) -> object:
        """True once the agent's card is known."""


@dataclass(frozen=True)
class Registry:
    names: Collection[str]
    upstreams: Mapping[str, Watched]
    """An agent that runs in this process has none."""
    card: Callable[[str, str], Awaitable[t.AgentCard]]
    """The published card, given a name and an origin."""
    public_url: str | None

    async def index(self, origin: str) -> codec.Json:
        """Lists the cards that are known, and never waits for an agent."""
        origin = (self.public_url or origin).rstrip("/")
        return {"agents": [await self._entry(name, origin) for name in self.names]}

    async def _entry(self, name: str, origin: str) -> codec.Json:
        upstream = self.upstreams.get(name)
        url = f"{origin}/{name}".rstrip("/") + CARD_PATHS[0]
        entry: codec.Json = {"name": name, "ready": upstream is None or upstream.ready, "cardUrl": url}
        if upstream is None or upstream.found:
            entry["card"] = codec.encode(await self.card(name, origin))
        return entry

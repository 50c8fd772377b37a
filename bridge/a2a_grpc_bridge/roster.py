"""The one table of the agents here. Whatever names or lists agents reads it at each use, since a reload replaces it."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError
from a2a_grpc.guard import Rules
from a2a_grpc.service import ANONYMOUS, Caller
from a2a_grpc_bridge.remote.upstream import Upstream
from a2a_grpc_bridge.settings import AgentTable

LONE = ""
"""The name of an agent that has a server to itself."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Member:
    name: str
    card: Callable[[], Awaitable[t.AgentCard]]
    """As the agent gives it. This waits for an upstream that has not been `found`."""
    upstream: Upstream | None
    """An agent that runs in this process has none."""
    options: AgentTable
    """Its table, or for a lone agent all the settings."""
    rules: Rules
    """Its scopes and limits, with those at the top of the file worked in."""
    listed_for: frozenset[str] = frozenset()
    """The scopes without which a caller is not told of it."""

    def is_listed_for(self, caller: Caller) -> bool:
        return self.listed_for.issubset(caller.scopes)


class Roster(Mapping[str, Member]):
    """The agents that take new work, in the order of the configuration."""

    def __init__(self) -> None:
        self.reachable: dict[str, Member] = {}
        """Those, and the removed ones whose turns are still finishing. It is changed in place."""
        self.upstreams: dict[str, Upstream] = {}
        """Of the reachable agents. It is changed in place."""
        self._members: dict[str, Member] = {}
        self._watchers: list[Callable[[], object]] = []

    def __getitem__(self, name: str) -> Member:
        return self._members[name]

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def listed_for(self, caller: Caller) -> list[Member]:
        return [member for member in self._members.values() if member.is_listed_for(caller)]

    def pick(self, tenant: str, caller: Caller = ANONYMOUS) -> Member:
        """The agent that a tenant names. A lone agent takes any. The refusal lists what `caller` may be told of."""
        member = self.reachable.get(LONE) or self.reachable.get(tenant)
        if member:
            return member
        names = ", ".join(member.name for member in self.listed_for(caller))
        raise InvalidParamsError.at("tenant", f"must name one of the agents here{': ' if names else ''}{names}")

    def watch(self, on_change: Callable[[], object]) -> None:
        """`on_change` is called when agents are added, changed or removed, and when one's card or readiness changes."""
        self._watchers.append(on_change)

    def note_change(self) -> None:
        for on_change in self._watchers:
            on_change()

    def replace(self, members: Iterable[Member]) -> None:
        """Those that are left out stay reachable until they are forgotten."""
        self._members = {member.name: member for member in members}
        self.reachable.update(self._members)
        self.upstreams.update({name: member.upstream for name, member in self._members.items() if member.upstream})
        self.note_change()

    def forget(self, removed: str) -> None:
        del self.reachable[removed]
        del self.upstreams[removed]
        self.note_change()

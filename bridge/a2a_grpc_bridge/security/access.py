"""Who may call which agent. A reload replaces the authenticator, and the rules in the roster."""

from collections.abc import Callable

from a2a_grpc.errors import A2AError
from a2a_grpc.guard import Rules
from a2a_grpc.service import ANONYMOUS, Call
from a2a_grpc_bridge.roster import LONE, Member, Roster
from a2a_grpc_bridge.security.schemes import Authenticator


class Access:
    """It is the guard's `Gate`."""

    def __init__(self, roster: Roster, authenticator: Authenticator | None) -> None:
        self.authenticator = authenticator
        self._roster = roster

    async def identify_early(self, call: Call) -> None:
        """Names the caller before its request is read, so that a stranger's never is."""
        assert self.authenticator
        if call.agent or LONE in self._roster:
            call.caller = await self.authenticator(call)
        else:
            call.caller = await self.authenticator.before_agent_is_known(call)

    def review(self, call: Call) -> None:
        if self.authenticator:
            self.authenticator.review(call)

    def rules_for(self, call: Call) -> Rules:
        member = self._roster.reachable.get(call.agent) or self._roster.pick(call.agent, call.caller)
        return member.rules

    async def listed_for(self, call: Call, on_refusal: Callable[[A2AError], None] = lambda error: None) -> list[Member]:
        """The agents that a caller may be told of, on a page that needs no credentials. Wrong ones count as none."""
        caller = ANONYMOUS
        if self.authenticator and any(member.listed_for for member in self._roster.values()):
            try:
                caller = await self.authenticator(call)
            except A2AError as error:
                on_refusal(error)
        return self._roster.listed_for(caller)

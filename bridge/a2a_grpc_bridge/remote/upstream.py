"""One remote agent as an `A2AService`. This only puts its parts together."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.errors import A2AError
from a2a_grpc.limits import Limits
from a2a_grpc.task.outcome import Outcome
from a2a_grpc_bridge.remote.commons import Uncounted, commons_of
from a2a_grpc_bridge.remote.credentials.rules import HeaderRules
from a2a_grpc_bridge.remote.credentials.sources import Credentials
from a2a_grpc_bridge.remote.discovery import Discovery, Found, Target
from a2a_grpc_bridge.remote.line import Line
from a2a_grpc_bridge.remote.locating import Locator
from a2a_grpc_bridge.remote.rationing import Rationed
from a2a_grpc_bridge.remote.repairs.errand import Errands
from a2a_grpc_bridge.remote.repairs.service import Repaired
from a2a_grpc_bridge.remote.watching import Watcher


class Upstream(s.Dispatcher):
    def __init__(
        self,
        target: Target,
        limits: Limits,
        *,
        credentials: Credentials | None = None,
        forward: Collection[str] = (),
        pass_credentials: bool = True,
        pass_all: bool = False,
        caller_header: str | None = None,
        on_ending: Callable[[Outcome], None] = lambda outcome: None,
        on_card_fetch: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        self.verify = target.verify
        self.given_card = target.card
        self.headers = HeaderRules(credentials, forward, pass_credentials, pass_all, caller_header)
        self._discovery = Discovery(target, limits)
        self.locator = Locator(self._discovery, self.headers, on_card_fetch)
        self.watcher = Watcher(self.locator)
        line = Line(self.locator, self.headers, limits.budget)
        self.errands = Errands(self.locator, self.headers, line, limits)
        """For the client and the relay, which follow tasks by policies of their own."""
        self._service: s.Dispatcher = Repaired(self.errands, limits, on_turn_end=on_ending)
        if limits.max_turns_per_caller:
            self._service = Rationed(self._service, limits)

    @property
    def found(self) -> Found | None:
        return self.locator.found

    @property
    def ready(self) -> bool:
        return self.watcher.ready

    async def find(self) -> Found:
        return await self.locator.find()

    async def card(self) -> t.AgentCard:
        return await self.locator.card()

    def passes(self, scheme: t.SecurityScheme) -> bool:
        return self.headers.passes(scheme)

    def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        return self._service.unary(operation, request, call)

    def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        return self._service.stream(operation, request, call)

    def take_over_from(self, earlier: "Upstream") -> None:
        """Goes on with what another at the same address knows of the agent's tasks."""
        self.errands.flights = earlier.errands.flights
        self.errands.recall = earlier.errands.recall
        self.errands.unseen = earlier.errands.unseen
        self._discovery.contexts = earlier._discovery.contexts
        if earlier.found and earlier.given_card == self.given_card:
            # The card says which headers are credentials, and so whose a task is, even while the agent is down.
            self.headers.learn(earlier.found.card)

    def forget_tasks(self) -> None:
        """Takes what it remembers off the bridge's shelf, when no other will go on with it."""
        self.errands.recall.clear()
        self.errands.unseen.clear()
        self._discovery.contexts.clear()

    def count_turns(self, shared: bool) -> None:
        """Whether the sends that it follows take places among those of the whole bridge."""
        limits = self.errands.limits
        self.errands.flights.count_in(commons_of(limits).turns if shared else Uncounted(), limits)

    async def retire(self) -> None:
        """Closes it without ending any work. It must have no more calls."""
        await self.errands.flights.outlast()
        if not self.found:
            with suppress(A2AError):
                await self.find()  # A reader of the card may be waiting for this.
        self.locator.stop()
        await self._disconnect()

    async def close(self, grace: float = 0) -> None:
        self.watcher.stop()
        self.locator.stop()
        await self.errands.flights.close(grace)
        await self._disconnect()

    async def _disconnect(self) -> None:
        self.errands.line.is_closed = True
        await self._discovery.close()

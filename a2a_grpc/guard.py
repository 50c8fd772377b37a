"""The wrapper that stands between every server and its service: who may call, how often, and with what."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from a2a_grpc.budget import busy
from a2a_grpc.errors import A2AError, PermissionDeniedError, UnauthenticatedError
from a2a_grpc.limits import Limits
from a2a_grpc.open_calls import OpenCall
from a2a_grpc.service import (
    ANONYMOUS,
    CREATE_PUSH,
    SEND,
    A2AService,
    AnyOperation,
    Call,
    Caller,
    Dispatcher,
    Stream,
)
from a2a_grpc.validation import RULES

Authenticate = Callable[[Call], Awaitable[Caller]]
"""Names the caller, or raises `UnauthenticatedError`."""
_Tally = dict[tuple[str, str], int]
"""By pool and account."""


class Unchecked(Caller):
    """Named after credentials that nobody here has checked. Anyone can make those up, so it counts as its address."""


def account_of(call: Call) -> str:
    """Whom a call counts against: the name that authentication gave, or else its address."""
    caller = call.caller
    return f"{caller.scheme} {caller.name}" if caller.name and type(caller) is not Unchecked else call.peer


def require_scopes(caller: Caller, scopes: frozenset[str], purpose: str) -> None:
    missing = scopes.difference(caller.scopes)
    if missing:
        what = f"{purpose} needs the scope {', '.join(sorted(missing))}"
        raise PermissionDeniedError(what, metadata={"scope": " ".join(sorted(scopes))})


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """What holds for the calls to one agent.

    Each count is kept in a pool. That is the agent's name if it has a limit of its own, and else empty, which the
    other agents share.
    """

    limits: Limits
    scopes: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By the name of each operation that needs any."""
    rate_pool: str = ""
    stream_pool: str = ""
    open_call_pool: str = ""


class Gate(Protocol):
    """Who may call what, in a server where that can change."""

    def review(self, call: Call) -> None:
        """Brings `call.caller` up to date, or raises if its credentials have been revoked since it was named."""

    def rules_for(self, call: Call) -> Rules:
        """Those of `call.agent`. Raises if there is no such agent."""


@dataclass(frozen=True)
class _FixedGate:
    rules: Rules

    def review(self, call: Call) -> None:
        pass

    def rules_for(self, call: Call) -> Rules:
        return self.rules


def _steps(operation: AnyOperation, request: Any) -> tuple[AnyOperation, ...]:
    """All that a request amounts to, so that no operation is a way round another's scopes."""
    if operation.request is not SEND.request:
        return (operation,)
    if request.HasField("configuration") and request.configuration.HasField("task_push_notification_config"):
        return SEND, operation, CREATE_PUSH
    return SEND, operation


class Guarded(Dispatcher):
    """Authenticates, checks limits and scopes, and validates, in that order."""

    def __init__(
        self,
        service: A2AService,
        limits: Limits,
        authenticate: Authenticate | None = None,
        gate: Gate | None = None,
    ) -> None:
        self.authenticate = authenticate
        self.common = Rules(limits=limits)
        """For calls that are for no agent."""
        self._service = service
        self._gate = gate or _FixedGate(self.common)
        self._open: set[OpenCall] = set()
        self._streams: _Tally = {}
        self._unanswered: _Tally = {}
        self._calls: _Tally = {}
        self._second = 0

    async def identify(self, call: Call) -> None:
        """Sets `call.caller`, unless a server has done so before it read the request."""
        if self.authenticate and call.caller is ANONYMOUS:
            call.caller = await self.authenticate(call)

    def review(self) -> None:
        """Ends the open calls that the gate would not admit any more."""
        for opened in self._open:
            try:
                self._gate.review(opened.call)
                _check_scopes(self._gate.rules_for(opened.call), opened.steps, opened.call)
            except A2AError as refusal:
                opened.end(refusal.with_traceback(None))

    def calls_to(self, agent: str) -> list[OpenCall]:
        return [opened for opened in self._open if opened.call.agent == agent]

    def is_open(self, opened: OpenCall) -> bool:
        return opened in self._open

    @contextmanager
    def counted(self, call: Call) -> Iterator[None]:
        """Holds a call that is no A2A operation to the limits on rate and open calls."""
        self._gate.review(call)
        account = account_of(call)
        self._count_call(self.common, account)
        key = self._count_unanswered(self.common, account)
        try:
            yield
        finally:
            _count_down(self._unanswered, key)

    def _count_call(self, rules: Rules, account: str) -> None:
        # Fixed one-second windows need no state that outlives them.
        second = int(time.monotonic())
        if second != self._second:
            self._second = second
            self._calls = {}
        key = rules.rate_pool, account
        calls = self._calls.get(key, 0) + 1
        self._calls[key] = calls
        if calls > rules.limits.max_rate:
            raise busy("max_rate", rules.limits.max_rate, "too many calls in a second")

    def _count_unanswered(self, rules: Rules, account: str) -> tuple[str, str]:
        key = rules.open_call_pool, account
        already_open = self._unanswered.get(key, 0)
        if already_open and already_open >= rules.limits.max_open_calls:
            raise busy("open calls", rules.limits.max_open_calls, "too many calls are waiting for their replies")
        self._unanswered[key] = already_open + 1
        return key

    def _count_stream(self, rules: Rules, account: str) -> tuple[str, str]:
        key = rules.stream_pool, account
        already_open = self._streams.get(key, 0)
        if already_open >= rules.limits.max_streams:
            raise busy("max_streams", rules.limits.max_streams, "too many open streams")
        self._streams[key] = already_open + 1
        return key

    def _admit(self, operation: AnyOperation, request: Any, call: Call) -> tuple[Rules, str, OpenCall]:
        if self.authenticate:
            self._gate.review(call)
        rules = self._gate.rules_for(call)
        account = account_of(call)
        self._count_call(rules, account)
        steps = _steps(operation, request)
        if rules.scopes:
            _check_scopes(rules, steps, call)
        RULES[operation](request, rules.limits)
        return rules, account, OpenCall(call, steps)

    async def unary(self, operation: AnyOperation, request: Any, call: Call) -> Any:
        if self.authenticate:
            await self.identify(call)
        rules, account, opened = self._admit(operation, request, call)
        key = self._count_unanswered(rules, account)
        self._open.add(opened)
        try:
            return await operation.on(self._service, request, call)
        except asyncio.CancelledError:
            opened.raise_if_ended()
            raise
        finally:
            self._open.remove(opened)
            opened.close()
            _count_down(self._unanswered, key)

    async def stream(self, operation: AnyOperation, request: Any, call: Call) -> Stream:
        await self.identify(call)
        rules, account, opened = self._admit(operation, request, call)
        key = self._count_stream(rules, account)
        self._open.add(opened)
        expiry = _end_at_expiry(opened)
        events = None
        try:
            events = operation.on(self._service, request, call)
            async for event in events:
                opened.is_waiting = False
                yield event
                if opened.refusal:
                    opened.raise_if_ended()
                opened.is_waiting = True
        except asyncio.CancelledError:
            opened.raise_if_ended()
            raise
        finally:
            if expiry:
                expiry.cancel()
            self._open.remove(opened)
            opened.close()
            _count_down(self._streams, key)
            if events:
                await events.aclose()


def _check_scopes(rules: Rules, steps: tuple[AnyOperation, ...], call: Call) -> None:
    for step in steps:
        needed = rules.scopes.get(step.name)
        if needed and not needed.issubset(call.caller.scopes):
            require_scopes(call.caller, needed, step.name)


def _count_down(tally: _Tally, key: tuple[str, str]) -> None:
    left = tally.pop(key) - 1
    if left:
        tally[key] = left


def _end_at_expiry(opened: OpenCall) -> asyncio.TimerHandle | None:
    expires = opened.call.caller.expires
    if expires is None:
        return None
    refusal = UnauthenticatedError("the credentials have expired; subscribe again with new ones")
    return asyncio.get_running_loop().call_later(expires - time.time(), opened.end, refusal)

"""The wrapper that stands between every server and its service: who may call, how often, and with what."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any

from a2a_grpc.budget import busy
from a2a_grpc.errors import PermissionDeniedError, UnauthenticatedError
from a2a_grpc.limits import Limits
from a2a_grpc.service import (
    ANONYMOUS,
    CREATE_PUSH,
    SEND,
    STREAM,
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


class Unchecked(Caller):
    """Named after credentials that nobody here has checked. Anyone can make those up, so it counts as its address."""


def account_of(call: Call) -> str:
    """Whom a call counts against: the name that authentication gave, or else its address."""
    caller = call.caller
    return f"{caller.scheme} {caller.name}" if caller.name and type(caller) is not Unchecked else call.peer


def require_scopes(caller: Caller, scopes: frozenset[str], purpose: str) -> None:
    missing = scopes.difference(caller.scopes)
    if missing:
        raise PermissionDeniedError(f"{purpose} needs the scope {', '.join(sorted(missing))}")


def _steps(operation: AnyOperation, request: Any) -> list[AnyOperation]:
    """All that a request amounts to, so that no operation is a way round another's scopes."""
    if operation not in (SEND, STREAM):
        return [operation]
    registers = request.configuration.HasField("task_push_notification_config")
    return [SEND, operation, CREATE_PUSH] if registers else [SEND, operation]


class Guarded(Dispatcher):
    """Authenticates, checks scopes and limits, and validates, in that order."""

    def __init__(
        self,
        service: A2AService,
        limits: Limits,
        authenticate: Authenticate | None = None,
        scopes: Mapping[str, frozenset[str]] | None = None,
    ) -> None:
        self._service = service
        self._limits = limits
        self._authenticate = authenticate
        self._scopes = {name: needed for name, needed in (scopes or {}).items() if needed}
        self._streams: dict[str, int] = {}
        self._open_calls: dict[str, int] = {}
        self._max_open_calls = limits.max_open_calls
        self._calls: dict[str, int] = {}
        self._second = 0

    async def identify(self, call: Call) -> None:
        """Sets `call.caller`. A server calls this early, so as not to read a stranger's request."""
        if self._authenticate and call.caller is ANONYMOUS:
            call.caller = await self._authenticate(call)

    def _admit(self, operation: AnyOperation, request: Any, call: Call) -> str:
        who = account_of(call)
        # Fixed one-second windows need no state that outlives them.
        second = int(time.monotonic())
        if second != self._second:
            self._second = second
            self._calls = {}
        calls = self._calls.get(who, 0) + 1
        self._calls[who] = calls
        if calls > self._limits.max_rate:
            raise busy("max_rate", self._limits.max_rate, "too many calls in a second")
        if self._scopes:
            for step in _steps(operation, request):
                require_scopes(call.caller, self._scopes.get(step.name, frozenset()), step.name)
        RULES[operation](request, self._limits)
        return who

    async def unary(self, operation: AnyOperation, request: Any, call: Call) -> Any:
        if self._authenticate:
            await self.identify(call)
        who = self._admit(operation, request, call)
        already_open = self._open_calls.get(who, 0)
        if already_open >= self._max_open_calls:
            raise busy("open calls", self._max_open_calls, "too many calls are waiting for their replies")
        self._open_calls[who] = already_open + 1
        try:
            return await operation.on(self._service, request, call)
        finally:
            _count_down(self._open_calls, who)

    async def stream(self, operation: AnyOperation, request: Any, call: Call) -> Stream:
        await self.identify(call)
        who = self._admit(operation, request, call)
        already_open = self._streams.get(who, 0)
        if already_open >= self._limits.max_streams:
            raise busy("max_streams", self._limits.max_streams, "too many open streams")
        events = operation.on(self._service, request, call)
        if call.caller.expires is not None:
            events = _until(call.caller.expires, events)
        self._streams[who] = already_open + 1
        try:
            async for event in events:
                yield event
        finally:
            _count_down(self._streams, who)
            await events.aclose()


def _count_down(counts: dict[str, int], who: str) -> None:
    left = counts.pop(who) - 1
    if left:
        counts[who] = left


async def _until(expires: float, events: Stream) -> Stream:
    async with aclosing(events):
        while time.time() < expires:
            try:
                async with asyncio.timeout(expires - time.time()):
                    event = await anext(events, None)
            except TimeoutError:
                break
            if event is None:
                return
            yield event
    raise UnauthenticatedError("the credentials have expired; subscribe again with new ones")

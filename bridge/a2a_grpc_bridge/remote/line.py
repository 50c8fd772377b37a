"""Puts each request to the agent as it was last found, with the right headers. It repairs nothing."""

from contextlib import aclosing
from dataclasses import replace
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.budget import Budget
from a2a_grpc.guard import account_of
from a2a_grpc.transport.onward import Onward, Passage, Reader
from a2a_grpc_bridge.remote.bindings.json_wire import follows_events
from a2a_grpc_bridge.remote.capabilities import missing
from a2a_grpc_bridge.remote.credentials.rules import HeaderRules, OwnRefusedError
from a2a_grpc_bridge.remote.discovery import Found
from a2a_grpc_bridge.remote.following.inbox import READER
from a2a_grpc_bridge.remote.following.policy import ClosedError
from a2a_grpc_bridge.remote.habits import Habits
from a2a_grpc_bridge.remote.locating import Locator
from a2a_grpc_bridge.remote.tracebacks import without_frames

# Their replies can be asked for again, so they wait for room only so long.
_READS = (s.GET, s.LIST)


class Line(s.Dispatcher):
    def __init__(self, locator: Locator, headers: HeaderRules, budget: Budget) -> None:
        self.is_closed = False
        self._budget = budget
        self._locator = locator
        self._headers = headers
        self._lacks: set[s.AnyOperation] = set()
        self._lacking_client: s.A2AService | None = None

    @property
    def found(self) -> Found:
        assert self._locator.found, "a call begins with `known`"
        return self._locator.found

    @property
    def habits(self) -> Habits:
        """Those that discovery found, less the methods that calls have shown to be missing."""
        found = self.found
        habits = found.habits
        lacks = self._lacks
        if not lacks or self._lacking_client is not found.client:
            return habits
        return replace(
            habits,
            reads=habits.reads and s.GET not in lacks,
            streams=(habits.streams or s.SEND in lacks) and s.STREAM not in lacks,
            stream_only=(habits.stream_only or s.SEND in lacks) and s.STREAM not in lacks,
        )

    def do_without(self, operation: s.AnyOperation) -> None:
        """Notes that a method is missing or useless, until it answers or the agent is replaced."""
        client = self.found.client
        if self._lacking_client is not client:
            self._lacking_client = client
            self._lacks.clear()
        self._lacks.add(operation)
        if {s.SEND, s.STREAM} <= self._lacks:  # Then there is nothing to choose between.
            self._lacks -= {s.SEND, s.STREAM}

    async def _outgoing(self, found: Found, request: Any, call: s.Call, patient: bool, reader: Reader | None) -> Onward:
        if self.is_closed:
            raise ClosedError("the connection to the agent has been closed, as at a shutdown")
        if found.tenant:
            request.tenant = found.tenant
        try:
            headers = await self._headers.outgoing(call)
        except e.UnavailableError:  # No token can be had.
            self._locator.doubt_it()
            raise
        return Onward(
            headers=headers,
            deadline=call.deadline,
            extensions=call.extensions,
            new_task_id=call.new_task_id,
            passage=Passage(self._budget, account_of(call), patient, reader),
        )

    def _explain(self, operation: s.AnyOperation, error: e.A2AError) -> e.A2AError:
        if isinstance(error, e.MethodNotFoundError):
            self.do_without(operation)
            return missing(operation, error)
        if isinstance(error, e.UnavailableError | e.VersionNotSupportedError):
            self._locator.doubt_it()
        return error

    async def _may_try_again(self, error: e.A2AError, call: s.Call, passed: Onward, is_first: bool) -> bool:
        """Only with a new token in place of a refused one. Raises if a bridge is shut out for good."""
        if not self._headers.are_own_refused(error, call):
            return False
        if is_first and self._headers.renew(passed.headers):
            return True
        if not self._headers.stands_between:
            return False
        await self._locator.note_locked_out()
        raise OwnRefusedError from None

    async def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        found = self.found
        for is_first in (True, False):
            passed = await self._outgoing(found, request, call, operation not in _READS, None)
            try:
                response = await operation.on(found.client, request, passed)
                break
            except e.A2AError as error:
                self._headers.mask_own(without_frames(error), passed.headers)
                if not await self._may_try_again(error, call, passed, is_first):
                    raise self._explain(operation, error) from None
            finally:
                passed.passage.close()
        self._headers.note_accepted()
        call.activated = passed.activated or call.activated
        if operation is s.GET:
            self._lacks.discard(operation)
        return response

    async def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        found = self.found
        has_begun = False
        for is_first in (True, False):
            passed = await self._outgoing(found, request, call, True, READER.get())
            try:
                async with aclosing(operation.on(found.client, request, passed)) as events:
                    async for event in events:
                        has_begun = True
                        call.activated = passed.activated
                        yield event
                return
            except e.A2AError as error:
                self._headers.mask_own(without_frames(error), passed.headers)
                if has_begun or follows_events(error):
                    raise self._explain_break(operation, error, call, passed) from None
                if not await self._may_try_again(error, call, passed, is_first):
                    raise self._explain(operation, error) from None
            finally:
                passed.passage.close()
                if has_begun:
                    self._headers.note_accepted()

    def _explain_break(self, operation: s.AnyOperation, error: e.A2AError, call: s.Call, passed: Onward) -> e.A2AError:
        """An agent ends a stream when its token expires. With a new token, the task can be followed further."""
        if self._headers.are_own_refused(error, call):
            is_renewed = self._headers.renew(passed.headers)
            if is_renewed or self._headers.stands_between:
                return e.showing(e.Symptom.CUT, e.UnavailableError("the agent ended the stream for its credentials"))
        if isinstance(error, e.MethodNotFoundError):  # It has the method, so this is about a call of its own.
            return error
        return self._explain(operation, error)

"""Gives any agent the behaviour of A2A 1.0, while keeping no task beyond its turn."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.errors import MethodNotFoundError
from a2a_grpc.limits import Limits
from a2a_grpc.task.events import cut_history
from a2a_grpc.task.outcome import Outcome
from a2a_grpc.task.states import FINISHED, STOPPED, WAITING, check_subscribable
from a2a_grpc_bridge.remote.capabilities import for_caller
from a2a_grpc_bridge.remote.following.answers import has_answer, surface
from a2a_grpc_bridge.remote.following.mending import mend_message, mend_task
from a2a_grpc_bridge.remote.following.policy import END_OF_TURN, Policy, out_of_time, overdue
from a2a_grpc_bridge.remote.repairs.canceling import cancel
from a2a_grpc_bridge.remote.repairs.endings import Endings
from a2a_grpc_bridge.remote.repairs.errand import Errand, Errands
from a2a_grpc_bridge.remote.repairs.sending import Sending, check_reply

# Enough to get over a cut connection. A caller does better to hear of an outage than to wait it out unawares.
_PATIENCE = 1.0
_NO_OPTIONS = t.SendMessageConfiguration()


class Repaired(s.Dispatcher):
    def __init__(
        self,
        errands: Errands,
        limits: Limits,
        on_turn_end: Callable[[Outcome], None],
    ) -> None:
        self._errands = errands
        self._turn_timeout = limits.turn_timeout
        self._endings = Endings(on_turn_end)
        self._streaming = Policy(patience=_PATIENCE, turn_timeout=limits.turn_timeout, reports_break=True)
        self._streaming_trusted = replace(self._streaming, until=END_OF_TURN)
        self._blocking = replace(self._streaming, rejoins=False)
        self._subscribing = replace(self._streaming, until=FINISHED, rests=FINISHED)
        self._repairs: dict[s.AnyOperation, Callable[[Errand, Any], Awaitable[Any]]] = {
            s.SEND: self._send,
            s.GET: self._get,
            s.CANCEL: self._cancel,
        }

    async def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        remaining = call.remaining()
        by_deadline = remaining is not None and remaining < self._turn_timeout
        try:
            async with asyncio.timeout(remaining if by_deadline else self._turn_timeout):
                errand = await self._errands.begin(operation, request, call)
                if repair := self._repairs.get(operation):
                    return await repair(errand, request)
                return await errand.line.unary(operation, request, call)
        except TimeoutError:
            raise out_of_time() if by_deadline else overdue(self._turn_timeout) from None
        except MethodNotFoundError as error:
            raise for_caller(error, operation) from None

    def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        return self._stream(request, call) if operation is s.STREAM else self._subscribe(request, call)

    async def _get(self, errand: Errand, request: t.GetTaskRequest) -> t.Task:
        habits = errand.habits
        if habits.trusted:
            task = await errand.line.unary(s.GET, request, errand.call)
            if not request.HasField("history_length"):
                errand.shared.keeps_history = bool(task.history)
            task = surface(mend_task(task), habits)
        else:
            task = await errand.current(request.id)
        self._endings.seen(errand, task.id, task.status.state)
        return cut_history(task, request)

    async def _cancel(self, errand: Errand, request: t.CancelTaskRequest) -> t.Task:
        task = await cancel(errand, request)
        self._endings.seen(errand, task.id, task.status.state)
        return task

    async def _send(self, errand: Errand, request: t.SendMessageRequest) -> t.SendMessageResponse:
        began = time.monotonic()
        asked = _reply_options(request)
        habits = errand.habits
        response = None
        if habits.trusted and not habits.stream_only:
            response = await _send_to_trusted(errand, request)
        if response is None or not _needs_no_following(errand, response, asked):
            response = await self._follow_send(errand, request, response)
        if response.HasField("task"):
            task = cut_history(response.task, asked)
            self._endings.sent(errand, task.id, task.status.state, began)
        return response

    async def _follow_send(
        self, errand: Errand, request: t.SendMessageRequest, response: t.SendMessageResponse | None
    ) -> t.SendMessageResponse:
        immediate = request.configuration.return_immediately
        # Many older agents ignore a request to return at once. A stream names the task at its start.
        sending = Sending(errand, request, live=immediate and response is None)
        sending.response = response
        if response is None:
            await sending.prepare(self._blocking)
        flight = sending.launch(self._blocking)
        if not immediate:
            return await flight.outcome()
        async with aclosing(flight.read()) as events:
            first = await anext(events)
        if first.HasField("message"):
            return t.SendMessageResponse(message=first.message)
        return t.SendMessageResponse(task=first.task)

    async def _stream(self, request: t.SendMessageRequest, call: s.Call) -> s.Stream:
        began = time.monotonic()
        asked = _reply_options(request)
        request.configuration.return_immediately = False
        state = t.TASK_STATE_UNSPECIFIED
        task_id = ""
        try:
            errand = await self._errands.begin(s.STREAM, request, call)
            sending = Sending(errand, request, live=True)
            await sending.prepare(self._streaming)
            policy = self._streaming_trusted if errand.habits.trusted and sending.live else self._streaming
            async with aclosing(sending.follow(policy)) as events:
                async for event in events:
                    kind = event.WhichOneof("payload")
                    if kind == "status_update":
                        state = event.status_update.status.state
                    elif kind == "task":
                        state = cut_history(event.task, asked).status.state
                        task_id = event.task.id
                    yield event
        except MethodNotFoundError as error:
            raise for_caller(error) from None
        finally:  # A reader may well stop at the last event.
            if state:
                self._endings.sent(errand, task_id, state, began)

    async def _subscribe(self, request: t.SubscribeToTaskRequest, call: s.Call) -> s.Stream:
        try:
            errand = await self._errands.begin(s.SUBSCRIBE, request, call)
            async with aclosing(errand.join(request.id, self._subscribing).events()) as events:
                async for event in events:
                    kind = event.WhichOneof("payload")
                    if kind == "status_update":
                        self._endings.seen(errand, request.id, event.status_update.status.state)
                    elif kind == "task":
                        self._endings.seen(errand, request.id, event.task.status.state)
                        check_subscribable(event.task.status.state)
                    yield event
        except MethodNotFoundError as error:
            raise for_caller(error) from None


def _reply_options(request: t.SendMessageRequest) -> t.SendMessageConfiguration:
    """What the caller asked of the reply, kept apart from the request, which is changed on its way."""
    if not request.HasField("configuration"):
        return _NO_OPTIONS
    configuration = request.configuration
    asked = t.SendMessageConfiguration(return_immediately=configuration.return_immediately)
    if configuration.HasField("history_length"):
        asked.history_length = configuration.history_length
    return asked


async def _send_to_trusted(errand: Errand, request: t.SendMessageRequest) -> t.SendMessageResponse | None:
    """The short way, which is all that a correct agent needs. None if the agent has no plain send."""
    try:
        response: t.SendMessageResponse = await errand.line.unary(s.SEND, request, errand.call)
    except MethodNotFoundError:
        if errand.habits.stream_only:
            return None
        raise
    if response.HasField("message"):
        check_reply(errand, mend_message(response.message))
    else:
        surface(mend_task(response.task), errand.habits)
    return response


def _needs_no_following(errand: Errand, response: t.SendMessageResponse, asked: t.SendMessageConfiguration) -> bool:
    if response.HasField("message"):
        return True
    task = response.task
    state = task.status.state
    if asked.return_immediately:
        return state not in WAITING  # That may be the question which was just answered.
    if state == t.TASK_STATE_COMPLETED:
        return has_answer(task) or not errand.may_hide_answers
    return state in STOPPED

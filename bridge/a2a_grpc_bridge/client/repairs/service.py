"""The wrapper that gives any agent the behaviour of A2A 1.0, while keeping no task beyond an open call."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.engine.intake import check_answerable
from a2a_grpc.engine.state import FINISHED, STOPPED, WAITING, State, cut_history, state_name, status_event
from a2a_grpc.limits import Limits
from a2a_grpc.values import new_id
from a2a_grpc_bridge.client.repairs.flight import Flight
from a2a_grpc_bridge.client.repairs.tracker import Tracker, mend_message, mend_task

_CANCEL_SECONDS = 5.0
_KEPT_FAILURES = 100
# A task that waits for authorization may carry on by itself, so a correct agent ends that stream.
_END_OF_TURN = STOPPED - {t.TASK_STATE_AUTH_REQUIRED}


@dataclass(frozen=True)
class Habits:
    """What discovery has learned about an agent, without changing anything in it."""

    trusted: bool
    """It answered a probe exactly as 1.0 says, so it is left to enforce the rules of tasks itself."""
    streams: bool
    names_tasks: bool = False
    """The caller chooses task ids."""
    stream_only: bool = False
    """Its plain send drops parts, and its stream does not."""


class Repaired(s.Dispatcher):
    def __init__(
        self,
        client: s.A2AService,
        habits: Habits,
        limits: Limits,
        on_outcome: Callable[[State, float | None], None],
    ) -> None:
        self._client = client
        self._habits = habits
        self._limits = limits
        self._on_outcome = on_outcome
        self._flights: dict[tuple[str, str], Flight] = {}
        self._failed: OrderedDict[tuple[str, str], Flight] = OrderedDict()
        self._running: set[asyncio.Task[None]] = set()
        self._alarms: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._answers_begin_with_task = False
        self._repairs: dict[s.AnyOperation, Callable[[Any, s.Call], Any]] = {
            s.SEND: self._send,
            s.GET: self._get_task,
            s.CANCEL: self._cancel,
        }

    def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        repair = self._repairs.get(operation)
        return repair(request, call) if repair else operation.on(self._client, request, call)

    def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        return self._stream(request, call) if operation is s.STREAM else self._subscribe(request, call)

    async def _get(self, tenant: str, id: str, call: s.Call) -> t.Task:
        # No history length is passed on: some agents cut what they have stored.
        return mend_task(await self._client.get_task(t.GetTaskRequest(tenant=tenant, id=id), call))

    async def _current(self, tenant: str, id: str, call: s.Call) -> t.Task:
        """The agent's copy of a task, or ours while the agent hides it or lags behind its own reply."""
        flight = self._flights.get((tenant, id))
        try:
            task = await self._get(tenant, id, call)
        except e.TaskNotFoundError:
            if flight and flight.owner == call.caller.name:
                return flight.fold.copy()
            raise
        return flight.fold.copy() if flight and flight.tracker.is_stale(task) else task

    async def _get_task(self, request: t.GetTaskRequest, call: s.Call) -> t.Task:
        if self._habits.trusted:
            return cut_history(mend_task(await self._client.get_task(request, call)), request)
        return cut_history(await self._current(request.tenant, request.id, call), request)

    async def _send(self, request: t.SendMessageRequest, call: s.Call) -> t.SendMessageResponse:
        asked, began = t.SendMessageConfiguration(), time.monotonic()
        asked.CopyFrom(request.configuration)
        limit = self._limits.max_task_size
        if self._habits.trusted:
            response = await self._client.send_message(request, call)
            if response.HasField("message"):
                return t.SendMessageResponse(message=mend_message(response.message))
            task = mend_task(response.task)
            if task.status.state in STOPPED and not asked.return_immediately:
                self._on_outcome(task.status.state, time.monotonic() - began)
                cut_history(task, asked)
                return response
            tracker, source, agent = Tracker(limit, request.message), _only(task), None
        else:
            flight = await self._launch(request, call, live=asked.return_immediately)
            tracker, source, agent = Tracker(limit), flight.read(joining=False), flight.tracker
        async with aclosing(self._follow(tracker, source, request.tenant, call, STOPPED, began)) as events:
            async for event in events:
                if event.HasField("message"):
                    return t.SendMessageResponse(message=event.message)
                if asked.return_immediately:
                    return t.SendMessageResponse(task=cut_history(event.task, asked))
        # The agent's own copy has the history that it kept, so GetTask will agree with it.
        copies = (tracker.whole, agent and agent.whole)
        task = next((c for c in copies if c and c.status.state == tracker.fold.state), tracker.fold.task)
        return t.SendMessageResponse(task=cut_history(task, asked))

    async def _stream(self, request: t.SendMessageRequest, call: s.Call) -> s.Stream:
        asked, began = t.SendMessageConfiguration(), time.monotonic()
        asked.CopyFrom(request.configuration)
        message, limit = request.message, self._limits.max_task_size
        request.configuration.return_immediately = not self._habits.streams
        if not self._habits.trusted:
            flight = await self._launch(request, call, live=True)
            tracker, source, until = Tracker(limit), flight.read(joining=False), STOPPED
        elif self._habits.streams:
            # A snapshot read after the send could already hold what the stream is about to bring.
            unsure = message.task_id and not self._answers_begin_with_task
            tracker = Tracker(
                limit, message, await self._get(request.tenant, message.task_id, call) if unsure else None
            )
            source, until = self._client.send_streaming_message(request, call), _END_OF_TURN
        else:
            tracker, source, until = Tracker(limit, message), self._reply(request, call), STOPPED
        async with aclosing(self._follow(tracker, source, request.tenant, call, until, began)) as events:
            async for event in events:
                if event.HasField("task"):
                    cut_history(event.task, asked)
                    self._answers_begin_with_task |= bool(message.task_id and tracker.whole)
                yield event

    async def _subscribe(self, request: t.SubscribeToTaskRequest, call: s.Call) -> s.Stream:
        if self._habits.trusted and self._habits.streams:
            source = self._client.subscribe_to_task(request, call)
        else:
            # Old agents' resubscriptions skip events, repeat them, or change the task. Reads do not.
            source = _only(await self._current(request.tenant, request.id, call))
        tracker = Tracker(self._limits.max_task_size)
        async with aclosing(self._follow(tracker, source, request.tenant, call, FINISHED, None)) as events:
            async for event in events:
                if (state := event.task.status.state) in FINISHED:
                    raise e.UnsupportedOperationError(f"the task is already {state_name(state)}; use GetTask")
                yield event

    async def _follow(
        self,
        tracker: Tracker,
        source: s.Stream,
        tenant: str,
        call: s.Call,
        until: frozenset[State],
        began: float | None,
    ) -> s.Stream:
        """Relays a source. If that ends before the task does, carries on by polling, with back-off."""
        pause, finished = 0.005, False
        while not finished:
            async with aclosing(source):
                async for event in source:
                    for told in tracker.accept(event):
                        pause = 0.005
                        yield told
                    if tracker.fold.state in until or not tracker.started:
                        break
            state, id = tracker.fold.state, tracker.fold.task.id
            if not tracker.started:
                if tracker.reply:
                    return
                raise e.InvalidAgentResponseError("the agent's stream ended before its first event")
            if began is not None and state not in STOPPED and tracker.reply:
                # Some agents end a task's stream with a plain message and never finish the task.
                yield tracker.accept(status_event(tracker.fold.task, t.TASK_STATE_COMPLETED))[0]
            if not (finished := tracker.fold.state in (FINISHED if began is None else STOPPED)):
                pause = min(pause * 2, 4 if state in WAITING else 1)
                source = await self._next_source(tenant, id, call, pause)
        if began is not None:
            self._on_outcome(tracker.fold.state, time.monotonic() - began)

    async def _next_source(self, tenant: str, id: str, call: s.Call, pause: float) -> s.Stream:
        if (tenant, id) not in self._flights:
            alarm = self._alarms.setdefault(id, asyncio.Event())
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await alarm.wait()
        if flight := self._flights.get((tenant, id)):
            return flight.read(joining=True)
        task = await self._get(tenant, id, call)
        if (failed := self._failed.get((tenant, id))) and failed.fold.task.status.state == task.status.state:
            await failed.changed()  # Raises what the caller of an immediate send was never told.
        return _only(task)

    def _wake(self, id: str) -> None:
        if alarm := self._alarms.pop(id, None):
            alarm.set()

    async def _reply(self, request: t.SendMessageRequest, call: s.Call) -> s.Stream:
        response = await self._client.send_message(request, call)
        if response.HasField("message"):
            yield t.StreamResponse(message=response.message)
        elif self._habits.names_tasks and response.task.context_id not in ("", request.message.context_id):
            # It took our message for a repeat of someone else's.
            raise e.InvalidAgentResponseError("the agent answered with a task from another context")
        else:
            yield t.StreamResponse(task=response.task)

    async def _launch(self, request: t.SendMessageRequest, call: s.Call, live: bool) -> Flight:
        habits, message, tenant, before = self._habits, request.message, request.tenant, None
        if message.task_id:
            check_answerable(before := await self._current(tenant, message.task_id, call), message)
            message.context_id = before.context_id
        elif habits.names_tasks:
            # Some agents lump together all sessions whose ids look random.
            message.context_id = message.context_id or f"context-{new_id()}"
            call.new_task_id = call.new_task_id or new_id()
        request.configuration.ClearField("history_length")
        # Where callers name tasks, a stream on an existing name may only attach to it and run nothing.
        live = habits.stream_only or (live and habits.streams and not (habits.names_tasks and before))
        lasting = replace(call, deadline=None)

        def started(flight: Flight) -> None:
            call.activated = call.activated or lasting.activated
            self._flights[tenant, flight.fold.task.id] = flight
            self._wake(flight.fold.task.id)

        def landed(task: asyncio.Task[None]) -> None:
            self._running.discard(task)
            if self._flights.get(key := (tenant, flight.fold.task.id)) is flight:
                del self._flights[key]
            if flight.unreported:
                self._failed[key] = flight
                if len(self._failed) > _KEPT_FAILURES:
                    self._failed.popitem(last=False)

        tracker = Tracker(self._limits.max_task_size, message, before)
        flight = Flight(tracker, lambda id: self._get(tenant, id, lasting), call.caller.name, started)
        if live:
            request.configuration.return_immediately = False
        source = self._client.send_streaming_message(request, lasting) if live else self._reply(request, call)
        expected = message.task_id or (call.new_task_id if habits.names_tasks else "")
        task = flight.start(source, expected, live, self._limits.turn_timeout)
        self._running.add(task)
        task.add_done_callback(landed)
        return flight

    async def _cancel(self, request: t.CancelTaskRequest, call: s.Call) -> t.Task:
        tenant, id = request.tenant, request.id

        def refusal(why: str) -> e.A2AError:
            return e.TaskNotCancelableError(why, metadata={"taskId": id})

        # Some agents would cancel a finished task.
        if not self._habits.trusted and (state := (await self._current(tenant, id, call)).status.state) in FINISHED:
            raise refusal(f"the task is already {state_name(state)}")
        try:
            task = await self._client.cancel_task(request, call)
        except e.TaskNotFoundError:
            if self._habits.trusted:
                raise
            raise refusal("this agent cannot cancel a task while it runs") from None
        pause, give_up = 0.005, time.monotonic() + _CANCEL_SECONDS
        while task.status.state not in FINISHED:
            if time.monotonic() > give_up:
                raise refusal(f"the agent had not canceled the task after {_CANCEL_SECONDS:g} s")
            await asyncio.sleep(pause := min(pause * 2, 1))
            task = await self._get(tenant, id, call)
        if flight := self._flights.get((tenant, id)):
            flight.take(t.StreamResponse(task=task))
        self._wake(id)
        if task.status.state != t.TASK_STATE_CANCELED:
            raise refusal(f"the task is already {state_name(task.status.state)}")
        return mend_task(task)

    async def close(self, grace: float) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=grace)
        for flight in list(self._flights.values()):
            flight.close(e.UnavailableError("the bridge is shutting down"))
        for task in self._running:
            task.cancel()


async def _only(task: t.Task) -> s.Stream:
    yield t.StreamResponse(task=task)

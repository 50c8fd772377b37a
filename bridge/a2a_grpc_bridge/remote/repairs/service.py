"""The wrapper that gives any agent the behaviour of A2A 1.0, while keeping no task beyond an open call."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.limits import Limits
from a2a_grpc.task.events import cut_history
from a2a_grpc.task.states import FINISHED, STOPPED, WAITING, State, state_name
from a2a_grpc_bridge.remote.habits import Habits
from a2a_grpc_bridge.remote.repairs.flights import Flights, only
from a2a_grpc_bridge.remote.repairs.tracker import Tracker, mend_message, mend_task

_CANCEL_SECONDS = 5.0
# A task that waits for authorization may carry on by itself, so a correct agent ends that stream.
_END_OF_TURN = STOPPED - {t.TASK_STATE_AUTH_REQUIRED}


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
        self._flights = Flights(client, habits, limits)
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

    async def _get_task(self, request: t.GetTaskRequest, call: s.Call) -> t.Task:
        if self._habits.trusted:
            return cut_history(mend_task(await self._client.get_task(request, call)), request)
        return cut_history(await self._flights.current(request.tenant, request.id, call), request)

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
            tracker, source, agent = Tracker(limit, request.message), only(task), None
        else:
            flight = await self._flights.launch(request, call, live=asked.return_immediately)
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
            flight = await self._flights.launch(request, call, live=True)
            tracker, source, until = Tracker(limit), flight.read(joining=False), STOPPED
        elif self._habits.streams:
            # A snapshot read after the send could already hold what the stream is about to bring.
            unsure = message.task_id and not self._answers_begin_with_task
            before = await self._flights.get(request.tenant, message.task_id, call) if unsure else None
            tracker = Tracker(limit, message, before)
            source, until = self._client.send_streaming_message(request, call), _END_OF_TURN
        else:
            tracker, source, until = Tracker(limit, message), self._flights.reply(request, call), STOPPED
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
            source = only(await self._flights.current(request.tenant, request.id, call))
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
        try:
            while not finished:
                async with aclosing(source):
                    async for event in source:
                        for told in tracker.accept(event):
                            pause = 0.005
                            yield told
                        if tracker.fold.state in until or not tracker.started:
                            break
                if not tracker.started:
                    if tracker.reply:
                        return
                    raise e.InvalidAgentResponseError("the agent's stream ended before its first event")
                if ending := tracker.ending():
                    yield tracker.accept(ending)[0]
                if not (finished := tracker.fold.state in (FINISHED if began is None else STOPPED)):
                    pause = min(pause * 2, 4 if tracker.fold.state in WAITING else 1)
                    source = await self._flights.news(tenant, tracker.fold.task, call, pause)
        finally:  # A reader may well stop at the last event.
            if began is not None and tracker.fold.state in STOPPED:
                self._on_outcome(tracker.fold.state, time.monotonic() - began)

    async def _cancel(self, request: t.CancelTaskRequest, call: s.Call) -> t.Task:
        tenant, id = request.tenant, request.id

        def refusal(why: str) -> e.A2AError:
            return e.TaskNotCancelableError(why, metadata={"taskId": id})

        if not self._habits.trusted:  # Some agents would cancel a finished task.
            state = (await self._flights.current(tenant, id, call)).status.state
            if state in FINISHED:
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
            task = await self._flights.get(tenant, id, call)
        self._flights.tell(tenant, task, call)
        if task.status.state != t.TASK_STATE_CANCELED:
            raise refusal(f"the task is already {state_name(task.status.state)}")
        return mend_task(task)

    async def close(self, grace: float) -> None:
        await self._flights.close(grace)

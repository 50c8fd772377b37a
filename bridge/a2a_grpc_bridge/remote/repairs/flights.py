"""The sends that are under way to one agent, and the best knowledge of a task that they and the agent give."""

import asyncio
from collections import OrderedDict
from contextlib import suppress
from dataclasses import replace
from weakref import WeakValueDictionary

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.limits import Limits
from a2a_grpc.task.states import check_answerable
from a2a_grpc.values import new_id
from a2a_grpc_bridge.remote.habits import Habits
from a2a_grpc_bridge.remote.repairs.flight import Flight
from a2a_grpc_bridge.remote.repairs.tracker import Tracker, mend_task

KEPT_FAILURES = 100
# Credentials, tenant and task id. Where callers name tasks, two may well have the same name.
_Key = tuple[str, str, str]


async def only(task: t.Task) -> s.Stream:
    yield t.StreamResponse(task=task)


class Flights:
    def __init__(self, client: s.A2AService, habits: Habits, limits: Limits) -> None:
        self._client = client
        self._habits = habits
        self._limits = limits
        self._open: dict[_Key, Flight] = {}
        self._failed: OrderedDict[_Key, tuple[t.TaskState.ValueType, e.A2AError]] = OrderedDict()
        self._running: dict[asyncio.Task[None], Flight] = {}
        self._alarms: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    def _find(self, tenant: str, id: str, call: s.Call) -> Flight | None:
        flight = self._open.get((call.caller.name, tenant, id))
        return flight if flight and not flight.error else None

    def _joinable(self, tenant: str, known: t.Task, call: s.Call) -> Flight | None:
        """A reading may have been ahead of the flight, which would then repeat chunks that the reader has."""
        flight = self._find(tenant, known.id, call)
        for artifact in known.artifacts:
            if not (
                flight and (own := flight.fold.artifact(artifact.artifact_id)) and len(own.parts) >= len(artifact.parts)
            ):
                return None
        return flight

    async def get(self, tenant: str, id: str, call: s.Call) -> t.Task:
        # No history length is passed on: some agents cut what they have stored.
        return mend_task(await self._client.get_task(t.GetTaskRequest(tenant=tenant, id=id), call))

    async def current(self, tenant: str, id: str, call: s.Call) -> t.Task:
        """The agent's copy of a task, or ours while the agent hides it or lags behind its own reply."""
        flight = self._find(tenant, id, call)
        try:
            task = await self.get(tenant, id, call)
        except e.TaskNotFoundError:
            if flight:
                return flight.fold.copy()
            raise
        return flight.fold.copy() if flight and flight.tracker.is_stale(task) else task

    async def news(self, tenant: str, known: t.Task, call: s.Call, pause: float) -> s.Stream:
        """The task's flight if a reader who knows this much can join it, or else one more reading after a pause."""
        id = known.id
        if not self._joinable(tenant, known, call):
            alarm = self._alarms.setdefault(id, asyncio.Event())
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await alarm.wait()
        if flight := self._joinable(tenant, known, call):
            return flight.read(joining=True)
        task = await self.current(tenant, id, call)
        # What the caller of an immediate send was never told is owed to whoever waits for that task.
        if (failed := self._failed.get((call.caller.name, tenant, id))) and failed[0] == task.status.state:
            raise e.InternalError(failed[1].message, metadata=failed[1].metadata)
        return only(task)

    def tell(self, tenant: str, task: t.Task, call: s.Call) -> None:
        """Passes on a change that the agent's own streams may never mention."""
        if flight := self._find(tenant, task.id, call):
            flight.take(t.StreamResponse(task=task))
        self._wake(task.id)

    def _wake(self, id: str) -> None:
        if alarm := self._alarms.pop(id, None):
            alarm.set()

    async def reply(self, request: t.SendMessageRequest, call: s.Call) -> s.Stream:
        """A plain send, as a stream of one event."""
        response = await self._client.send_message(request, call)
        if response.HasField("message"):
            yield t.StreamResponse(message=response.message)
        elif self._habits.names_tasks and response.task.context_id not in ("", request.message.context_id):
            # It took our message for a repeat of someone else's.
            raise e.InvalidAgentResponseError("the agent answered with a task from another context")
        else:
            yield t.StreamResponse(task=response.task)

    async def launch(self, request: t.SendMessageRequest, call: s.Call, live: bool) -> Flight:
        """Sends a message. `live` asks for its events as they happen, if the agent can give them."""
        habits, message, tenant, before = self._habits, request.message, request.tenant, None
        if message.task_id:
            check_answerable(before := await self.current(tenant, message.task_id, call), message)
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
            self._open[call.caller.name, tenant, flight.fold.task.id] = flight
            self._wake(flight.fold.task.id)

        def landed(task: asyncio.Task[None]) -> None:
            del self._running[task]
            if self._open.get(key := (call.caller.name, tenant, flight.fold.task.id)) is flight:
                del self._open[key]
            if flight.unreported:
                self._failed[key] = flight.fold.state, flight.unreported
                if len(self._failed) > KEPT_FAILURES:
                    self._failed.popitem(last=False)

        tracker = Tracker(self._limits.max_task_size, message, before)
        flight = Flight(tracker, lambda id: self.get(tenant, id, lasting), started)
        if live:
            request.configuration.return_immediately = False
        source = self._client.send_streaming_message(request, lasting) if live else self.reply(request, call)
        expected = message.task_id or (call.new_task_id if habits.names_tasks else "")
        task = flight.start(source, expected, live, self._limits.turn_timeout)
        self._running[task] = flight
        task.add_done_callback(landed)
        return flight

    async def close(self, grace: float) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=grace)
        for task, flight in self._running.items():
            flight.close(e.UnavailableError("the bridge is shutting down"))
            task.cancel()

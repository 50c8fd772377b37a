"""A bridge with a memory: upstream agents run as the engine's executor."""

import asyncio
import logging
import time
from contextlib import aclosing
from dataclasses import dataclass, replace

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.engine.agent import Agent, Executor
from a2a_grpc.engine.state import RUNNING, STOPPED
from a2a_grpc.engine.turn import Turn
from a2a_grpc.values import digest
from a2a_grpc_bridge.client.http import NotSentError
from a2a_grpc_bridge.client.repairs.tracker import Tracker

logger = logging.getLogger("a2a_grpc")
# Keys in a task's notes. They are stored, so they never change.
_TENANT, _TASK = "tenant", "upstream_task"
# How long an agent may be out of reach before the tasks that it was running fail.
_PATIENCE = 15.0
_NOT_TAKEN = (NotSentError, e.UnauthenticatedError, e.PermissionDeniedError, e.ResourceExhaustedError)


@dataclass(frozen=True, kw_only=True)
class Relay(Agent):
    """The upstream service is already repaired, so all that is left here is to map ids and to pick up again."""

    upstream: s.A2AService

    @classmethod
    def to(cls, upstream: s.A2AService, max_task_size: int) -> "Relay":
        async def run(turn: Turn) -> None:
            await _Run(upstream, turn, max_task_size).run()

        card = t.AgentCard(capabilities=t.AgentCapabilities(streaming=True))
        return cls(run, card, lazy_task=True, upstream=upstream)

    async def extended(self, request: t.GetExtendedAgentCardRequest, call: s.Call) -> t.AgentCard:
        return await self.upstream.get_extended_agent_card(request, call)

    async def canceled(self, task: t.Task, notes: dict[str, str], request: t.CancelTaskRequest, call: s.Call) -> None:
        try:
            if _TASK in notes:
                request.id = notes[_TASK]
                await self.upstream.cancel_task(request, replace(call, deadline=time.monotonic() + 2))
        except e.A2AError as error:
            logger.warning("the agent did not confirm a cancel (%s)", error.reason, extra={"task_id": task.id})

    def resumer(self, notes: dict[str, str]) -> Executor | None:
        return self.executor if _TASK in notes else None


class _Run:
    def __init__(self, upstream: s.A2AService, turn: Turn, max_task_size: int) -> None:
        self._upstream = upstream
        self._turn = turn
        self._notes = turn._log.notes
        self._tracker = Tracker.knowing(turn.task, max_task_size)
        # The engine has dealt with the caller's deadline, idempotency key and choice of id.
        headers = {name: value for name, value in turn.call.headers.items() if name != "idempotency-key"}
        self._call = replace(turn.call, headers=headers, deadline=None, new_task_id="")
        self._taken = False

    async def run(self) -> None:
        turn = self._turn
        try:
            if turn.message.parts:  # A turn without a message is one picked up after a restart.
                await self._send()
            else:
                await self._rejoin()
        except e.A2AError as error:
            if not turn._log.sent and not self._taken:
                raise
            asked = [message for message in turn.task.history if message.role == t.ROLE_AGENT]
            if isinstance(error, _NOT_TAKEN) and _TASK in self._notes and turn.message.parts and not self._taken:
                notice = t.Part(text=f"The answer did not reach the agent ({error}); send it again.")
                await turn.require_input(notice, *(asked[-1].parts if asked else ()))
            else:
                await turn.fail(f"The agent failed: {error}")

    async def _send(self) -> None:
        turn, request = self._turn, t.SendMessageRequest()
        request.CopyFrom(turn.request)
        for name in ("task_push_notification_config", "history_length"):
            request.configuration.ClearField(name)
        message, owner = request.message, turn._log.key[0]
        message.task_id = self._notes.get(_TASK, "")
        # Two callers who choose the same context id must not share the agent's memory of it.
        message.context_id = f"context-{digest(owner, turn.context_id)}"
        referenced = [await turn._log.logs.find((owner, id)) for id in dict.fromkeys(message.reference_task_ids)]
        message.reference_task_ids[:] = [log.notes[_TASK] for log in referenced if _TASK in log.notes]
        self._notes[_TENANT] = request.tenant
        try:
            await self._relay(self._upstream.send_streaming_message(request, self._call))
        except e.UnavailableError:
            if not self._taken:
                raise
            await self._rejoin()

    async def _rejoin(self) -> None:
        tenant, id = self._notes[_TENANT], self._notes[_TASK]
        give_up = time.monotonic() + _PATIENCE
        while self._tracker.fold.state in RUNNING:
            try:
                await self._take(t.StreamResponse(task=await self._get(tenant, id)))
                give_up = time.monotonic() + _PATIENCE
                if self._tracker.fold.state in RUNNING:
                    request = t.SubscribeToTaskRequest(tenant=tenant, id=id)
                    await self._relay(self._upstream.subscribe_to_task(request, self._call))
            except (e.UnavailableError, e.UnsupportedOperationError):  # Unsupported: it has just finished.
                if time.monotonic() > give_up:
                    raise
                await asyncio.sleep(0.5)

    async def _get(self, tenant: str, id: str) -> t.Task:
        return await self._upstream.get_task(t.GetTaskRequest(tenant=tenant, id=id), self._call)

    async def _relay(self, events: s.Stream) -> None:
        async with aclosing(events):
            async for event in events:
                await self._take(event)
                if self._tracker.fold.state in STOPPED:
                    return

    async def _take(self, event: t.StreamResponse) -> None:
        turn = self._turn
        turn.call.activated = self._call.activated
        if event.HasField("message"):
            event.message.ClearField("task_id")
            await turn.reply(event.message)
            return
        if event.HasField("task") and not self._taken:
            # An agent may begin a new task for each answer. Ours stays the same.
            self._taken, self._notes[_TASK] = True, event.task.id
            update = t.TaskStatusUpdateEvent(status=t.TaskStatus(state=t.TASK_STATE_WORKING))
            if event.task.HasField("metadata"):
                update.metadata.CopyFrom(event.task.metadata)
            await turn.emit(update)
        for told in self._tracker.accept(event):
            if told.HasField("artifact_update"):
                await turn.emit(told.artifact_update)
            elif (status := told.status_update.status).state > t.TASK_STATE_WORKING or status.message.parts:
                status.state = max(status.state, t.TASK_STATE_WORKING)
                if not status.message.parts:
                    status.ClearField("message")
                await turn.emit(told.status_update)

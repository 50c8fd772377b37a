"""A bridge with a memory: upstream agents run as the engine's executor."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.engine.agent import Agent, Executor
from a2a_grpc.engine.turn import Turn, run_of
from a2a_grpc.task.states import RUNNING, STOPPED
from a2a_grpc.values import digest
from a2a_grpc_bridge.remote.http import NotSentError
from a2a_grpc_bridge.remote.repairs.tracker import Tracker
from a2a_grpc_bridge.remote.upstream import Upstream

logger = logging.getLogger("a2a_grpc")
# Keys in a task's notes. They are stored, so they never change.
_TENANT, _TASK, _FRAIL = "tenant", "upstream_task", "frail"
# How long an agent may be out of reach, or a frail turn silent, before its task fails.
_PATIENCE = 15.0
_POLL = 0.5
# A task that waits for authorization may carry on by itself.
_FOLLOWED = RUNNING | {t.TASK_STATE_AUTH_REQUIRED}
# An answer that meets one of these has changed nothing, so the agent is still waiting for it.
_NOT_TAKEN = (
    NotSentError,
    e.UnauthenticatedError,
    e.PermissionDeniedError,
    e.ResourceExhaustedError,
    e.InvalidParamsError,
    e.ContentTypeNotSupportedError,
    e.ExtensionSupportRequiredError,
)
_ASK_AGAIN = "The agent did not take the answer, so send another"


@dataclass(frozen=True, kw_only=True)
class Relay(Agent):
    """The upstream service is already repaired, so all that is left here is to map ids and to pick up again."""

    upstream: s.A2AService
    max_task_size: int
    by_tenant: Callable[[str], Upstream]

    @classmethod
    def to(cls, upstream: s.A2AService, max_task_size: int, by_tenant: Callable[[str], Upstream]) -> "Relay":
        async def run(turn: Turn) -> None:
            await _Run(relay, turn).run()

        card = t.AgentCard(capabilities=t.AgentCapabilities(streaming=True))
        relay = cls(run, card, lazy_task=True, upstream=upstream, max_task_size=max_task_size, by_tenant=by_tenant)
        return relay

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
    """One turn.

    It is frail while it rides on the stream of a 0.2 agent. That generation's Python SDK stops the work when the
    stream drops, and then shows the task as working for ever, which no read can tell from quiet work.
    """

    def __init__(self, relay: Relay, turn: Turn) -> None:
        self._relay = relay
        self._upstream = relay.upstream
        self._turn = turn
        self._notes = run_of(turn).notes
        self._tracker = Tracker.knowing(turn.task, relay.max_task_size)
        # The engine has dealt with the caller's deadline, idempotency key and choice of id.
        headers = {name: value for name, value in turn.call.headers.items() if name != "idempotency-key"}
        self._call = replace(turn.call, headers=headers, deadline=None, new_task_id="")
        self._resumed = not turn.message.parts  # A turn without a message is one picked up after a restart.
        self._frail = self._resumed and _FRAIL in self._notes
        self._taken = False
        self._silence: asyncio.Timeout | None = None

    async def run(self) -> None:
        turn = self._turn
        try:
            await (self._rejoin() if self._resumed else self._send())
        except asyncio.CancelledError:
            if run_of(turn).log.fold.state == t.TASK_STATE_FAILED:  # The watchdog has ended the turn.
                await self._abandon()
            raise
        except TimeoutError:
            await self._fail("The connection to the agent was lost, and the task has shown no sign of life since.")
        except e.A2AError as error:
            if not run_of(turn).log.sent and not self._taken:
                raise
            if isinstance(error, _NOT_TAKEN) and _TASK in self._notes and not (self._resumed or self._taken):
                await self._ask_again(error)
            elif run_of(turn).log.fold.state in RUNNING:
                await self._fail(self._explain(error))

    def _explain(self, error: e.A2AError) -> str:
        if self._resumed and isinstance(error, e.UnauthenticatedError | e.PermissionDeniedError):
            return "The bridge restarted, and cannot follow the task without the caller's credentials."
        if isinstance(error, e.TaskNotFoundError):
            return "The agent no longer knows the task; it may have restarted."
        return f"The agent failed: {error}"

    async def _ask_again(self, error: e.A2AError) -> None:
        asked = [message for message in self._turn.task.history if message.role == t.ROLE_AGENT]
        question = [part for message in asked[-1:] for part in message.parts if not part.text.startswith(_ASK_AGAIN)]
        await self._turn.require_input(f"{_ASK_AGAIN} ({error}).", *question)

    async def _fail(self, reason: str) -> None:
        await self._turn.fail(reason)
        await self._abandon()

    async def _abandon(self) -> None:
        """Nobody will see the rest of the work, so the agent is asked to stop."""
        request = t.CancelTaskRequest(tenant=self._notes.get(_TENANT, ""))
        await self._relay.canceled(self._turn.task, self._notes, request, self._call)

    async def _send(self) -> None:
        turn, request = self._turn, t.SendMessageRequest()
        request.CopyFrom(turn.request)
        for name in ("task_push_notification_config", "history_length", "return_immediately"):
            request.configuration.ClearField(name)
        message, owner = request.message, run_of(turn).log.key[0]
        message.task_id = self._notes.get(_TASK, "")
        # Two callers who choose the same context id must not share the agent's memory of it.
        # An answer names none, since the agent may have given the task another.
        message.context_id = "" if message.task_id else f"context-{digest(owner, turn.context_id)}"
        referenced = [await run_of(turn).log.logs.find((owner, id)) for id in dict.fromkeys(message.reference_task_ids)]
        message.reference_task_ids[:] = [log.notes[_TASK] for log in referenced if _TASK in log.notes]
        self._notes[_TENANT] = request.tenant
        found = await self._relay.by_tenant(request.tenant).known(self._call)
        self._frail = found.generation.work_needs_stream and found.habits.streams
        try:
            # A plain send outlives its connection, but names a new task only at the end: it can serve answers alone.
            if self._frail and _TASK in self._notes and turn.request.configuration.return_immediately:
                self._frail = False
                await self._send_plainly(request)
            else:
                await self._follow(self._upstream.send_streaming_message(request, self._call))
            if self._tracker.fold.state != t.TASK_STATE_AUTH_REQUIRED:
                return
        except (e.UnavailableError, e.UnsupportedOperationError) as error:  # Unsupported: it was no longer waiting.
            if _TASK not in self._notes or (isinstance(error, NotSentError) and not self._taken):
                raise
        await self._rejoin()

    async def _send_plainly(self, request: t.SendMessageRequest) -> None:
        sending = asyncio.ensure_future(self._upstream.send_message(request, self._call))
        try:
            while not (await asyncio.wait([sending], timeout=_POLL))[0]:
                with suppress(e.UnavailableError, e.TaskNotFoundError):  # The send has the last word.
                    if (task := await self._get()).status.state in RUNNING:
                        await self._take(t.StreamResponse(task=task))
        finally:
            sending.cancel()
        reply = sending.result()
        await self._take(
            t.StreamResponse(task=reply.task) if reply.HasField("task") else t.StreamResponse(message=reply.message)
        )

    async def _rejoin(self) -> None:
        give_up: float | None = time.monotonic() + _PATIENCE
        async with asyncio.timeout(_PATIENCE if self._frail else None) as silence:
            while self._tracker.fold.state in _FOLLOWED:
                try:
                    await self._take(t.StreamResponse(task=await self._get()))
                    self._silence, give_up = silence, None
                    if not self._frail:
                        silence.reschedule(None)
                    if self._tracker.fold.state in _FOLLOWED:
                        request = t.SubscribeToTaskRequest(tenant=self._notes[_TENANT], id=self._notes[_TASK])
                        await self._follow(self._upstream.subscribe_to_task(request, self._call))
                except (e.UnavailableError, e.UnsupportedOperationError):  # Unsupported: it has just finished.
                    give_up = give_up or time.monotonic() + _PATIENCE
                    if time.monotonic() > give_up:
                        raise
                    await asyncio.sleep(_POLL)

    async def _get(self) -> t.Task:
        request = t.GetTaskRequest(tenant=self._notes[_TENANT], id=self._notes[_TASK])
        try:
            return await self._upstream.get_task(request, replace(self._call, deadline=time.monotonic() + _PATIENCE))
        except e.DeadlineExceededError:
            raise e.UnavailableError("it does not answer") from None

    async def _follow(self, events: s.Stream) -> None:
        async with aclosing(events):
            async for event in events:
                await self._take(event)
                if self._tracker.fold.state not in _FOLLOWED:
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
            self._notes.pop(_FRAIL, None)
            if self._frail:
                self._notes[_FRAIL] = ""
            update = t.TaskStatusUpdateEvent(status=t.TaskStatus(state=t.TASK_STATE_WORKING))
            if event.task.HasField("metadata"):
                update.metadata.CopyFrom(event.task.metadata)
            await turn.emit(update)
        for told in self._tracker.accept(event):
            if self._silence and not self._silence.expired():
                self._silence.reschedule(None)
            if told.HasField("artifact_update"):
                await turn.emit(told.artifact_update)
            else:
                await self._take_status(told.status_update)

    async def _take_status(self, update: t.TaskStatusUpdateEvent) -> None:
        status = update.status
        status.state = max(status.state, t.TASK_STATE_WORKING)
        if status.state == t.TASK_STATE_COMPLETED and not (status.message.parts or self._tracker.fold.task.artifacts):
            with suppress(e.A2AError):  # Some agents put their result in the history alone, which no stream carries.
                for last in (await self._get()).history[-1:]:
                    if last.role == t.ROLE_AGENT:
                        status.message.CopyFrom(last)
        if not status.message.parts:
            status.ClearField("message")
        if status.state in STOPPED:
            self._frail = False
            self._notes.pop(_FRAIL, None)
        if (
            status.state != run_of(self._turn).log.fold.state
            or status.HasField("message")
            or update.HasField("metadata")
        ):
            await self._turn.emit(update)

"""A bridge with a memory: upstream agents run as the engine's executor."""

import asyncio
import logging
import time
import uuid
from collections.abc import Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.engine.agent import Agent, Executor
from a2a_grpc.engine.logs.task_log import TENANT_NOTE
from a2a_grpc.engine.turn import Turn, run_of
from a2a_grpc.guard import Unchecked
from a2a_grpc.task.failures import Failure
from a2a_grpc.task.states import RUNNING, STOPPED
from a2a_grpc.values import digest
from a2a_grpc_bridge.proxy.routing import route
from a2a_grpc_bridge.remote.capabilities import for_caller
from a2a_grpc_bridge.remote.following.follower import Follower
from a2a_grpc_bridge.remote.following.policy import END_OF_TURN, NotTakenError, Policy, SilentError, within
from a2a_grpc_bridge.remote.forms.contexts import SESSION_PREFIX
from a2a_grpc_bridge.remote.http.peer import NotSentError
from a2a_grpc_bridge.remote.repairs.canceling import cancel
from a2a_grpc_bridge.remote.repairs.errand import Errand
from a2a_grpc_bridge.remote.repairs.sending import Sending
from a2a_grpc_bridge.remote.upstream import Upstream

logger = logging.getLogger("a2a_grpc")
# Keys in a task's notes. They are stored, so they never change.
_TENANT = TENANT_NOTE
_UNCHECKED = "unchecked"
_TASK = "upstream_task"
_CONTEXT = "upstream_context"
_FRAIL = "frail"
PATIENCE = 15.0
"""How long an agent may be out of reach, or silent after a break that may have killed its work."""
_CANCEL_SECONDS = 2.0
_FINDING_PAUSE = 0.5
LARGE_REQUEST = 1024 * 1024
# An answer that meets one of these has changed nothing, so the agent is still waiting for it.
_NOT_TAKEN = (
    NotSentError,
    NotTakenError,
    e.UnauthenticatedError,
    e.PermissionDeniedError,
    e.PaymentRequiredError,
    e.ResourceExhaustedError,
    e.InvalidParamsError,
    e.ContentTypeNotSupportedError,
    e.ExtensionSupportRequiredError,
)
_ASK_AGAIN = "The agent did not take the answer, so send another"


@dataclass(frozen=True, kw_only=True)
class Relay(Agent):
    upstreams: Mapping[str, Upstream]
    """Read at each use, so agents can come and go."""

    @classmethod
    def to(cls, upstreams: Mapping[str, Upstream]) -> "Relay":
        async def run(turn: Turn) -> None:
            await _RelayedTurn(relay, turn).run()

        card = t.AgentCard(capabilities=t.AgentCapabilities(streaming=True))
        relay = cls(run, card, lazy_task=True, upstreams=upstreams)
        return relay

    def names(self) -> Collection[str]:
        return self.upstreams.keys()

    async def extended(self, request: t.GetExtendedAgentCardRequest, call: s.Call) -> t.AgentCard:
        return await route(self.upstreams, request).get_extended_agent_card(request, call)

    async def canceled(self, task: t.Task, notes: dict[str, str], request: t.CancelTaskRequest, call: s.Call) -> None:
        if _TASK not in notes:
            return
        request.id = notes[_TASK]
        deadline = time.monotonic() + _CANCEL_SECONDS
        try:
            errand = await within(deadline, self.begin(s.CANCEL, request, replace(call, deadline=deadline), notes))
            # Some agents hide a task while it runs, and our own record says that it has not finished.
            await within(deadline, cancel(errand, request, check_first=False))
        except e.A2AError as error:
            logger.warning("the agent did not confirm a cancel (%s)", error.reason, extra={"task_id": task.id})

    def resumer(self, notes: dict[str, str]) -> Executor | None:
        return self.executor if _TASK in notes else None

    async def begin(self, operation: s.AnyOperation, request: object, call: s.Call, notes: Mapping[str, str]) -> Errand:
        if _UNCHECKED in notes and call.caller.name:  # The store has only the name, which vouches for nothing.
            call.caller = Unchecked(call.caller.name)
        errand = await route(self.upstreams, request).errands.begin(operation, request, call)
        if _CONTEXT in notes:
            errand.line.found.remember_context(notes[_TASK], notes[_CONTEXT])
        return errand


class _RelayedTurn:
    """The follower gives one correct stream. What is left is to map ids, and to record it or why it failed.

    A turn is frail while it rides on the stream of an agent whose work dies with that stream. If the bridge
    restarts then, no read can tell the dead turn from quiet work.
    """

    def __init__(self, relay: Relay, turn: Turn) -> None:
        self._relay = relay
        self._turn = turn
        self._run = run_of(turn)
        self._notes = self._run.notes
        # The engine has dealt with the caller's deadline, idempotency key and choice of id. It also bounds the turn.
        headers = {name: value for name, value in turn.call.headers.items() if name != "idempotency-key"}
        self._call = replace(turn.call, headers=headers, deadline=None, new_task_id="")
        self._policy = Policy(patience=PATIENCE, silence=PATIENCE, until=END_OF_TURN, rests=END_OF_TURN, thorough=True)
        self._resumed = turn.resumed
        self._taken = False
        """The agent has shown that it is at work on this turn."""

    async def run(self) -> None:
        try:
            await (self._pick_up() if self._resumed else self._send())
        except asyncio.CancelledError:
            if self._run.fold.state == t.TASK_STATE_FAILED:  # The watchdog has ended the turn.
                await self._abandon()
            raise
        except e.A2AError as error:
            if not (self._run.is_stored or self._taken):
                raise for_caller(error) from None
            if isinstance(error, _NOT_TAKEN) and _TASK in self._notes and not (self._resumed or self._taken):
                await self._ask_again(error)
            elif self._run.fold.state in RUNNING:
                await self._abandon()
                self._run.check_current()
                self._run.log.fail(Failure.UPSTREAM_FAILED, self._explain(error))

    def _explain(self, error: e.A2AError) -> str:
        if isinstance(error, SilentError):
            return "The connection to the agent was lost, and the task has shown no sign of life since."
        if self._resumed and isinstance(error, e.UnauthenticatedError | e.PermissionDeniedError):
            return "The bridge restarted, and cannot follow the task without the caller's credentials."
        if isinstance(error, e.TaskNotFoundError):
            return "The agent no longer knows the task; it may have restarted."
        return f"The agent failed: {error}"

    async def _ask_again(self, error: e.A2AError) -> None:
        asked = [message for message in self._run.fold.task.history if message.role == t.ROLE_AGENT]
        question = [part for message in asked[-1:] for part in message.parts if not part.text.startswith(_ASK_AGAIN)]
        await self._turn.require_input(f"{_ASK_AGAIN} ({error}).", *question)

    async def _abandon(self) -> None:
        """Nobody will see the rest of the work, so the agent is asked to stop."""
        request = t.CancelTaskRequest(tenant=self._notes.get(_TENANT, ""))
        await self._relay.canceled(self._run.fold.task, self._notes, request, self._call)

    async def _send(self) -> None:
        turn = self._turn
        request = turn.request
        is_large = self._run.request_weight >= LARGE_REQUEST
        if not is_large:  # The call's log line takes the task's id from the original, which is worth a small copy.
            request = t.SendMessageRequest()
            request.CopyFrom(turn.request)
        immediate = request.configuration.return_immediately
        for name in ("task_push_notification_config", "history_length", "return_immediately"):
            request.configuration.ClearField(name)
        self._notes[_TENANT] = request.tenant
        if isinstance(self._call.caller, Unchecked):
            self._notes[_UNCHECKED] = ""
        errand = await self._relay.begin(s.STREAM, request, self._call, self._notes)
        await self._map_ids(request.message, errand)
        answering = bool(request.message.task_id)
        # A plain send outlives its connection, but names a new task only at the end: it can serve answers alone.
        sending = Sending(errand, request, live=not (errand.work_needs_stream and answering and immediate))
        try:
            await sending.prepare(self._policy)
            if is_large and sending.live and errand.habits.trusted and errand.habits.reads:
                # Or it would come back in the opening Task. A turn that then ends with no answer is read in full.
                request.configuration.history_length = 0
            follower = sending.follower(self._policy, known=self._run.fold.task)
            await self._record(follower, frail=errand.work_needs_stream and sending.live)
        except e.UnsupportedOperationError:
            if self._taken or not answering:
                raise
            await self._join(errand)  # It was no longer waiting.

    async def _map_ids(self, message: t.Message, errand: Errand) -> None:
        message.task_id = self._notes.get(_TASK, "")
        # An answer names no context, since the agent may have given the task another.
        message.context_id = "" if message.task_id else await self._upstream_context(errand)
        referenced = [await self._run.notes_of(id) for id in dict.fromkeys(message.reference_task_ids)]
        message.reference_task_ids[:] = [notes[_TASK] for notes in referenced if _TASK in notes]

    async def _upstream_context(self, errand: Errand) -> str:
        """Two callers who choose the same context id must not share the agent's memory of it."""
        run = self._run
        name = digest(run.owner, self._turn.context_id)
        # Stores of format 1 gave every agent the prefixed form, and their conversations must go on.
        if errand.habits.names_tasks or await run.context_predates_format_2():
            return SESSION_PREFIX + name
        return str(uuid.UUID(name, version=4))

    async def _pick_up(self) -> None:
        gives_up = time.monotonic() + PATIENCE
        while True:
            request = t.SubscribeToTaskRequest(tenant=self._notes[_TENANT])
            try:
                errand = await self._relay.begin(s.SUBSCRIBE, request, self._call, self._notes)
                break
            except e.UnavailableError:  # The agent may be starting too.
                if time.monotonic() > gives_up:
                    raise
                await asyncio.sleep(_FINDING_PAUSE)
        await self._join(errand)

    async def _join(self, errand: Errand) -> None:
        follower = errand.join(self._notes[_TASK], self._policy, known=self._run.fold.task)
        frail = self._resumed and _FRAIL in self._notes
        if frail:
            follower.clock.suspect()
        await self._record(follower, frail)

    async def _record(self, follower: Follower, frail: bool) -> None:
        turn = self._turn
        run = self._run
        async with aclosing(follower.events()) as events:
            async for event in events:
                kind = event.WhichOneof("payload")
                if kind == "artifact_update":
                    event.artifact_update.task_id = turn.task_id
                    event.artifact_update.context_id = turn.context_id
                    await run.ready()
                    await run.write(event)
                    continue
                turn.call.activated = self._call.activated
                if kind == "status_update":
                    await self._record_status(event.status_update)
                elif kind == "task":
                    await self._record_opening(event.task, frail)
                else:
                    event.message.ClearField("task_id")
                    await turn.reply(event.message)

    async def _record_opening(self, task: t.Task, frail: bool) -> None:
        """An agent may begin a new task for each answer. Ours stays the same."""
        self._taken = True
        self._notes[_TASK] = task.id
        self._notes[_CONTEXT] = task.context_id
        self._notes.pop(_FRAIL, None)
        if frail:
            self._notes[_FRAIL] = ""
        update = t.TaskStatusUpdateEvent(status=t.TaskStatus(state=t.TASK_STATE_WORKING))
        if task.HasField("metadata"):
            update.metadata.CopyFrom(task.metadata)
        await self._turn.emit(update)

    async def _record_status(self, update: t.TaskStatusUpdateEvent) -> None:
        status = update.status
        if status.state in STOPPED:
            self._notes.pop(_FRAIL, None)
        if status.state != self._run.fold.state or status.HasField("message") or update.HasField("metadata"):
            await self._turn.emit(update)

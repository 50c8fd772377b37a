"""Runs an `AgentExecutor` written for a2a-sdk 1.x, unchanged. Only this module imports the SDK."""

import asyncio
import inspect
import logging
from dataclasses import dataclass
from typing import Any

from a2a import types as sdk
from a2a.auth.user import UnauthenticatedUser, User
from a2a.server.agent_execution import RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import EventQueue
from a2a.utils.errors import A2AError as SdkError

from a2a_grpc import errors
from a2a_grpc import types as t
from a2a_grpc.engine.agent import Agent, agent
from a2a_grpc.engine.turn import Turn, run_of
from a2a_grpc.service import Call
from a2a_grpc.task.states import BEGUN, FINISHED, WAITING, nearest_move

logger = logging.getLogger("a2a_grpc")
_CANCEL_SECONDS = 5
_finishing: set[asyncio.Task[None]] = set()


def _convert(message: Any, types: Any) -> Any:
    """The two sets of classes differ in nothing but identity."""
    return getattr(types, type(message).__name__).FromString(message.SerializeToString())


class _Caller(User):
    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def is_authenticated(self) -> bool:
        return True

    @property
    def user_name(self) -> str:
        return self._name


def _context(request: Any, call: Call, task: t.Task, known: bool, related: list[t.Task]) -> RequestContext:
    context = ServerCallContext(
        state={"headers": dict(call.headers)},
        user=_Caller(call.caller.name) if call.caller.name else UnauthenticatedUser(),
        tenant=request.tenant,
        requested_extensions=set(call.extensions),
    )
    current, others = _convert(task, sdk) if known else None, [_convert(other, sdk) for other in related]
    return RequestContext(context, _convert(request, sdk), task.id, task.context_id, current, others)


class _Queue(EventQueue):
    """Hands each event to the turn. Without one, or once the task has finished, events are dropped."""

    def __init__(self, turn: Turn | None) -> None:
        self.turn = turn
        self.state = t.TASK_STATE_UNSPECIFIED

    async def enqueue_event(self, event: Any) -> None:
        if (turn := self.turn) is None or self.state in FINISHED:
            return
        event = _convert(event, t)
        if isinstance(event, t.Message):
            await turn.reply(event)
        elif isinstance(event, t.Task):
            await self._task(turn, event)
        else:
            await self._emit(turn, event)

    async def _emit(self, turn: Turn, update: t.TaskStatusUpdateEvent | t.TaskArtifactUpdateEvent) -> None:
        if isinstance(update, t.TaskStatusUpdateEvent):
            update.status.state = nearest_move(run_of(turn).fold.state, update.status.state)
            self.state = update.status.state
        await turn.emit(update)

    async def _task(self, turn: Turn, task: t.Task) -> None:
        """The engine has made the task already, so only what the executor added to it is news."""
        for artifact in task.artifacts:
            if artifact != run_of(turn).fold.artifact(artifact.artifact_id):
                await turn.emit(t.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True))
        update = t.TaskStatusUpdateEvent(metadata=task.metadata if task.metadata else None)
        if not (task.status.state in WAITING and task.status == turn.answering):
            update.status.CopyFrom(task.status)
        if update.status.state in BEGUN or update.status.HasField("message") or task.metadata:
            await self._emit(turn, update)
        else:
            run_of(turn).open_task()


def _our_kind(error: SdkError) -> type[errors.A2AError]:
    """Our class of the same name as the error's own, or as its nearest parent."""
    for parent in type(error).__mro__:
        kind: type[errors.A2AError] | None = getattr(errors, parent.__name__, None)
        if kind and kind is not errors.A2AError:
            return kind
    return errors.InternalError


async def _execute(executor: Any, turn: Turn) -> None:
    task, queue = turn.task, _Queue(turn)
    if turn.answering:
        task.status.CopyFrom(turn.answering)  # That is how these executors tell an answer from a new request.
    context = _context(turn.request, turn.call, task, bool(turn.answering), await turn.referenced_tasks())
    running = asyncio.create_task(executor.execute(context, queue))
    try:
        await asyncio.shield(running)
    except SdkError as error:
        raise _our_kind(error)(str(error)) from error
    finally:
        queue.turn = None
        # A quick answer must not cut short what the executor does after asking.
        if queue.state == t.TASK_STATE_INPUT_REQUIRED:
            _finishing.add(running)
            running.add_done_callback(_finishing.discard)
        else:
            running.cancel()


@dataclass(frozen=True, kw_only=True)
class _SdkAgent(Agent):
    original: Any

    async def canceled(self, task: t.Task, notes: dict[str, str], request: t.CancelTaskRequest, call: Call) -> None:
        try:
            async with asyncio.timeout(_CANCEL_SECONDS):
                await self.original.cancel(_context(request, call, task, True, []), _Queue(None))
        except Exception as error:  # Many say that they cannot cancel. The engine has done it for them.
            logger.info("the executor's cancel() raised %s", type(error).__name__, extra={"task_id": task.id})


def from_sdk(executor: Any) -> Agent:
    if inspect.isclass(executor):
        try:
            executor = executor()
        except Exception as error:
            raise errors.SetupError(f"{executor.__name__}() failed: {error}; serve an instance instead") from None

    async def run(turn: Turn) -> None:
        await _execute(executor, turn)

    kind = type(executor)
    run.__name__, run.__doc__ = kind.__name__, kind.__doc__
    return _SdkAgent(run, agent()(run).card, lazy_task=True, original=executor)

"""What is the same in every release of the SDK: the queue that an executor writes to, and its life."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from a2a.auth.user import UnauthenticatedUser, User
from a2a.server.events import EventQueue

from a2a_grpc import types as t
from a2a_grpc.engine.agent import Agent, agent
from a2a_grpc.engine.turn import Turn, run_of
from a2a_grpc.errors import A2AError
from a2a_grpc.service import Call
from a2a_grpc.task.fold import END_MARKER
from a2a_grpc.task.states import BEGUN, FINISHED, WAITING, nearest_move

Event = t.Message | t.Task | t.TaskStatusUpdateEvent | t.TaskArtifactUpdateEvent
logger = logging.getLogger("a2a_grpc")
_CANCEL_SECONDS = 5
_finishing: set[asyncio.Task[None]] = set()


class _Caller(User):
    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def is_authenticated(self) -> bool:
        return True

    @property
    def user_name(self) -> str:
        return self._name


@dataclass(frozen=True)
class Occasion:
    """What the SDK's `RequestContext` is made of."""

    request: t.SendMessageRequest | t.CancelTaskRequest
    call: Call
    task: t.Task
    is_known: bool
    """Whether the executor has seen the task before."""
    related: Sequence[t.Task] = ()

    def about_call(self) -> dict[str, Any]:
        """The fields that every release's `ServerCallContext` has."""
        name = self.call.caller.name
        return {
            "state": {"headers": dict(self.call.headers)},
            "user": _Caller(name) if name else UnauthenticatedUser(),
            "requested_extensions": set(self.call.extensions),
        }


@dataclass(frozen=True, kw_only=True)
class Sdk:
    """What differs between releases."""

    context: Callable[[Occasion], Any]
    our_event: Callable[[Any], Event]
    error: type[Exception]
    """What its executors raise to refuse a request."""
    our_error: Callable[[Exception], A2AError]


class _Queue(EventQueue):
    """Hands each event to the turn. Without one, or once the task has finished, events are dropped."""

    def __init__(self, sdk: Sdk, turn: Turn | None) -> None:
        self._sdk = sdk
        self.turn = turn
        self.state = t.TASK_STATE_UNSPECIFIED

    def is_closed(self) -> bool:
        return self.turn is None or self.state in FINISHED

    async def close(self, immediate: bool = False) -> None:
        self.turn = None

    async def enqueue_event(self, event: Any) -> None:
        turn = self.turn
        if turn is None or self.is_closed():
            return
        event = self._sdk.our_event(event)
        if isinstance(event, t.Message):
            await turn.reply(event)
        elif isinstance(event, t.Task):
            await self._task(turn, event)
        elif isinstance(event, t.TaskStatusUpdateEvent):
            await self._status(turn, event)
        else:
            await _artifact(turn, event)

    async def _status(self, turn: Turn, update: t.TaskStatusUpdateEvent) -> None:
        status = update.status
        status.state = nearest_move(run_of(turn).fold.state, status.state)
        if not status.message.parts:  # The SDK allows it, and the protocol does not.
            status.ClearField("message")
        self.state = status.state
        await turn.emit(update)

    async def _task(self, turn: Turn, task: t.Task) -> None:
        """The engine has made the task already, so only what the executor added to it is news."""
        for artifact in task.artifacts:
            if artifact != run_of(turn).fold.artifact(artifact.artifact_id):
                await _artifact(turn, t.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True))
        update = t.TaskStatusUpdateEvent(metadata=task.metadata if task.metadata else None)
        if not (task.status.state in WAITING and _is_same_wait(task.status, turn.answering)):
            update.status.CopyFrom(task.status)
        if update.status.state in BEGUN or update.status.HasField("message") or task.metadata:
            await self._status(turn, update)
        else:
            run_of(turn).open_task()


def _is_same_wait(status: t.TaskStatus, answered: t.TaskStatus | None) -> bool:
    if answered is None:
        return False
    return status.timestamp == answered.timestamp and status.message.message_id == answered.message.message_id


async def _artifact(turn: Turn, update: t.TaskArtifactUpdateEvent) -> None:
    """The SDK allows a chunk with no parts. All that one can say is that the artifact has ended."""
    if not update.artifact.parts and update.append and update.last_chunk:
        update.artifact.parts.append(END_MARKER)
    if update.artifact.parts:
        await turn.emit(update)


async def _execute(executor: Any, sdk: Sdk, turn: Turn) -> None:
    task = turn.task
    if turn.answering:
        task.status.CopyFrom(turn.answering)  # That is how these executors tell an answer from a new request.
    occasion = Occasion(turn.request, turn.call, task, bool(turn.answering), await turn.referenced_tasks())
    queue = _Queue(sdk, turn)
    running = asyncio.create_task(executor.execute(sdk.context(occasion), queue))
    try:
        await asyncio.shield(running)
    except sdk.error as error:
        raise sdk.our_error(error) from error
    finally:
        await queue.close()
        # A quick answer must not cut short what the executor does after asking.
        if queue.state == t.TASK_STATE_INPUT_REQUIRED:
            _finishing.add(running)
            running.add_done_callback(_finishing.discard)
        else:
            running.cancel()


@dataclass(frozen=True, kw_only=True)
class _SdkAgent(Agent):
    original: Any
    sdk: Sdk

    async def canceled(self, task: t.Task, notes: dict[str, str], request: t.CancelTaskRequest, call: Call) -> None:
        try:
            context = self.sdk.context(Occasion(request, call, task, is_known=True))
            async with asyncio.timeout(_CANCEL_SECONDS):
                await self.original.cancel(context, _Queue(self.sdk, None))
        except Exception as error:  # Many say that they cannot cancel. The engine has done it for them.
            logger.info("the executor's cancel() raised %s", type(error).__name__, extra={"task_id": task.id})


def make_agent(executor: Any, sdk: Sdk) -> Agent:
    async def run(turn: Turn) -> None:
        await _execute(executor, sdk, turn)

    run.__name__ = type(executor).__name__
    run.__doc__ = type(executor).__doc__
    return _SdkAgent(run, agent()(run).card, lazy_task=True, original=executor, sdk=sdk)

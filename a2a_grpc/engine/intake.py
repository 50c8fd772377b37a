"""Decides what a send is (a new task, an answer, or a repeat) and begins its turn."""

import uuid
from contextlib import suppress

from a2a_grpc import types as t
from a2a_grpc.engine.agent import Agent
from a2a_grpc.engine.log import Logs, TaskLog
from a2a_grpc.engine.outbox import Outbox
from a2a_grpc.engine.reading import Reader
from a2a_grpc.engine.run import Run, check_size
from a2a_grpc.engine.runner import Runner
from a2a_grpc.engine.turn import Turn
from a2a_grpc.errors import (
    InternalError,
    PushNotificationNotSupportedError,
    TaskNotFoundError,
)
from a2a_grpc.service import Call
from a2a_grpc.store.base import Conflict, Key, Webhook
from a2a_grpc.task.events import stamp, status_event
from a2a_grpc.task.states import RUNNING, check_answerable
from a2a_grpc.values import digest, new_id


def key_of(tenant: str, call: Call, task_id: str) -> Key:
    caller = call.caller
    return digest(tenant, caller.scheme, caller.name) if tenant or caller.name else "", task_id


class Intake:
    def __init__(self, agent: Agent, logs: Logs, runner: Runner, reader: Reader, outbox: Outbox | None) -> None:
        self._agent = agent
        self._logs = logs
        self._runner = runner
        self._reader = reader
        self._outbox = outbox

    def outbox(self) -> Outbox:
        if self._outbox is None:
            raise PushNotificationNotSupportedError("this agent sends no webhooks")
        return self._outbox

    async def begin(
        self, request: t.SendMessageRequest, call: Call, snapshot: bool
    ) -> tuple[TaskLog, Turn | None, t.Task | None, int]:
        """Returns the log, the turn unless the send is a repeat, and if asked, the task as the turn begins."""
        message = request.message
        answering, context_id = message.task_id, message.context_id
        key = key_of(request.tenant, call, "")
        repeat = call.headers.get("idempotency-key")
        repeat = repeat and digest(key[0], repeat)
        # An id made from the key lets the store's one rule, that a task is created once, find repeats.
        named = answering or call.new_task_id or (repeat and str(uuid.UUID(repeat, version=4)))
        key = key[0], named or new_id()
        webhook = None
        if request.configuration.HasField("task_push_notification_config"):
            config, field = (
                request.configuration.task_push_notification_config,
                "configuration.taskPushNotificationConfig.",
            )
            webhook = await self.outbox().prepare(key, config, call, field)
        while True:
            log = await self._logs.find(key) if named else self._logs.new(key)
            message.context_id, turn = context_id, None
            if not log.version:
                if answering:
                    raise TaskNotFoundError.of(answering)
                turn = self._create(log, request, call, webhook, contested=bool(named))
            elif answering and not _is_repeat(log, message, repeat):
                turn = self._continue(log, request, call, webhook)
                if repeat:
                    log.notes[repeat] = ""
            with suppress(Conflict):
                if snapshot:
                    return log, turn, *await log.snapshot()
                if named:
                    await log.reach(log.version)
                return log, turn, None, 0

    def _create(
        self,
        log: TaskLog,
        request: t.SendMessageRequest,
        call: Call,
        webhook: Webhook | None,
        contested: bool,
    ) -> Turn:
        self._runner.check_room()
        message, event = request.message, t.StreamResponse()
        task = event.task
        task.id = message.task_id = log.key[1]
        task.context_id = message.context_id = message.context_id or new_id()
        task.history.append(message)
        task.status.state = t.TASK_STATE_SUBMITTED
        stamp(task.status)
        data = event.SerializeToString()
        check_size(log, len(data), self._reader.max_task_size)
        log.add(event, data)
        log.webhook = webhook
        turn = Turn(Run(self._reader, log, may_reply=not contested), request, call)
        self._runner.start(turn, self._agent.executor, contested=contested, lazy=self._agent.lazy_task)
        return turn

    def _continue(self, log: TaskLog, request: t.SendMessageRequest, call: Call, webhook: Webhook | None) -> Turn:
        task, message = log.fold.task, request.message
        check_answerable(task, message)
        check_size(log, message.ByteSize(), self._reader.max_task_size)
        self._runner.check_room()
        message.context_id = task.context_id
        log.webhook = webhook and webhook._replace(delivered=log.version)
        log.append(t.StreamResponse(message=message))
        log.append(status_event(task, t.TASK_STATE_WORKING))
        turn = Turn(Run(self._reader, log), request, call)
        self._runner.start(turn, self._agent.executor, contested=True)
        return turn

    async def adopt(self, key: Key, version: int) -> None:
        """Takes on a running task that nothing runs any more: resumes it if the agent can, else fails it."""
        try:
            log = await self._logs.find(key)
        except InternalError:
            return  # It is damaged, and is left as it is.
        if log.version != version or log.fold.state not in RUNNING:
            return
        if resume := self._agent.resumer(log.notes):
            task = log.fold.task
            log.append(status_event(task, t.TASK_STATE_WORKING))
            request = t.SendMessageRequest(message=t.Message(task_id=task.id, context_id=task.context_id))
            self._runner.start(Turn(Run(self._reader, log), request, Call()), resume, contested=True)
        else:
            self._runner.fail(log, "The server that was running the task stopped, or could not store its progress.")


def _is_repeat(log: TaskLog, message: t.Message, idempotency_key: str | None) -> bool:
    return idempotency_key in log.notes or any(
        earlier.message_id == message.message_id and earlier.parts == message.parts for earlier in log.fold.task.history
    )

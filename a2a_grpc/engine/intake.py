"""Decides what a send is (a new task, an answer, or a repeat) and begins its turn."""

from copy import deepcopy
from dataclasses import dataclass

from a2a_grpc import types as t
from a2a_grpc.budget import SMALL
from a2a_grpc.engine.agent import Agent
from a2a_grpc.engine.logs.reading import Reader
from a2a_grpc.engine.logs.records import keep_record, load_record
from a2a_grpc.engine.logs.registry import Logs
from a2a_grpc.engine.logs.task_log import TaskLog
from a2a_grpc.engine.outbox import Outbox
from a2a_grpc.engine.running.resuming import TRIES, write_beginning
from a2a_grpc.engine.running.run import Run, check_size
from a2a_grpc.engine.running.runner import Runner
from a2a_grpc.engine.turn import Turn
from a2a_grpc.errors import (
    PushNotificationNotSupportedError,
    TaskNotFoundError,
)
from a2a_grpc.guard import account_of
from a2a_grpc.service import ANONYMOUS, Call
from a2a_grpc.store.base import NO_NAMES, Entry, Key, Origin, Webhook
from a2a_grpc.task.events import stamp, status_event
from a2a_grpc.task.states import check_answerable
from a2a_grpc.values import as_uuid, digest, new_id
from a2a_grpc.weight import weigh

_WEBHOOK_FIELD = "configuration.taskPushNotificationConfig."
# The tags of `StreamResponse.task` and `Task.history`.
_TASK_TAG = b"\x0a"
_HISTORY_TAG = b"\x2a"


def key_of(tenant: str, call: Call, task_id: str) -> Key:
    caller = call.caller
    owner = digest(tenant, caller.scheme, caller.name) if tenant or caller.name else ""
    return owner, task_id


@dataclass(slots=True)
class Send:
    """A send, with what is worked out about it once, however often a conflict makes it begin again."""

    request: t.SendMessageRequest
    message: t.Message
    """The request's, which protobuf wraps anew each time unless something keeps it."""
    call: Call
    account: str
    key: Key
    is_named: bool
    """Its task's id does not come from us, so the store may have it, or another process be making it."""
    is_answer: bool
    context_id: str
    """As the caller gave it."""
    idempotency_key: str
    weight: int
    configuration: t.SendMessageConfiguration
    """As the caller gave it. A relay changes a large request in place, to spare a copy."""
    webhook: Webhook | None = None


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

    async def prepare(self, request: t.SendMessageRequest, call: Call) -> Send:
        message = request.message
        answered = message.task_id
        owner, _ = key_of(request.tenant, call, "")
        task_id = answered or call.new_task_id
        idempotency_key = call.headers.get("idempotency-key", "")
        if idempotency_key:
            idempotency_key = digest(owner, idempotency_key)
            # An id made from the key lets the store's one rule, that a task is created once, find repeats.
            task_id = task_id or as_uuid(idempotency_key)
        weight = weigh(request.SerializeToString(), t.SendMessageRequest)
        configuration = request.configuration
        send = Send(
            request,
            message,
            call,
            account_of(call),
            (owner, task_id or new_id()),
            bool(task_id),
            bool(answered),
            message.context_id,
            idempotency_key,
            weight,
            configuration if weight < SMALL else deepcopy(configuration),
        )
        if configuration.HasField("task_push_notification_config"):
            config = configuration.task_push_notification_config
            send.webhook = await self.outbox().prepare(send.key, config, call, _WEBHOOK_FIELD)
        return send

    async def begin(self, send: Send) -> tuple[TaskLog, Run | None]:
        """Returns the log, and the turn unless the send is a repeat. If its write loses a conflict, begin again."""
        if send.webhook and send.is_answer:
            await self.outbox().check_room(send.webhook)
        if send.is_answer and send.idempotency_key:
            log, has_key = await self._recall_with_key(send)
            if has_key:
                return log, None
        elif send.is_named:
            log = await self._reader.recall(send.key, send.account)
        else:
            log = self._logs.new(send.key)
        if not log.version:
            if send.is_answer:
                raise TaskNotFoundError.of(send.key[1])
            return log, self._create(log, send)
        message = send.message
        message.context_id = send.context_id
        if send.is_answer and not _is_repeat(log, message):
            return log, self._continue(log, send)
        return log, None

    async def _recall_with_key(self, send: Send) -> tuple[TaskLog, bool]:
        """The log, and whether it has taken an answer with this send's idempotency key."""
        while True:
            log = await self._reader.recall(send.key, send.account)
            log.add_reader(self._reader.budget, send.account)
            try:
                record = await load_record(log, send.idempotency_key)
            finally:
                log.remove_reader()
            if not log.error:
                return log, record is not None

    def _create(self, log: TaskLog, send: Send) -> Run:
        agent = self._agent
        origin = self._origin(send)
        self._runner.check_room(origin.agent, send.account, log.key[0], send.context_id)
        message = send.message
        message.task_id = log.key[1]
        message.context_id = send.context_id or new_id()
        task, data = _first_event(message, send.weight)
        check_size(log, len(data), self._reader.max_task_size)
        if send.webhook:
            log.register(send.webhook)
        log.begin(task, data)
        log.origin = origin
        if agent.resume:
            log.keep(Entry.REQUEST, write_beginning(send.request, send.call, log.fold))
        run = Run(self._reader, log, send.account, origin.agent, may_reply=not send.is_named)
        turn = Turn(run, send.request, send.call)
        self._runner.start(turn, agent.run, contested=send.is_named, lazy=agent.lazy_task, weight=send.weight)
        return run

    def _continue(self, log: TaskLog, send: Send) -> Run:
        task = log.fold.task
        message = send.message
        check_answerable(task, message)
        self._agent.admit_answer(send.call, message, task)
        check_size(log, message.ByteSize(), self._reader.max_task_size)
        origin = self._origin(send)
        self._runner.check_room(origin.agent, send.account, log.key[0], task.context_id)
        message.context_id = task.context_id
        log.register(send.webhook)
        event = t.StreamResponse()
        event.message.CopyFrom(message)
        log.append(event)
        log.append(status_event(log.fold, t.TASK_STATE_WORKING))
        if send.idempotency_key:
            keep_record(log, send.idempotency_key, "")
        log.notes.pop(TRIES, None)
        log.origin = log.origin or origin
        if self._agent.resume:
            log.keep(Entry.REQUEST, write_beginning(send.request, send.call, log.fold))
        else:
            log.drop(Entry.REQUEST)  # An earlier version of the agent may have left one.
        run = Run(self._reader, log, send.account, origin.agent)
        turn = Turn(run, send.request, send.call)
        self._runner.start(turn, self._agent.run, contested=True, weight=send.weight)
        return run

    def _origin(self, send: Send) -> Origin:
        caller = send.call.caller
        tenant = send.request.tenant
        if caller is ANONYMOUS and not tenant:
            return NO_NAMES
        scopes = " ".join(sorted(caller.scopes))
        return Origin(self._agent.name_for(tenant), tenant, caller.name, caller.scheme, scopes)


def _length(size: int) -> bytes:
    """A size as protobuf writes it, seven bits at a time."""
    encoded = bytearray()
    while size >= 0x80:
        encoded.append(size & 0x7F | 0x80)
        size >>= 7
    encoded.append(size)
    return bytes(encoded)


def _open(task: t.Task, message: t.Message) -> None:
    task.id = message.task_id
    task.context_id = message.context_id
    status = task.status
    status.state = t.TASK_STATE_SUBMITTED
    stamp(status)


def _first_event(message: t.Message, weight: int) -> tuple[t.Task, bytes]:
    """A new task with its message, and the same as an event."""
    if weight >= SMALL:
        data = _joined_first_event(message)
        return t.StreamResponse.FromString(data).task, data
    event = t.StreamResponse()
    task = event.task
    _open(task, message)
    task.history.add().CopyFrom(message)
    return task, event.SerializeToString()


def _joined_first_event(message: t.Message) -> bytes:
    """To build the event and then write it would keep one more copy of a large file in memory."""
    task = t.Task()
    _open(task, message)
    body = message.SerializeToString()
    head = task.SerializeToString() + _HISTORY_TAG + _length(len(body))
    return b"".join((_TASK_TAG, _length(len(head) + len(body)), head, body))


def _is_repeat(log: TaskLog, message: t.Message) -> bool:
    id = message.message_id
    return any(earlier.message_id == id and earlier.parts == message.parts for earlier in log.fold.task.history)

"""Copies of tasks for those who read them, made when the budget has room: one task, a page, or a turn's relatives."""

import base64
from contextlib import suppress

from a2a_grpc import types as t
from a2a_grpc.budget import SMALL, Hold, Stage
from a2a_grpc.engine.logs.registry import Logs
from a2a_grpc.engine.logs.task_log import TaskLog
from a2a_grpc.errors import InternalError, InvalidParamsError, TaskNotFoundError
from a2a_grpc.limits import MAX_ID_BYTES, STOCK_GRPC_MESSAGE_SIZE, Limits
from a2a_grpc.store.base import Conflict, Key, Query
from a2a_grpc.task.events import cut_history

Asked = t.SendMessageConfiguration | t.GetTaskRequest | t.ListTasksRequest
_DEFAULT_PAGE_SIZE = 50
_TOKEN_FORMAT = b"\x01t"
# Left for a page's token, counts and framing.
_PAGE_OVERHEAD = 4096
# To ask a task's size first costs a read, so while nothing large is about, so many are loaded unseen at once.
_BLIND_LOADS = 8


def _write_token(updated: int, id: str) -> str:
    return base64.urlsafe_b64encode(_TOKEN_FORMAT + updated.to_bytes(7) + id.encode()).decode().rstrip("=")


def read_token(token: str) -> tuple[int, str]:
    with suppress(ValueError):
        data = base64.urlsafe_b64decode(token[: 2 * MAX_ID_BYTES] + "==")
        updated = int.from_bytes(data[2:9])
        id = data[9:].decode()
        if id and _write_token(updated, id) == token:
            return updated, id
    raise InvalidParamsError.at("pageToken", "is not a token from ListTasks; leave it out to start again")


def copy_task(log: TaskLog, target: t.Task, asked: Asked, artifacts: bool = True) -> None:
    """Fills `target` with as much of the task as was asked for."""
    task = log.fold.task
    if log.size < SMALL:
        target.CopyFrom(task)
        cut_history(target, asked)
        if not artifacts:
            target.ClearField("artifacts")
        return
    # Protobuf does not free what is cut from a message, so the rest of a large task is never copied.
    target.id = task.id
    target.context_id = task.context_id
    target.status.CopyFrom(task.status)
    if task.HasField("metadata"):
        target.metadata.CopyFrom(task.metadata)
    if artifacts:
        for artifact in task.artifacts:
            target.artifacts.add().CopyFrom(artifact)
    skipped = len(task.history) - asked.history_length if asked.HasField("history_length") else 0
    for message in task.history[max(skipped, 0) :]:
        target.history.add().CopyFrom(message)


def _existing(log: TaskLog) -> TaskLog:
    if not log.version:
        raise TaskNotFoundError.of(log.key[1])
    return log


class Reader:
    def __init__(self, logs: Logs, limits: Limits) -> None:
        self.logs = logs
        self.budget = limits.budget
        self.max_task_size = limits.max_task_size
        self.max_message_size = limits.max_message_size
        self._max_page_bytes = limits.max_message_size // 2
        self._blind_loads = 0

    async def _find(self, key: Key, hold: Hold, patient: bool = False) -> TaskLog:
        """A task's log, once `hold` has grown by its size."""
        if self._blind_loads < _BLIND_LOADS and not self.budget.held:
            self._blind_loads += 1
            try:
                log = await self.logs.find(key)
            finally:
                self._blind_loads -= 1
            size = log.size
            if size < SMALL or hold.take(size):
                return log
            del log  # Those who wait keep nothing in memory.
        else:
            size = await self.logs.size(key)
        if size >= SMALL:
            await hold.reserve(size, patient=patient)
        return await self.logs.find(key)

    async def recall(self, key: Key, account: str) -> TaskLog:
        """`Logs.find`, for work that will keep the log in memory. It must become the log's user before it awaits."""
        with self.budget.hold(account, Stage.UPSTREAM) as loading:
            log = await self._find(key, loading)
        size = log.size
        if size < SMALL or log.footprint.users:
            return log
        with self.budget.hold(account, Stage.RECALL) as hold:
            if hold.take(size):
                return log
            del log
            await hold.reserve(size)
            return await self.logs.find(key)

    async def _read(self, key: Key, asked: Asked, hold: Hold, artifacts: bool = True, patient: bool = False) -> t.Task:
        while True:
            log = _existing(await self._find(key, hold, patient))
            task = t.Task()
            copy_task(log, task, asked, artifacts)
            try:
                await log.reach(log.version)
            except Conflict:
                continue
            return task

    async def get(self, key: Key, account: str, asked: Asked, patient: bool = False) -> t.Task:
        with self.budget.hold(account, Stage.REPLY) as hold:
            return await self._read(key, asked, hold, patient=patient)

    async def room_for_reply(self, log: TaskLog, account: str) -> None:
        """Waits until a caller may be sent a task that it has changed. That reply is owed, so it is not refused.

        The waiter is a user of the log, so a caller who does not read its replies holds up its own next turns.
        """
        with self.budget.hold(account, Stage.REPLY) as hold:
            await hold.reserve(log.size, patient=True)

    async def subscribe(self, key: Key, account: str) -> tuple[TaskLog, t.StreamResponse, int]:
        """A task's log, with a stream's first event and its version. The caller adds itself as a reader at once."""
        while True:
            log = _existing(await self.recall(key, account))
            log.add_reader(self.budget, account)
            try:
                with suppress(Conflict), self.budget.hold(account, Stage.REPLY) as hold:
                    if log.size >= SMALL and not log.has_opening:
                        await hold.reserve(log.size)
                    event = log.opening()
                    version = log.version
                    await log.reach(version)
                    return log, event, version
            finally:
                log.remove_reader()

    async def page(self, owner: str, account: str, request: t.ListTasksRequest, grpc: bool) -> t.ListTasksResponse:
        size = request.page_size or _DEFAULT_PAGE_SIZE
        positions, total = await self.logs.store.find(_query(owner, size + 1, request))
        response = t.ListTasksResponse(page_size=size, total_size=total)
        room = self._max_page_bytes
        if grpc:
            room = min(room, STOCK_GRPC_MESSAGE_SIZE - _PAGE_OVERHEAD)
        passed = 0
        with self.budget.hold(account, Stage.REPLY) as hold:
            used = 0
            # One task at a time, so that artifacts which were not asked for are never all in memory.
            for _, id in positions[:size]:
                with suppress(TaskNotFoundError, InternalError):  # One damaged task must not hide the rest.
                    task = await self._read((owner, id), request, hold, request.include_artifacts)
                    if request.status in (t.TASK_STATE_UNSPECIFIED, task.status.state):
                        used += task.ByteSize()
                        if response.tasks and used > room:
                            break
                        response.tasks.add().CopyFrom(task)
                    del task
                passed += 1
                if used >= SMALL or hold.size:
                    hold.resize(used)
        if passed < len(positions):
            response.next_page_token = _write_token(*positions[passed - 1])
        return response


def _query(owner: str, limit: int, request: t.ListTasksRequest) -> Query:
    since = None
    if request.HasField("status_timestamp_after"):
        since = -(-request.status_timestamp_after.ToNanoseconds() // 1000)  # Microseconds, rounded up.
    before = read_token(request.page_token) if request.page_token else None
    return Query(owner, limit, request.context_id, request.status, since, before)

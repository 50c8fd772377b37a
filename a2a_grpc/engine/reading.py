"""Reading many tasks: ListTasks with its page tokens, and an executor's look at related tasks."""

import base64
from contextlib import suppress

from a2a_grpc import types as t
from a2a_grpc.engine.log import Logs
from a2a_grpc.errors import InternalError, InvalidParamsError, TaskNotFoundError
from a2a_grpc.limits import MAX_ID_BYTES, Limits
from a2a_grpc.store.base import Query
from a2a_grpc.task.events import cut_history

_DEFAULT_PAGE_SIZE = 50
_TOKEN_FORMAT = b"\x01t"


def _write_token(updated: int, id: str) -> str:
    return base64.urlsafe_b64encode(_TOKEN_FORMAT + updated.to_bytes(7) + id.encode()).decode().rstrip("=")


def read_token(token: str) -> tuple[int, str]:
    with suppress(ValueError):
        data = base64.urlsafe_b64decode(token[: 2 * MAX_ID_BYTES] + "==")
        position = int.from_bytes(data[2:9]), data[9:].decode()
        if position[1] and _write_token(*position) == token:
            return position
    raise InvalidParamsError.at("pageToken", "is not a token from ListTasks; leave it out to start again")


class Reader:
    def __init__(self, logs: Logs, limits: Limits) -> None:
        self._logs = logs
        self._max_page_bytes = limits.max_message_size // 2
        self.max_task_size = limits.max_task_size

    async def read(self, owner: str, ids: list[str]) -> list[t.Task]:
        tasks = []
        for id in ids:
            with suppress(TaskNotFoundError, InternalError):  # One damaged task must not hide the rest.
                tasks.append((await self._logs.snapshot((owner, id)))[1])
        return tasks

    async def context(self, owner: str, context_id: str, limit: int) -> list[t.Task]:
        positions, _ = await self._logs.store.find(Query(owner, limit, context_id))
        return await self.read(owner, [id for _, id in positions])

    async def page(self, owner: str, request: t.ListTasksRequest) -> t.ListTasksResponse:
        size = request.page_size or _DEFAULT_PAGE_SIZE
        since = request.status_timestamp_after
        query = Query(
            owner,
            size + 1,
            request.context_id,
            request.status,
            -(-since.ToNanoseconds() // 1000) if request.HasField("status_timestamp_after") else None,
            read_token(request.page_token) if request.page_token else None,
        )
        positions, total = await self._logs.store.find(query)
        response = t.ListTasksResponse(page_size=size, total_size=total)
        used = 0
        for index, (_, id) in enumerate(positions):
            # One task at a time, so that artifacts which were not asked for are never all in memory.
            for task in await self.read(owner, [id]) if index < size else ():
                if not request.include_artifacts:
                    task.ClearField("artifacts")
                used += cut_history(task, request).ByteSize()
                if request.status in (0, task.status.state) and (not index or used <= self._max_page_bytes):
                    response.tasks.append(task)
            if index == size or (index and used > self._max_page_bytes):
                response.next_page_token = _write_token(*positions[index - 1])
                break
        return response

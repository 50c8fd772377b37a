"""The other tasks that a turn may read: those that its message refers to, and those of its context."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from a2a_grpc import types as t
from a2a_grpc.engine.logs.reading import Reader
from a2a_grpc.engine.logs.registry import Logs
from a2a_grpc.engine.logs.task_log import TaskLog
from a2a_grpc.errors import InternalError, TaskNotFoundError
from a2a_grpc.store.base import REPLIES, Key, Query


async def others_in_context(logs: Logs, log: TaskLog, limit: int) -> list[Key]:
    """The latest, newest first, with the records of plain replies among them."""
    found: list[tuple[int, Key]] = []
    for owner in (log.key[0], log.key[0] + REPLIES):
        positions, _ = await logs.store.find(Query(owner, limit + 1, log.fold.context_id))
        found += [(updated, (owner, id)) for updated, id in positions]
    others = [key for _, key in sorted(found, reverse=True) if key != log.key]
    return others[:limit]


async def read_together(
    reader: Reader, keys: Iterable[Key], make_room: Callable[[int], Awaitable[None]]
) -> tuple[list[t.Task], bool]:
    """Reads tasks, up to one caller's share of the budget. Also returns whether that was all of them."""
    tasks: list[t.Task] = []
    total = 0
    for key in keys:
        size = await reader.logs.size(key)
        if tasks and total + size > reader.budget.size // 2:
            return tasks, False
        total += size
        await make_room(total)
        with suppress(TaskNotFoundError, InternalError):  # One damaged task must not hide the rest.
            _, task, _ = await reader.logs.snapshot(key)
            tasks.append(task)
    return tasks, True

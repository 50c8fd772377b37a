"""An engine on a real store, with no server, which a test can crash without a process of its own."""

import asyncio
from contextlib import asynccontextmanager

from a2a_grpc.engine.engine import Engine
from a2a_grpc.engine.rules import Rules
from a2a_grpc.errors import UnavailableError
from a2a_grpc.limits import Limits
from a2a_grpc.task.states import FINISHED
from tests.support.calls import Calls, eventually, state, texts
from tests.support.writes import opened


class EngineCalls(Calls):
    def __init__(self, engine, endings):
        super().__init__(engine)
        self.endings = endings

    async def has_texts(self, id, expected):
        return texts(await self.get(id)) == expected

    async def has_status_message(self, id):
        return (await self.get(id)).status.HasField("message")

    async def first_task(self):
        return next(iter((await self.list()).tasks), None)


@asynccontextmanager
async def engine_on(served, url, *, waiting_timeout=None, **limits):
    endings = []
    async with opened(url) as store:
        engine = Engine(served, store, Limits(**limits), on_ending=endings.append)
        engine.set_rules(Rules(waiting_timeout=waiting_timeout), {})
        try:
            yield EngineCalls(engine, endings)
        finally:
            await engine.close()


def crash(calls):
    """Nothing that the engine does from here on reaches its store."""

    def refuse(write):
        refusal = asyncio.get_running_loop().create_future()
        refusal.set_exception(UnavailableError("crashed"))
        return refusal

    calls.service.store.append = refuse


async def finished(calls, id, **fields):
    async def read():
        task = await calls.get(id, **fields)
        return task if state(task) in FINISHED else None

    return await eventually(read)


def failure_of(task):
    """The server's reason for failing a task, which its status message must have too."""
    reason = dict(task.metadata).get("a2a-grpc/failure")
    assert dict(task.status.message.metadata).get("a2a-grpc/failure") == reason
    return reason

"""Enters and leaves an agent's lifespan."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from a2a_grpc.engine.agent import Agent, Lifespan
from a2a_grpc.errors import SetupError

logger = logging.getLogger("a2a_grpc")


@asynccontextmanager
async def resources_of(agent: Agent) -> AsyncIterator[Any]:
    """Yields what the agent's lifespan yields, or None if it has none.

    The lifespan has an asyncio task to itself. Task groups must be left in the task that entered them, and a mounted
    app may be opened by one request and closed by something else.
    """
    if agent.lifespan is None:
        yield None
        return
    entered: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
    done = asyncio.Event()
    holding = asyncio.create_task(_hold(agent.lifespan, entered, done))
    try:
        yield await entered
    finally:
        done.set()
        if entered.cancelled():
            holding.cancel()
        await asyncio.wait([holding])


async def _hold(lifespan: Lifespan, entered: asyncio.Future[Any], done: asyncio.Event) -> None:
    try:
        async with _manager(lifespan) as resources:
            if not entered.done():
                entered.set_result(resources)
            await done.wait()
    except (Exception, SystemExit) as error:
        logger.error("the agent's lifespan failed", exc_info=error)
        if not entered.done():
            refusal = SetupError(f"the agent's lifespan failed: {type(error).__name__}: {error}")
            refusal.__cause__ = error
            entered.set_exception(refusal)
    finally:
        if not entered.done():
            entered.set_exception(SetupError("the agent's lifespan was canceled before it yielded"))


def _manager(lifespan: Lifespan) -> AbstractAsyncContextManager[Any]:
    if inspect.isasyncgenfunction(lifespan):
        return asynccontextmanager(lifespan)()
    manager = lifespan()
    if not isinstance(manager, AbstractAsyncContextManager):
        if inspect.iscoroutine(manager):
            manager.close()
        raise TypeError(f"it must return an async context manager, not a {type(manager).__name__}")
    return manager

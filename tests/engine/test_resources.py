"""An agent's lifespan surrounds all its turns, however it is served."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from a2a_grpc import agent
from a2a_grpc.errors import SetupError
from a2a_grpc.testing import LocalAgent, artifact_text
from a2a_grpc_bridge import asgi_app
from tests.support.calls import client, eventually, running, texts
from tests.support.engines import finished


def pooled(steps, **options):
    @asynccontextmanager
    async def pool():
        task = asyncio.current_task()
        await asyncio.sleep(0.01)
        steps.append("open")
        yield "pool"
        assert asyncio.current_task() is task
        steps.append("close")

    @agent(lifespan=pool, **options)
    async def user(turn):
        steps.append("turn")
        if turn.text == "slow" and not turn.resumed:
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.01)
                steps.append("cleaned up")
        return turn.resources

    return user


async def test_a_server_is_not_ready_before_it_and_resumes_no_turn_before_it(new_store):
    steps = []
    served = pooled(steps, resume=True)
    url = new_store("sqlite")
    async with running(served, store=url) as server, client(server) as calls:
        assert steps == ["open"]
        task = await calls.start("slow")
    async with running(served, store=url) as server, client(server) as calls:
        assert texts(await finished(calls, task.id)) == ["pool"]
    assert steps == ["open", "turn", "cleaned up", "close", "open", "turn", "close"]


async def test_a_local_agent_has_it():
    steps = []
    async with LocalAgent(pooled(steps)) as local:
        assert artifact_text(await local.send("hi")) == "pool"
        await local.send("slow", wait=False)
        await eventually(lambda: len(steps) == 3)
    assert steps == ["open", "turn", "turn", "cleaned up", "close"]


async def test_a_mounted_app_may_be_opened_and_closed_by_different_tasks():
    steps = []
    app = asgi_app(pooled(steps), store="memory")
    await asyncio.create_task(app.__aenter__())
    await app.__aexit__()
    assert steps == ["open", "close"]


async def refusing():
    raise ConnectionError("no database")
    yield


async def not_a_manager():
    return "pool"


@pytest.mark.parametrize(
    ("lifespan", "cause"),
    [
        (refusing, "ConnectionError: no database"),
        (not_a_manager, "must return an async context manager"),
        (lambda app: None, "missing 1 required positional argument"),
    ],
)
async def test_one_that_fails_is_a_start_up_error_that_names_the_cause(lifespan, cause):
    @agent(lifespan=lifespan)
    async def user(turn):
        pass

    for opening in (running(user), LocalAgent(user), asgi_app(user, store="memory")):
        with pytest.raises(SetupError, match=f"lifespan failed: .*{cause}"):
            await opening.__aenter__()


async def test_one_that_fails_on_the_way_out_is_logged(caplog):
    async def leaky():
        yield
        raise OSError("still in use")

    @agent(lifespan=leaky)
    async def user(turn):
        pass

    async with LocalAgent(user):
        pass
    assert "still in use" in caplog.text

"""`LocalAgent`, as a user's own tests would use it."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from pydantic import BaseModel

from a2a_grpc import Caller, Turn, agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.testing import LocalAgent, artifact_data, artifact_text
from tests.agents.sdk_demo import Demo
from tests.support.calls import collect, eventually, state


@agent(extensions=[t.AgentExtension(uri="urn:loud")])
async def mirror(turn):
    return {
        "caller": turn.caller.name,
        "metadata": turn.metadata,
        "headers": dict(turn.call.headers),
        "extensions": turn.extensions,
    }


async def broken(turn):
    if turn.text == "refuse":
        raise e.InvalidParamsError("not like that")
    await asyncio.sleep(0)
    if turn.text == "break":
        raise KeyError("city")


async def test_a_calls_caller_metadata_and_headers_lie_over_the_agents():
    async with LocalAgent(mirror, caller="ann", metadata={"a": 1, "b": 1}, headers={"X-A": "1", "X-B": "1"}) as local:
        headers = {"x-b": "2", "A2A-Extensions": "urn:loud"}
        own = await local.send("hi", caller=Caller("bob"), metadata={"b": 2}, headers=headers)
        usual = await local.send("hi")
        streamed, *_ = await collect(local.stream("hi", caller="cy", metadata={"c": 3}))
        (seen,) = artifact_data(await local.get(streamed.task, caller="cy"))
    assert artifact_data(own) == [
        {
            "caller": "bob",
            "metadata": {"a": 1, "b": 2},
            "headers": {"x-a": "1", "x-b": "2", "a2a-extensions": "urn:loud"},
            "extensions": ["urn:loud"],
        }
    ]
    assert artifact_data(usual) == [
        {"caller": "ann", "metadata": {"a": 1, "b": 1}, "headers": {"x-a": "1", "x-b": "1"}, "extensions": []}
    ]
    assert (seen["caller"], seen["metadata"]) == ("cy", {"a": 1, "b": 1, "c": 3})


async def test_one_caller_cannot_reach_anothers_task():
    async with LocalAgent(mirror, caller="ann") as local:
        task = await local.send("hi")
        for method in (local.get, local.cancel):
            with pytest.raises(e.TaskNotFoundError):
                await method(task, caller="bob")


async def test_an_exception_only_fails_the_task_unless_it_is_asked_for():
    async with LocalAgent(broken) as local:
        assert state(await local.send("break")) == t.TASK_STATE_FAILED


async def test_an_exception_is_raised_once_by_the_call_that_shows_its_task():
    async with LocalAgent(broken, raise_errors=True) as local:
        failed, fine = await asyncio.gather(local.send("break"), local.send("fine"), return_exceptions=True)
        assert (repr(failed), state(fine)) == ("KeyError('city')", t.TASK_STATE_COMPLETED)
        with pytest.raises(KeyError) as raised:
            await collect(local.stream("break"))
        assert raised.traceback[-1].name == "broken"
        task = await local.send("break", wait=False)

        async def stopped():
            return state(await local.get(task)) == t.TASK_STATE_FAILED

        with pytest.raises(KeyError):
            await eventually(stopped)
        assert await stopped()
        with pytest.raises(e.InvalidParamsError):
            await local.send("refuse")
        with pytest.raises(e.InvalidParamsError):
            await collect(local.stream("refuse"))


async def test_an_exception_that_no_call_has_shown_is_raised_on_leaving(caplog):
    with pytest.raises(KeyError):
        async with LocalAgent(broken, raise_errors=True) as local:
            await local.send("break", wait=False)
            await eventually(lambda: "the executor failed" in caplog.text)


async def test_the_lifespan_is_entered_first_and_left_after_the_last_turn():
    steps = []

    @asynccontextmanager
    async def pool():
        steps.append("opened")
        yield "the pool"
        steps.append("closed")

    @agent(lifespan=pool)
    async def user(turn):
        steps.append(turn.resources)
        try:
            await asyncio.Event().wait()
        finally:
            steps.append("turn ended")

    async with LocalAgent(user) as local:
        assert steps == ["opened"]
        await local.send("hi", wait=False)
    assert steps == ["opened", "the pool", "turn ended", "closed"]


async def spelling(turn):
    for letter in turn.text:
        yield letter


def blocking(turn):
    return turn.text


@pytest.mark.parametrize("thing", [Demo, spelling, blocking])
async def test_it_takes_an_sdk_executor_and_plain_functions(thing):
    async with LocalAgent(thing) as local:
        assert artifact_text(await local.send("hello")) == "hello"


async def test_it_calls_a_typed_skill_by_its_id():
    class Pair(BaseModel):
        a: int
        b: int

    @agent()
    async def calculator(turn): ...

    @calculator.skill()
    async def add(turn: Turn, pair: Pair) -> int:
        return pair.a + pair.b

    @calculator.skill()
    async def multiply(turn: Turn, pair: Pair) -> int:
        return pair.a * pair.b

    async with LocalAgent(calculator) as local:
        assert artifact_data(await local.send(Pair(a=2, b=3), skill="add")) == [5]
        first, *_ = await collect(local.stream({"a": 2, "b": 3}, skill="multiply"))
        assert artifact_data(await local.get(first.task)) == [6]
        with pytest.raises(e.InvalidParamsError, match="it has add, multiply"):
            await local.send({}, skill="divide")


async def test_a_plain_reply_is_read_as_a_tasks_artifacts_are():
    async def brief(turn):
        await turn.reply("yes", {"sure": True})

    async with LocalAgent(brief) as local:
        reply = await local.send("Well?")
    assert (artifact_text(reply), artifact_data(reply)) == ("yes", [{"sure": True}])

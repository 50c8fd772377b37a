"""Whatever mix of habits an agent has, the caller gets a correct task with the whole answer, from one run."""

from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_grpc import errors as e
from a2a_grpc import types as t
from tests.support.bridged import answer, text_of
from tests.support.calls import client, running, state
from tests.support.following import FOLLOWERS, as_event, check_stream, following
from tests.support.habitual import ANSWER, PLACES, Habits, Habitual, habits
from tests.support.scripted import scripted


@asynccontextmanager
async def with_habits(chosen):
    habitual = Habitual(chosen)
    async with scripted(chosen.generation) as agent:
        agent.card = habitual.card()
        agent.answer_with = habitual.handle
        agent.gate = lambda r: web.Response(status=404) if r.method == "GET" and "well-known" not in r.path else None
        habitual.url = agent.url
        yield habitual


def check_answer(events):
    check_stream(events)
    if events[0].HasField("message"):
        assert text_of(events[0].message.parts) == ANSWER
    else:
        assert (state(events[-1]), answer(*events)) == (t.TASK_STATE_COMPLETED, ANSWER)


def hides_answer(chosen):
    """Its stream never says the answer, and there is no way to read it."""
    return chosen.answer_in == "history" and chosen.lacks == "get"


@pytest.mark.parametrize("follower", FOLLOWERS)
@settings(max_examples=40)
@given(
    chosen=habits.filter(lambda chosen: not hides_answer(chosen)),
    way=st.sampled_from(["send", "stream"]),
    asks=st.booleans(),
)
@pytest.mark.slow
async def test_any_mix_of_habits_gives_the_whole_answer(follower, chosen, way, asks):
    async with with_habits(chosen) as agent, following(agent.url, follower) as remote:
        call = getattr(remote, way)
        task = None
        if asks:
            events = await call("ask")
            check_stream(events)
            assert state(events[-1]) == t.TASK_STATE_INPUT_REQUIRED
            assert answer(*events) == "which?"
            task = events[0].task
        check_answer(await call("go", task))
    assert agent.runs == (["ask", "go"] if asks else ["go"])


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("generation", ["1.0", "0.3"])
@pytest.mark.parametrize("follower", FOLLOWERS)
@pytest.mark.slow
async def test_the_answer_is_found_wherever_it_was_put(follower, generation, place):
    chosen = Habits(generation=generation, typed_errors=True, answer_in=place)
    async with with_habits(chosen) as agent, following(agent.url, follower) as remote:
        check_answer(await remote.stream("go"))
        check_answer(await remote.send("go"))


@pytest.mark.parametrize("store", ["tidy", "split", "joined"])
@pytest.mark.parametrize("place", ["chunks", "progress", "history"])
async def test_a_later_read_has_the_answer_too(place, store):
    chosen = Habits(answer_in=place, store=store)
    async with with_habits(chosen) as agent, running(agent.url) as bridge, client(bridge) as calls:
        task = await calls.get((await calls.send("go")).id)
    check_answer([as_event(task)])
    assert len(task.artifacts) == (place == "chunks")


async def test_the_error_names_the_method_that_is_really_missing():
    async with with_habits(Habits(lacks="get")) as agent, running(agent.url) as bridge, client(bridge) as calls:
        task = await calls.send("go")
        with pytest.raises(e.UnsupportedOperationError, match="tasks/get"):
            await anext(calls.subscribe(task.id))

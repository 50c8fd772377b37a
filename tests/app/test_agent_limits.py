"""An agent's own limits, with and without a store."""

import asyncio
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest

from a2a_grpc import errors as e
from a2a_grpc import types as t
from tests.support.calls import client, collect, eventually, running, state, texts
from tests.support.teams import Files, holder, key_of

either_store = pytest.mark.parametrize("store", [None, "memory"], ids=["storeless", "store"])
either_generation = pytest.mark.parametrize("dialect", ["1.0", "0.3"])
RELEASED = "released by held"


@asynccontextmanager
async def bridged(own, dialect="1.0", **options):
    """`own` has those limits. `one` and `two` have none of their own."""
    async with holder() as held:
        table = {"upstream": held.url, "dialect": dialect}
        agents = {"own": table | own, "one": table, "two": table}
        async with running(None, agents=agents, **options) as bridge, client(bridge) as calls:
            yield held, bridge, calls


async def served(calls, tenant):
    with suppress(e.ResourceExhaustedError):
        return await calls.send("hello", tenant=tenant)


@either_store
async def test_a_callers_streams_count_for_the_agent_however_it_is_named(store):
    async with bridged({"max_streams": 3}, store=store, max_streams=1) as (held, bridge, calls):
        below = SimpleNamespace(url=f"{bridge.url}/own/", grpc=bridge.grpc)
        async with client(below, "0.3") as by_path, client(bridge, "grpc-0.3") as by_header:
            ways = [(calls, "own"), (by_path, ""), (by_header, "own"), (calls, "one")]
            streams = [way.stream("hold a", tenant=tenant) for way, tenant in ways]
            for stream in streams:
                await anext(stream)
            for (way, tenant), limit in zip([*ways, (calls, "two")], [3, 3, 3, 1, 1], strict=True):
                with pytest.raises(e.ResourceExhaustedError, match=f"max_streams is {limit}"):
                    await collect(way.stream("hello", tenant=tenant))
            held.release("a")
            for stream in streams:
                assert RELEASED in texts(*await collect(stream))


@either_store
@pytest.mark.parametrize(("flooded", "spared"), [("own", "one"), ("one", "own")])
async def test_a_flood_of_calls_to_one_agent_leaves_the_others_rate_alone(store, flooded, spared):
    async with bridged({"max_rate": 2}, store=store, max_rate=3) as (_, _, calls):

        async def is_refused():
            ends = await asyncio.gather(*(calls.get("x", tenant=flooded) for _ in range(9)), return_exceptions=True)
            return next((end for end in ends if isinstance(end, e.ResourceExhaustedError)), None)

        assert f"max_rate is {2 if flooded == 'own' else 3}" in str(await eventually(is_refused))
        assert texts(await calls.send("hello", tenant=spared)) == ["hello"]


@either_store
@either_generation
@pytest.mark.parametrize("way", ["blocking", "immediate", "streaming", "abandoned"])
async def test_an_agents_turns_have_their_own_places_however_they_are_begun(store, dialect, way):
    own = {"max_turns": 1, "max_queued_turns": 0}
    async with bridged(own, dialect, store=store, max_turns=1, max_queued_turns=0) as (held, _, calls):
        stream = calls.stream("hold a", tenant="own")
        begin = {
            "blocking": lambda: calls.send("hold a", tenant="own"),
            "immediate": lambda: calls.start("hold a", tenant="own"),
            "streaming": lambda: collect(stream),
            "abandoned": lambda: anext(stream),
        }
        first = asyncio.ensure_future(begin[way]())
        await held.holds("a")
        if way in ("immediate", "abandoned"):
            await first
            await stream.aclose()
        await calls.start("hold b", tenant="one")
        await held.holds("a", "b")
        with pytest.raises(e.ResourceExhaustedError, match="max_turns"):
            await calls.send("hello", tenant="own")
        held.release("a")
        await first
        await eventually(lambda: served(calls, "own"))
        held.release("b")


@either_store
async def test_a_caller_who_has_seen_a_turn_end_can_begin_the_next_at_once(store):
    async with bridged({"max_turns": 1, "max_queued_turns": 0}, store=store) as (_held, _, calls):
        for _ in range(5):
            asked = await calls.send("ask", tenant="own")
            assert texts(*await collect(calls.stream("Oslo", task=asked, tenant="own"))) == ["Oslo"]
        if store is None:
            task = await calls.start("hold a", tenant="own")
            await calls.cancel(task.id, tenant="own")
            assert texts(await calls.send("hello", tenant="own")) == ["hello"]


@either_store
async def test_a_turn_past_the_limit_waits_in_the_agents_own_queue(store):
    async with bridged({"max_turns": 1, "max_queued_turns": 1}, store=store) as (held, _, calls):
        await calls.start("hold a", tenant="own")
        await held.holds("a")
        sends = [asyncio.create_task(calls.send("hold b", tenant="own")) for _ in range(2)]
        (refused,), (queued,) = await asyncio.wait(sends, return_when="FIRST_COMPLETED")
        assert "max_queued_turns is 1" in str(refused.exception())
        assert await served(calls, "one")
        assert held.holding == {"a"}
        held.release("a", "b")
        assert RELEASED in texts(await queued)


@either_generation
async def test_without_a_store_a_refused_message_to_a_running_task_does_not_free_its_place(dialect):
    async with bridged({"max_turns": 1}, dialect) as (held, _, calls):
        task = await calls.start("hold a", tenant="own")
        await held.holds("a")
        for hurry in (calls.send, lambda *parts, **options: collect(calls.stream(*parts, **options))):
            with pytest.raises(e.UnsupportedOperationError):
                await hurry("hurry", task=task, tenant="own")
            with pytest.raises(e.ResourceExhaustedError, match="max_turns"):
                await calls.send("hello", tenant="own")
        held.release("a")
        await eventually(lambda: served(calls, "own"))


async def test_without_a_store_a_queued_send_that_is_abandoned_gives_up_its_place():
    async with bridged({"max_turns": 1, "max_queued_turns": 1}) as (held, _, calls):
        await calls.start("hold a", tenant="own")
        sends = [asyncio.create_task(calls.send("hold b", tenant="own")) for _ in range(2)]
        (refused,), (queued,) = await asyncio.wait(sends, return_when="FIRST_COMPLETED")
        assert isinstance(refused.exception(), e.ResourceExhaustedError)
        queued.cancel()
        held.release("a", "b")
        await eventually(lambda: served(calls, "own"))


async def test_one_callers_turns_on_an_agent_leave_room_for_another_callers(tmp_path):
    keys = Files(tmp_path).write_keys("alice", "bob")
    own = {"max_turns_per_caller": 1, "max_queued_turns": 0}
    async with bridged(own, store="memory", api_keys=keys) as (held, bridge, _):
        async with client(bridge, headers=key_of("alice")) as alice, client(bridge, headers=key_of("bob")) as bob:
            await alice.start("hold a", tenant="own")
            with pytest.raises(e.ResourceExhaustedError, match="max_turns_per_caller is 1"):
                await alice.send("hello", tenant="own")
            assert await served(alice, "one")
            assert await served(bob, "own")
        held.release("a")


@either_store
async def test_an_agents_turn_timeout_is_its_own(store):
    async with bridged({"turn_timeout": 0.3}, store=store) as (held, _, calls):
        patient = asyncio.create_task(calls.send("hold a", tenant="one"))
        await held.holds("a")
        if store:
            overdue = await calls.send("hold b", tenant="own")
            assert state(overdue) == t.TASK_STATE_FAILED
            assert "turn_timeout" in overdue.status.message.parts[0].text
        else:
            with pytest.raises(e.DeadlineExceededError, match=r"turn_timeout is 0\.3"):
                await calls.send("hold b", tenant="own")
        held.release("a", "b")
        assert RELEASED in texts(await patient)


@pytest.mark.slow
@pytest.mark.parametrize(("own", "top", "gone", "kept"), [(0.1, None, "own", "one"), ("1d", 0.1, "one", "own")])
async def test_an_agents_retention_is_its_own(own, top, gone, kept):
    async with bridged({"retention": own}, store="memory", retention=top) as (_, _, calls):
        tasks = {name: await calls.send("hello", tenant=name) for name in (kept, gone)}

        async def is_gone():
            return not (await calls.list(tenant=gone)).tasks

        await eventually(is_gone)
        assert await calls.get(tasks[kept].id, tenant=kept) == tasks[kept]


async def test_retention_without_a_store_is_said_to_do_nothing(caplog):
    async with bridged({"retention": 5}):
        assert "agents.own.retention has no effect" in caplog.text

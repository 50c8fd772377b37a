"""What a bridge reads, keeps and remembers for its callers stays inside its limits, and is given back."""

import asyncio
import gc
import json
from collections import Counter
from contextlib import asynccontextmanager, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_grpc import budget
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.limits import MIB, Limits
from a2a_grpc.service import Call
from a2a_grpc_bridge import codec, connect
from a2a_grpc_bridge.proxy.aliases import Aliased
from a2a_grpc_bridge.remote.commons import commons_of
from a2a_grpc_bridge.remote.discovery import Target
from a2a_grpc_bridge.remote.http import bodies
from a2a_grpc_bridge.remote.remembered import Remembered, Shelf
from a2a_grpc_bridge.remote.upstream import Upstream
from tests.support.calls import Calls, client, collect, eventually, request, running, state
from tests.support.pressure import heavy
from tests.support.scripted import old_task, scripted

pytestmark = pytest.mark.slow
DONE = t.TASK_STATE_COMPLETED
FILE = t.Part(raw=bytes(range(256)) * 4097, filename="all.bin")
DIALECTS = ("1.0", "0.3", "grpc")


class From(Calls):
    def __init__(self, service, peer):
        super().__init__(service)
        self._peer = peer

    def call(self, **fields):
        return super().call(peer=self._peer, **fields)


def address(agent, dialect):
    return f"grpc://{agent.grpc}" if dialect == "grpc" else agent.url


@asynccontextmanager
async def reached(url, limits, dialect=None):
    upstream = Upstream(Target(url=url, dialect=dialect), limits)
    try:
        yield upstream
    finally:
        await upstream.close()


@asynccontextmanager
async def heavy_upstream(dialect, **options):
    limits = Limits(**options)
    async with running(heavy) as agent, reached(address(agent, dialect), limits, dialect) as upstream:
        yield upstream, limits.budget


@pytest.mark.parametrize("store", [None, "memory"])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_tasks_far_larger_than_the_budget_get_through_side_by_side(dialect, store):
    async with (
        running(heavy) as agent,
        running(address(agent, dialect), dialect=dialect, store=store, max_buffered_bytes=4 * MIB) as bridge,
        client(bridge) as calls,
    ):
        streams = await asyncio.gather(*(collect(calls.stream("make:400000 sleep:0.01 " * 6)) for _ in range(2)))
        for events in streams:
            task = await calls.get(events[0].task.id)
            assert state(events[-1]) == DONE
            assert [len(artifact.parts[0].raw) for artifact in task.artifacts] == [400_000] * 6


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_idle_subscribers_are_counted_and_hold_up_only_their_own_caller(dialect, monkeypatch):
    monkeypatch.setattr(budget, "WAIT_SECONDS", 0.05)
    async with heavy_upstream(dialect, max_buffered_bytes=8 * MIB) as (upstream, room):
        noisy = From(upstream, "noisy")
        task = await noisy.send(f"make:{MIB} ask")
        streams = [noisy.subscribe(task.id) for _ in range(8)]
        with pytest.raises(e.ResourceExhaustedError, match="max_buffered_bytes"):
            for stream in streams:
                await anext(stream)
                assert room.held >= MIB
                if stream is streams[-1] or room.held > 5 * MIB:
                    await anext(stream)
        assert (await From(upstream, "quiet").send("echo", FILE)).artifacts[0].parts[0].raw == FILE.raw
        for stream in streams:
            await stream.aclose()
        await eventually(lambda: room.held == 0)


@pytest.mark.parametrize("streaming", [False, True])
async def test_an_agents_reply_is_not_read_while_its_caller_has_no_room(streaming):
    limits = Limits(max_buffered_bytes=4 * MIB)
    async with running(heavy) as agent, reached(agent.url, limits, "1.0") as upstream:
        calls = From(upstream, "noisy")
        with limits.budget.hold("noisy", budget.Stage.REPLY) as unread:
            unread.add(3 * MIB)
            sending = asyncio.create_task(
                collect(calls.stream(f"make:{MIB}")) if streaming else calls.send(f"make:{MIB}")
            )
            await From(upstream, "quiet").send(f"sleep:0.2 make:{MIB // 8}")
            assert state(await calls.send("make:10")) == DONE
            assert not sending.done()
        reply = await sending
        assert state(reply[-1] if streaming else reply) == DONE
        await eventually(lambda: limits.budget.held == 0)


async def test_a_flight_counts_its_events_and_its_request_after_its_caller_has_left():
    async with heavy_upstream("0.3") as (upstream, room):
        calls = Calls(upstream)
        task = await calls.start(f"make:{4 * MIB} sleep:100", FILE)
        await eventually(lambda: room.held > 6 * MIB)
        await calls.cancel(task.id)
        await eventually(lambda: room.held == 0)


async def test_what_an_agent_says_in_place_of_an_answer_is_counted():
    limits = Limits()
    go = asyncio.Event()

    async def chatter(params):
        yield {"task": {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}}}
        for number in range(50):
            message = {"messageId": str(number), "role": "ROLE_AGENT", "parts": [{"text": "x" * 20_000}]}
            yield {"statusUpdate": {"taskId": "t", "status": {"state": "TASK_STATE_WORKING", "message": message}}}
        await go.wait()
        yield {"statusUpdate": {"taskId": "t", "status": {"state": "TASK_STATE_COMPLETED"}}}

    async with scripted("1.0") as agent, reached(agent.url, limits) as upstream:
        agent.methods["SendStreamingMessage"] = chatter
        reading = asyncio.create_task(collect(Calls(upstream).stream("hi")))
        await eventually(lambda: limits.budget.held > 900_000)
        go.set()
        assert state((await reading)[-1]) == DONE
        assert limits.budget.held == 0


@pytest.mark.parametrize("store", [None, "memory"])
@pytest.mark.parametrize("dialect", ["1.0", "0.3"])
async def test_a_callers_turns_are_limited_across_agents_whatever_credentials_it_makes_up(dialect, store):
    options = {"store": store, "max_turns_per_caller": 2, "max_queued_turns": 0}
    async with running(heavy) as agent:
        agents = {name: {"upstream": agent.url, "dialect": dialect} for name in "abc"}
        async with running(None, agents=agents, **options) as bridge, client(bridge) as calls:
            a, b, c = (Calls(calls.service, {"authorization": name}) for name in "abc")
            streams = [a.stream("sleep:100", tenant="a"), b.stream("sleep:100", tenant="b")]
            first, _ = [(await anext(stream)).task for stream in streams]
            with pytest.raises(e.ResourceExhaustedError, match=r"max_turns_per_caller|max_queued_turns") as refusal:
                await c.send("make:1", tenant="c")
            assert e.retry_after(refusal.value)
            await a.cancel(first.id, tenant="a")
            await collect(streams[0])

            async def is_served():
                with suppress(e.ResourceExhaustedError):
                    return await c.send("make:1", tenant="c")

            await eventually(is_served)
            await streams[1].aclose()


async def test_by_default_one_of_several_callers_leaves_room_for_the_flights_of_others():
    async with heavy_upstream("0.3", max_turns=4) as (upstream, _):
        noisy = From(upstream, "noisy")
        quiet = From(upstream, "quiet")
        await quiet.send("make:1")
        for _ in range(3):
            await noisy.start("sleep:100")
        with pytest.raises(e.ResourceExhaustedError, match="max_turns_per_caller is 3"):
            await noisy.start("sleep:100")
        assert state(await quiet.send("make:1")) == DONE


async def test_large_replies_kept_under_names_push_out_only_their_own_callers():
    limits = Limits(max_buffered_bytes=8 * MIB)

    async def reply(params):
        yield {"kind": "message", "messageId": "m", "role": "agent", "parts": params["message"]["parts"]}

    async with scripted("0.3") as agent, reached(agent.url, limits) as upstream:
        agent.methods["message/stream"] = reply
        named = Aliased(upstream)
        await named.send_message(request("small"), Call(peer="quiet", new_task_id="kept"))
        for number in range(10):
            await named.send_message(request("x" * 200_000), Call(peer="noisy", new_task_id=str(number)))
        assert commons_of(limits).shelf.held <= MIB
        assert [state(await Calls(named).get(name)) for name in ("kept", "9")] == [DONE, DONE]
        with pytest.raises(e.TaskNotFoundError):
            await Calls(named).get("0")


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 20), st.integers(0, 3000), st.sampled_from("ab"))))
def test_any_number_of_maps_stay_within_their_one_shelf_and_keep_the_latest(puts):
    shelf = Shelf(10_000)
    maps = [Remembered(shelf, 5) for _ in range(3)]
    for step, (which, key, size, owner) in enumerate(puts):
        maps[which].put(key, (step, size), size, owner)
        assert maps[which].get(key) == (step, size)
        kept = [each.get(key) for each in maps for key in range(21)]
        assert sum(entry[1] for entry in kept if entry) <= shelf.held <= shelf.size
    for each in maps:
        for key in range(21):
            each.forget(key)
    assert (shelf.held, len(shelf.shares)) == (0, 0)


@settings(max_examples=8, deadline=None)
@given(st.lists(st.sampled_from([0, 5, MIB - 1, MIB, MIB + 1, MIB + 2]), min_size=1, max_size=3))
def test_a_body_that_is_written_in_pieces_is_the_same_json(sizes):
    files = [t.Part(raw=FILE.raw[index : index + size], filename=str(index)) for index, size in enumerate(sizes)]
    asked = request("look", FILE, *files, history_length=0)
    asked.metadata["key"] = [1, None]
    lightened = bodies.Lightened(asked)
    body = lightened.restore(codec.dumps(codec.encode(lightened.request)))

    async def read():
        return b"".join([piece async for piece in body])

    for _ in range(2):
        data = asyncio.run(read())
        assert len(data) == body.length
        assert json.loads(data) == codec.encode(asked)


@pytest.mark.parametrize("dialect", ["1.0", "0.3", "0.2", "0.1", "http+json", "http+json-0.3"])
async def test_a_large_file_reaches_the_agent_whole_in_every_dialect(dialect):
    async with heavy_upstream(dialect) as (upstream, room):
        assert (await Calls(upstream).send("echo", FILE)).artifacts[0].parts[0].raw == FILE.raw
        await eventually(lambda: room.held == 0)


async def test_the_python_client_is_not_held_up_by_streams_that_it_has_yet_to_read():
    async with running(heavy) as agent, connect(agent.url) as remote:
        streams = [remote.stream(f"make:{MIB} make:{MIB}") for _ in range(8)]
        for stream in streams:
            await anext(stream)
        for stream in reversed(streams):
            assert state((await collect(stream))[-1].event) == DONE


@pytest.mark.parametrize("store", [None, "memory"])
@pytest.mark.parametrize("dialect", ["grpc", "1.0"])
async def test_refused_failed_and_abandoned_calls_need_no_garbage_collector_to_free_their_requests(dialect, store):
    async def behave(params):
        text = params["message"]["parts"][0]["text"]
        if text == "refuse":
            raise ConnectionResetError
        yield old_task("working")
        if text == "fail":
            yield {"kind": "artifact-update", "taskId": "t1", "artifact": 5}
        else:
            await asyncio.sleep(0.3)
            yield old_task("completed", "late")

    async def misbehave(calls):
        for text in ("refuse", "fail", "abandon"):
            for call in (calls.send(text), collect(calls.stream(text)), calls.send(text, task=t.Task(id="none"))):
                with suppress(e.A2AError, TimeoutError):
                    await asyncio.wait_for(call, 0.1 if text == "abandon" else 30)

    def kept():
        frames = [item for item in gc.get_objects() if type(item).__name__ == "frame"]
        names = Counter(type(item).__name__ for item in gc.get_objects())
        holders = [
            frame.f_code.co_qualname for frame in frames if "a2a_grpc_bridge/remote/repairs" in frame.f_code.co_filename
        ]
        return holders + [name for name in ("Sending", "Flight", "Follower", "Inbox", "Turn") if names[name]]

    async with scripted("0.3") as agent, running(agent.url, store=store) as bridge, client(bridge, dialect) as calls:
        agent.methods["message/stream"] = behave
        gc.collect()
        before = Counter(kept())
        gc.disable()
        try:
            await misbehave(calls)
            with suppress(TimeoutError):
                await eventually(lambda: not Counter(kept()) - before, 5)
            assert not Counter(kept()) - before
        finally:
            gc.enable()

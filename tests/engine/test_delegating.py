import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager

import pytest

from a2a_grpc import agent
from a2a_grpc import types as t
from a2a_grpc.engine.turn import run_of
from a2a_grpc_bridge import connect
from tests.support.calls import eventually, running
from tests.support.processes import ROOT, Served

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


class Child:
    """Writes two chunks, and two more once its gate opens."""

    def __init__(self):
        self.turns = []
        self.gates = defaultdict(asyncio.Event)

    async def __call__(self, turn):
        self.turns.append(turn)
        gate = self.gates[len(self.turns)]
        if turn.text == "reply":
            await turn.reply("just this")
            return
        await turn.progress("child at work")
        async with turn.artifact("story", id="same") as out:
            await out.write("a")
            await out.write("b")
            if turn.text == "gated":
                await gate.wait()
            await out.write("c")
            await out.write("d")
        if turn.text == "ask":
            await turn.require_input("Which?")
        if turn.text == "fail":
            await turn.fail("no luck")


@pytest.fixture
async def child():
    child = Child()
    async with running(agent(name="Child", lazy_task=True)(child)) as server, connect(server.url) as remote:
        child.url = server.url
        child.remote = remote
        yield child


@asynccontextmanager
async def parent_of(child, executor, resume=False, **options):
    parent = agent(name="Parent", resume=resume, lifespan=lambda: connect(child.url))(executor)
    async with running(parent, **options) as server, connect(server.url) as remote:
        yield remote


async def passes_on(turn):
    result = await turn.delegate(turn.resources, turn.text)
    return f"[{result.state}: {result.status_text}]"


async def state_of(child, number=0):
    return (await child.remote.get(child.turns[number].task_id)).state


async def is_canceled(child, number=0):
    return await state_of(child, number) == "canceled"


async def start_until(remote, text, seen):
    async with remote.stream(text) as stream:
        while stream.current.text != seen:
            await anext(stream)
    return stream.current.task_id


async def test_a_childs_progress_and_chunks_are_relayed_as_they_come_and_its_result_is_returned(child):
    async with parent_of(child, passes_on) as remote:
        stream = remote.stream("gated", headers={"traceparent": TRACE, "authorization": "Bearer for-the-parent"})
        heard = []
        async for update in stream:
            heard.append(update.text or update.status_text)
            if update.text == "b":
                child.gates[1].set()
    assert list(filter(None, heard)) == ["child at work", "a", "b", "c", "d", "[completed: ]"]
    assert [artifact.name for artifact in stream.current.task.artifacts] == ["story", ""]
    headers = child.turns[0].call.headers
    assert (headers["traceparent"], "authorization" in headers) == (TRACE, False)


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("reply", "just this\n[completed: ]"),
        ("ask", "abcd\n[input-required: Which?]"),
        ("fail", "abcd\n[failed: no luck]"),
    ],
)
async def test_how_a_child_ends_is_for_the_parent_to_judge(child, text, whole):
    async with parent_of(child, passes_on) as remote:
        result = await remote.send(text)
    assert (result.state, result.text) == ("completed", whole)


async def test_children_that_run_together_keep_their_artifacts_apart(child):
    async def fans_out(turn):
        await asyncio.gather(*(turn.delegate(turn.resources, "go") for _ in range(3)))

    async with parent_of(child, fans_out, resume=True) as remote:
        assert (await remote.send("go")).text == "abcd\nabcd\nabcd"
    assert len({turn.task_id for turn in child.turns}) == 3


@pytest.mark.parametrize("resume", [False, True])
async def test_a_cancel_reaches_the_child(child, resume):
    async with parent_of(child, passes_on, resume) as remote:
        await remote.cancel(await start_until(remote, "gated", "ab"))
        await eventually(lambda: is_canceled(child))


async def test_a_cancel_reaches_a_child_that_has_yet_to_name_its_task(child):
    async def delegates(turn):
        await turn.delegate(turn.resources, "late")

    async def slow_to_open(turn):
        child.turns.append(turn)
        await child.gates[1].wait()
        await turn.progress("named at last")
        await asyncio.Event().wait()

    async with running(agent(lazy_task=True)(slow_to_open)) as server, connect(server.url) as child.remote:
        child.url = server.url
        async with parent_of(child, delegates) as remote:
            started = await remote.start("go")
            await eventually(lambda: child.turns)
            await remote.cancel(started.task_id)
            child.gates[1].set()
            await eventually(lambda: child.turns[0].task.status.state == t.TASK_STATE_CANCELED)


async def test_a_child_is_canceled_when_the_parent_gives_up_on_it_or_is_stopped_for_good(child):
    async def impatient(turn):
        waiting = asyncio.ensure_future(turn.delegate(turn.resources, "gated"))
        await eventually(lambda: turn.task.artifacts)
        waiting.cancel()
        await asyncio.wait([waiting])

    async with parent_of(child, impatient, resume=True) as remote:
        assert (await remote.send("go")).state == "completed"
        assert await is_canceled(child)
    async with parent_of(child, passes_on) as remote:
        await start_until(remote, "gated", "ab")
    assert await is_canceled(child, 1)


@pytest.mark.parametrize("finishes", ["meanwhile", "afterwards"])
async def test_a_resumed_turn_rejoins_its_child_and_relays_each_chunk_once(child, tmp_path, finishes):
    async def saves_and_skips_nothing(turn):
        await turn.save((turn.saved or 0) + 1)
        await turn.delegate(turn.resources, "quick")
        await turn.save(turn.saved + 1)
        await turn.delegate(turn.resources, "gated")

    store = f"sqlite:{tmp_path}/tasks.sqlite"
    async with parent_of(child, saves_and_skips_nothing, resume=True, store=store) as remote:
        task_id = await start_until(remote, "go", "abcd\nab")
    assert await state_of(child, 1) == "working"
    if finishes == "meanwhile":
        child.gates[2].set()
    async with parent_of(child, saves_and_skips_nothing, resume=True, store=store) as remote:
        stream = remote.subscribe(task_id)
        heard = (await anext(stream)).text
        child.gates[2].set()
        heard += "".join([update.text async for update in stream])
    assert (heard, stream.current.text, stream.current.state) == ("abcdabcd", "abcd\nabcd", "completed")
    assert len(child.turns) == 2


async def test_a_resumed_loop_that_repeats_one_job_goes_on_where_it_saved(child, tmp_path):
    async def thrice(turn):
        for done in range(turn.saved or 0, 3):
            await turn.delegate(turn.resources, "gated")
            await turn.save(done + 1)

    store = f"sqlite:{tmp_path}/tasks.sqlite"
    child.gates[1].set()
    child.gates[3].set()
    async with parent_of(child, thrice, resume=True, store=store) as remote:
        task_id = await start_until(remote, "go", "abcd\nab")
    child.gates[2].set()
    async with parent_of(child, thrice, resume=True, store=store) as remote:
        assert (await remote.subscribe(task_id).result()).text == "abcd\nabcd\nabcd"
    assert len(child.turns) == 3


@pytest.mark.slow
@pytest.mark.parametrize("skips", [False, True])
async def test_a_turn_with_many_children_keeps_small_notes_and_finds_each_child_again(child, tmp_path, skips):
    sizes = []

    async def many(turn):
        for done in range((turn.saved or 0) if skips else 0, 25):
            await turn.delegate(turn.resources, "quick")
            await turn.save(done + 1)
            sizes.append(len(run_of(turn).notes))
        await turn.delegate(turn.resources, "gated")

    store = f"sqlite:{tmp_path}/tasks.sqlite"
    async with parent_of(child, many, resume=True, store=store) as remote:
        task_id = await start_until(remote, "go", "abcd\n" * 25 + "ab")
    child.gates[26].set()
    async with parent_of(child, many, resume=True, store=store) as remote:
        assert (await remote.subscribe(task_id).result()).text == "abcd\n" * 25 + "abcd"
    assert len(child.turns) == 26
    assert sizes[24] == sizes[19]


async def test_a_mistake_in_delegating_fails_the_parents_task_and_is_logged(child, caplog):
    async def mistaken(turn):
        if turn.text == "url":
            await turn.delegate(child.url, "go")
        await turn.delegate(turn.resources, "go", task_id="no such task")

    async with parent_of(child, mistaken) as remote:
        assert [(await remote.send(text)).state for text in ("url", "task")] == ["failed", "failed"]
    assert "delegate takes a client first" in caplog.text
    assert "'no such task' was not found" in caplog.text


SLOW_FLIGHTS = """
import asyncio, pathlib
from examples import flights
from examples.flights import booker

quick = flights.reserve

async def reserve(turn, order):
    print("reserving", order.city, flush=True)
    while order.city == "Lisbon" and not pathlib.Path("open").exists():
        await asyncio.sleep(0.02)
    return await quick(turn, order)

flights.reserve = reserve
"""


@pytest.mark.slow
async def test_the_orchestrator_example_survives_a_kill_and_books_nothing_twice(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_FLIGHTS)
    with Served("serve", "slow:booker", cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}) as flights:
        arguments = ("serve", f"{ROOT}/examples/orchestrator.py:planner")
        place = {"cwd": tmp_path, "env": {"FLIGHTS_URL": flights.url}}
        with Served(*arguments, **place) as first:
            async with connect(first.url) as remote:
                booked = await remote.answer(await remote.send("somewhere warm"), "Tokyo")
                assert booked.data["destination"] == "Tokyo"
                started = await remote.start({"cities": ["Oslo", "Lisbon", "Oslo"]}, skill="plan")
                await eventually(lambda: "Lisbon" in flights.output)
        with Served(*arguments, **place) as second:
            (tmp_path / "open").touch()
            async with connect(second.url) as remote:
                plan = (await remote.subscribe(started.task_id).result()).parse(dict)
        assert [booking["euros"] for booking in plan["bookings"]] == [210, 140, 210]
        reserved = [line.split()[1] for line in flights.output.splitlines() if line.startswith("reserving")]
        assert reserved == ["Tokyo", "Oslo", "Lisbon", "Oslo"]

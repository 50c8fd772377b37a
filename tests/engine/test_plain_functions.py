import asyncio
import functools
import signal
import threading

import pytest

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.engine.executors import plain
from a2a_grpc.testing import LocalAgent, artifact_data, artifact_text
from a2a_grpc_bridge import connect
from tests.support.calls import collect, eventually, running, texts
from tests.support.processes import Served


async def yields(turn):
    """Spells."""
    for letter in turn.text:
        yield letter
        yield None


def yields_and_blocks(turn):
    assert threading.current_thread() is not threading.main_thread()
    yield from turn.text


class Speller:
    async def __call__(self, turn):
        for letter in turn.text:
            yield letter


@pytest.mark.parametrize(
    "function", [yields, yields_and_blocks, Speller(), functools.partial(yields), lambda turn: yields(turn)]
)
async def test_a_generators_values_are_the_chunks_of_one_artifact(function):
    async with LocalAgent(agent()(function)) as local:
        events = await collect(local.stream("abc"))
        updates = [event.artifact_update for event in events if event.HasField("artifact_update")]
        assert (texts(*events), updates[-1].last_chunk) == (["a", "b", "c"], True)
        task = await local.get(events[0].task)
        assert (len(task.artifacts), artifact_text(task), task.status.state) == (1, "abc", t.TASK_STATE_COMPLETED)
        assert not (await local.send("")).artifacts


def test_a_plain_function_names_and_describes_its_agent():
    assert (agent()(yields).card.name, agent()(yields).card.description) == ("yields", "Spells.")
    for thing in (Speller, 7):
        with pytest.raises(TypeError, match="a function that takes a Turn"):
            agent()(thing)


async def test_a_generator_may_ask_and_each_of_its_turns_has_its_own_artifact():
    @agent()
    async def asks(turn):
        yield turn.text
        if not turn.answering:
            await turn.require_input("And?")

    async with LocalAgent(asks) as local:
        assert artifact_text(await local.send("two", task=await local.send("one"))) == "one\ntwo"


async def test_a_cancel_closes_a_generator():
    closed = asyncio.Event()

    @agent()
    async def endless(turn):
        try:
            while True:
                yield "more"
        finally:
            closed.set()

    async with LocalAgent(endless) as local:
        await local.cancel(await local.send("go", wait=False))
        await closed.wait()


async def test_a_resumed_generator_replaces_what_it_had_yielded(tmp_path):
    @agent(resume=True)
    async def speller(turn):
        yield "a"
        if not turn.resumed:
            await asyncio.Event().wait()
        yield "b"

    store = f"sqlite:{tmp_path}/tasks.sqlite"
    async with running(speller, store=store) as server, connect(server.url) as remote, remote.stream("go") as stream:
        async for update in stream:
            if update.text:
                break
    async with running(speller, store=store) as server, connect(server.url) as remote:
        assert (await remote.subscribe(stream.current.task_id).result()).text == "ab"


@pytest.mark.parametrize(("saves_after", "cut_after"), [("ab", "b"), ("a", "c"), ("abcd", "d"), ("d", "b")])
async def test_a_resumed_generator_keeps_what_it_had_yielded_before_its_last_save(tmp_path, saves_after, cut_after):
    cut = asyncio.Event()

    @agent(resume=True)
    async def speller(turn):
        await turn.save(turn.saved or "abcd")
        for letter in turn.saved.strip():
            yield letter
            if letter in saves_after:
                await turn.save(turn.saved.partition(letter)[2] or " ")
            if letter == cut_after and not turn.resumed:
                cut.set()
                await asyncio.Event().wait()

    store = f"sqlite:{tmp_path}/tasks.sqlite"
    async with running(speller, store=store) as server, connect(server.url) as remote:
        started = await remote.start("go")
        await cut.wait()
    async with running(speller, store=store) as server, connect(server.url) as remote:
        assert (await remote.subscribe(started.task_id).result()).text == "abcd"


async def test_blocking_functions_run_side_by_side_and_their_results_are_the_artifacts():
    together = threading.Barrier(50)

    def blocks(turn):
        together.wait(60)
        return {"said": turn.text}

    async with LocalAgent(agent()(blocks)) as local:
        tasks = await asyncio.gather(*(local.send(str(number)) for number in range(50)))
    assert [artifact_data(task) for task in tasks] == [[{"said": str(number)}] for number in range(50)]


@pytest.mark.parametrize(
    ("error", "state"),
    [(e.InvalidParamsError("no"), "REJECTED"), (StopIteration(), "FAILED"), (SystemExit(), "FAILED")],
)
async def test_what_a_blocking_function_raises_ends_its_task(error, state):
    def raises(turn):
        raise error

    async with LocalAgent(agent()(raises)) as local:
        assert (await local.send("go")).status.state == t.TaskState.Value(f"TASK_STATE_{state}")


async def test_a_canceled_thread_counts_against_the_limit_until_it_ends():
    release = threading.Event()
    begun = []

    def blocks(turn):
        begun.append(turn.text)
        release.wait(60)

    async with LocalAgent(agent()(blocks)) as local:
        tasks = [await local.send("early", wait=False) for _ in range(plain.MAX_THREADS)]
        await eventually(lambda: len(begun) == plain.MAX_THREADS)
        for task in tasks:
            assert (await local.cancel(task)).status.state == t.TASK_STATE_CANCELED
        late = asyncio.ensure_future(local.send("late"))
        await asyncio.sleep(0.1)
        assert "late" not in begun
        release.set()
        assert (await late).status.state == t.TASK_STATE_COMPLETED


@pytest.mark.slow
async def test_a_function_that_never_returns_does_not_keep_the_server_from_stopping(tmp_path):
    (tmp_path / "stuck.py").write_text("import time\ndef stuck(turn):\n    time.sleep(3600)\n")
    with Served("serve", "stuck:stuck", "--grace", "0", cwd=tmp_path) as server:
        async with connect(server.url) as remote:
            await remote.start("go")
        server.popen.send_signal(signal.SIGTERM)
        assert server.popen.wait(60) == 0

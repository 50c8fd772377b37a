"""Time limits, caps, retention, repeats, and callers who leave or never read."""

import asyncio
import tracemalloc

import pytest

from a2a_grpc import agent
from a2a_grpc import types as t
from a2a_grpc.errors import ResourceExhaustedError, TaskNotFoundError, UnsupportedOperationError
from tests.support.calls import CURRENT, Calls, chunks, client, collect, eventually, running, state, texts
from tests.support.tricks import tricky
from tests.support.writes import ASKING, DONE, WORKING

pytestmark = pytest.mark.slow
every_store = pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])


async def reaches(calls, id, wanted):
    async def there():
        task = await calls.get(id)
        return state(task) == wanted and task

    return await eventually(there)


async def test_the_watchdog_fails_a_long_turn_and_frees_its_place_but_spares_a_waiting_task():
    async with running(tricky, turn_timeout=0.5, max_turns=1) as server, client(server) as calls:
        waiting, long = await calls.send("ask"), await calls.start("drip")
        assert state(await calls.send("tick 2")) == DONE  # Its time in the queue does not count.
        long = await calls.get(long.id)
        assert state(long) == t.TASK_STATE_FAILED and texts(long)
        assert "turn_timeout is 0.5 s" in long.status.message.parts[0].text
        assert state(await calls.send("this one", task=waiting)) == DONE


@pytest.mark.parametrize("dialect", CURRENT)
async def test_turns_past_the_cap_wait_in_order_and_past_the_queue_are_refused(dialect):
    async with running(tricky, max_turns=1, max_queued_turns=2) as server, client(server, dialect) as calls:
        waiting = await calls.send("ask")
        ids = [(await calls.start("slow")).id for _ in range(3)]
        assert [state(await calls.get(id)) for id in ids] == [WORKING, t.TASK_STATE_SUBMITTED, t.TASK_STATE_SUBMITTED]
        for task in (None, waiting):
            with pytest.raises(ResourceExhaustedError, match="max_queued_turns is 2"):
                await calls.send("one more", task=task)
        assert (await calls.get(waiting.id), (await calls.list()).total_size) == (waiting, 4)
        await calls.cancel(ids[0])
        await reaches(calls, ids[1], WORKING)
        assert state(await calls.get(ids[2])) == t.TASK_STATE_SUBMITTED
        for id in ids[:0:-1]:
            await calls.cancel(id)
        assert state(await calls.send("this one", task=waiting)) == DONE


@every_store
async def test_retention_deletes_finished_tasks_only(new_store, kind):
    async with running(tricky, store=new_store(kind), retention=0.2) as server, client(server) as calls:
        kept, done = [await calls.send("ask"), await calls.start("slow")], await calls.send("hello")

        async def gone():
            return (await calls.list()).total_size == 2

        await eventually(gone)
        with pytest.raises(TaskNotFoundError):
            await calls.get(done.id)
        assert [state(await calls.get(task.id)) for task in kept] == [ASKING, WORKING]


@pytest.mark.parametrize("dialect", [*CURRENT, "grpc-0.3", "0.3"])
async def test_an_idempotency_key_returns_the_first_task_even_after_a_restart(new_store, tmp_path, dialect):
    url, text, tasks = new_store("sqlite"), f"mark {tmp_path}/runs", []
    for _ in range(2):
        async with running(tricky, store=url) as server, client(server, dialect, {"idempotency-key": "k"}) as calls:
            tasks += await asyncio.gather(calls.send(text), calls.send(text))
            tasks += [event.task for event in await collect(calls.stream(text))][:1]
            tasks.append(await calls.send("other words"))
    assert len({task.id for task in tasks}) == 1 and state(tasks[-1]) == DONE
    assert (tmp_path / "runs").read_text() == "x"


async def test_an_idempotency_key_is_its_callers_own_and_also_covers_answers(tmp_path):
    (tmp_path / "keys").write_text(f"ann:{'a' * 32}\nbo:{'b' * 32}\n")
    async with running(tricky, api_keys=tmp_path / "keys") as server, client(server) as calls:

        def caller(letter, key):
            return Calls(calls.service, {"x-api-key": letter * 32, "idempotency-key": key})

        tasks = [await caller(letter, key).send("again 1") for letter, key in ("ak", "bk", "aj", "ak")]
        assert len({task.id for task in tasks}) == 3 and tasks[3] == tasks[0]
        answers = [await caller("a", "answer").send("again 2", task=tasks[0]) for _ in range(2)]
        assert answers[0] == answers[1] and len(answers[0].history) == 3


async def test_a_repeated_send_joins_a_turn_that_is_still_running(tmp_path):
    async with running(tricky) as server, client(server, headers={"idempotency-key": "k"}) as calls:
        task, events = await calls.start(f"until {tmp_path}/go"), calls.stream("the same again")
        first = await anext(events)
        (tmp_path / "go").touch()
        assert texts(first, *await collect(events)) == texts(await reaches(calls, task.id, DONE))


async def test_a_message_is_a_repeat_only_on_one_task_with_the_same_id_and_content():
    async with running(tricky) as server, client(server) as calls:
        task, other = [await calls.send("again 1", message_id="1") for _ in range(2)]
        assert task.id != other.id
        sends = [("again 2", "2"), ("again 2", "2"), ("again 3", "2"), ("again 3", "3"), ("bye", "4"), ("bye", "4")]
        lengths = [len((await calls.send(text, task=task, message_id=id)).history) for text, id in sends]
        assert lengths == [3, 3, 5, 7, 9, 9]
        with pytest.raises(UnsupportedOperationError):
            await calls.send("bye", task=task, message_id="5")


@pytest.mark.parametrize("dialect", [*CURRENT, "grpc-0.3", "0.3"])
async def test_a_task_whose_caller_hangs_up_completes_and_is_stored(new_store, tmp_path, dialect):
    url, text = new_store("sqlite"), f"until {tmp_path}/go"
    async with running(tricky, store=url) as server, client(server) as staying:

        async def both_run():
            tasks = (await staying.list(status=WORKING)).tasks
            return len(tasks) == 2 and tasks

        async with client(server, dialect) as leaving:
            events, blocking = leaving.stream(text), asyncio.create_task(leaving.send(text))
            await anext(events)
            tasks = await eventually(both_run)
            blocking.cancel()
            await events.aclose()
        await asyncio.sleep(0.1)
        (tmp_path / "go").touch()
        tasks = [await reaches(staying, task.id, DONE) for task in tasks]
    async with running(tricky, store=url) as server, client(server) as calls:
        assert [await calls.get(task.id) for task in tasks] == tasks


@pytest.mark.parametrize("dialect", ["grpc", "1.0"])
async def test_readers_that_never_read_hold_up_nobody_and_share_one_copy(dialect):
    count, piece, go = 300, "x" * 100_000, asyncio.Event()

    @agent(name="Large")
    async def large(turn):
        """Writes far more than sockets hold."""
        await go.wait()
        async with turn.artifact() as out:
            for _ in range(count):
                await out.write(piece)

    async with running(large) as server, client(server, dialect) as stalled, client(server) as other:
        own = stalled.stream("go")
        id = (await anext(own)).task.id
        *idle, eager = [*(stalled.subscribe(id) for _ in range(10)), other.subscribe(id)]
        for events in (*idle, eager):
            await anext(events)
        tracemalloc.start()
        try:
            go.set()
            assert sum([len(texts(event)) async for event in eager]) == count
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert peak < 3 * count * len(piece)  # A queue for each reader would make it twelve times.
        assert state(await other.get(id)) == DONE
        assert texts(*await collect(own)) == [piece] * count
        for events in idle:
            await events.aclose()


async def test_an_executor_in_a_tight_loop_does_not_starve_other_calls():
    async with running(tricky) as server, client(server) as calls:
        endless = await calls.start("chunks 999999999")
        assert texts(await calls.send("chunks 2")) == chunks(2)
        assert state(await calls.cancel(endless.id)) == t.TASK_STATE_CANCELED

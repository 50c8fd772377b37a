"""`a2a-grpc bridge --store`: what an old agent gains, and what becomes of its tasks when either side stops."""

import asyncio
import shlex
import sqlite3
import uuid
from contextlib import asynccontextmanager, closing

import pytest

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc_bridge.proxy import relay
from tests.support.calls import chunks, client, collect, eventually, request, running, state, texts
from tests.support.docs import commands
from tests.support.gated import GatedAgent
from tests.support.postgres import Postgres
from tests.support.processes import Served
from tests.support.receiver import Receiver
from tests.support.scripted import old_task, scripted

pytestmark = pytest.mark.slow
NAMES = ["sdk02", "fasta2"]
both = pytest.mark.parametrize("name", NAMES)
KEYS = {"ann": "a" * 32, "bob": "b" * 32}


@asynccontextmanager
async def bridge(url, store="memory", headers=None, **options):
    async with (
        running(url, store=store, webhook_allow="127.0.0.1", **options) as server,
        client(server, headers=headers) as calls,
    ):
        calls.server = server
        yield calls


@asynccontextmanager
async def doomed(url, store, *flags, headers=None):
    """A bridge that is ended by `kill -9`."""
    with Served("bridge", url, "--store", store, "--webhook-allow", "127.0.0.1", *flags) as server:
        async with client(server, headers=headers) as calls:
            yield calls


@pytest.fixture
def store(tmp_path):
    return f"sqlite:{tmp_path}/tasks"


@pytest.fixture
def gated(name, tmp_path):
    with GatedAgent(name, tmp_path / "gate") as upstream:
        yield upstream


@pytest.fixture
def keys(tmp_path):
    (tmp_path / "keys").write_text("".join(f"{name}:{key}\n" for name, key in KEYS.items()))
    return tmp_path / "keys"


async def settled(calls, task, **fields):
    async def stopped():
        return state(now := await calls.get(task.id, **fields)) > t.TASK_STATE_WORKING and now

    return await eventually(stopped, 60)


def said(task):
    return " ".join(part.text for part in task.status.message.parts)


def upstream_id(store, task):
    with closing(sqlite3.connect(store.removeprefix("sqlite:"))) as db:
        return db.execute(
            "SELECT CAST(notes AS TEXT) ->> 'upstream_task' FROM tasks WHERE id = ?", [task.id]
        ).fetchone()[0]


def direct(upstream):
    """A bridge without a store shows the agent's own tasks."""
    return bridge(upstream.url, store=None)


@both
async def test_the_agent_works_as_before(real_agent, name):
    async with bridge(real_agent(name).url) as calls:
        file = t.Part(raw=bytes(range(256)), media_type="image/png", filename="a.png")
        task = await calls.send(file)
        assert (state(task), task.artifacts[0].parts[0].raw) == (t.TASK_STATE_COMPLETED, file.raw)
        assert await calls.get(task.id) == task
        events = await collect(calls.stream("chunks"))
        assert events[0].HasField("task")
        assert (texts(*events), state(events[-1])) == (["a", "b", "c"], t.TASK_STATE_COMPLETED)
        assert state(await calls.send("fail")) == t.TASK_STATE_FAILED


@both
async def test_the_agent_gains_list_tasks(real_agent, name):
    async with bridge(real_agent(name).url) as calls:
        done, waiting = await calls.send("hi", context_id="c"), await calls.send("ask")
        assert [task.id for task in (await calls.list()).tasks] == [waiting.id, done.id]
        assert [task.id for task in (await calls.list(context_id="c")).tasks] == [done.id]
        assert [task.id for task in (await calls.list(status=t.TASK_STATE_INPUT_REQUIRED)).tasks] == [waiting.id]


@both
async def test_the_agent_gains_webhooks(real_agent, name):
    async with Receiver() as receiver, bridge(real_agent(name).url) as calls:
        task = await calls.start("chunks", **receiver.config())
        assert await receiver.story() == ["submitted", "working", "a", "b", "c", "completed"]
        assert {body.get("taskId", task.id) for one in receiver.taken() for body in one.json.values()} == {task.id}


@pytest.mark.parametrize("name", [*NAMES, "fasta02"])
@pytest.mark.parametrize("immediate", [False, True])
async def test_a_task_keeps_one_id_across_turns_and_restarts(real_agent, name, store, immediate):
    async with bridge(real_agent(name).url, store) as calls:
        first = await calls.send("ask")
        second = await settled(calls, await calls.send("ask", task=first, return_immediately=immediate))
    async with bridge(real_agent(name).url, store) as calls:
        last = await settled(calls, await calls.send("that", task=first, return_immediately=immediate))
        assert (await calls.list()).total_size == 1
    assert (said(first), said(second)) == ("which?", "which?")
    assert (last.id, last.context_id, state(last), texts(last)) == (
        first.id,
        first.context_id,
        t.TASK_STATE_COMPLETED,
        ["that"],
    )
    assert [message.parts[0].text for message in last.history] == ["ask", "which?", "ask", "which?", "that"]
    assert {message.task_id for message in last.history} == {first.id}


@both
async def test_a_caller_who_disconnects_gets_the_rest_once(gated):
    async with bridge(gated.url) as calls:
        async with client(calls.server) as leaving:
            events = leaving.stream("slow")
            task = (await anext(events)).task
            await events.aclose()
        events = calls.subscribe(task.id)
        first = await anext(events)
        gated.finish()
        events = [first, *await collect(events)]
        assert (texts(*events), state(events[-1])) == (["slow"], t.TASK_STATE_COMPLETED)


@both
async def test_a_cancel_reaches_the_agent(gated, store):
    async with bridge(gated.url, store) as calls:
        task = await calls.start("slow")
        await eventually(gated.is_slow)
        assert state(await calls.cancel(task.id)) == t.TASK_STATE_CANCELED
    async with direct(gated) as own:
        assert state(await own.get(upstream_id(store, task))) == t.TASK_STATE_CANCELED


@both
async def test_results_outlive_the_agent_and_the_bridge(gated, store):
    async with doomed(gated.url, store) as calls:
        done = await calls.send("chunks")
    gated.kill()
    async with bridge(gated.url, store) as calls:
        assert await calls.get(done.id) == done
        with pytest.raises(e.UnavailableError):
            await calls.send("hi")
        assert (await calls.list()).total_size == 1
        with gated.again():
            assert texts(await calls.send("hi"), await calls.get(done.id)) == ["hi", "a", "b", "c"]


@both
async def test_tasks_that_the_agent_forgot_fail_with_the_reason(gated):
    async with bridge(gated.url) as calls:
        waiting, slow = await calls.send("ask"), await calls.start("slow")
        gated.kill()
        with gated.again():
            for task in (await settled(calls, slow), await calls.send("that", task=waiting)):
                assert state(task) == t.TASK_STATE_FAILED
                assert "no longer knows the task" in said(task)


@both
async def test_when_the_agent_stays_away_running_tasks_fail_and_waiting_ones_ask_again(gated, monkeypatch):
    monkeypatch.setattr(relay, "PATIENCE", 2)
    async with bridge(gated.url) as calls:
        waiting, slow = await calls.send("ask"), await calls.start("slow")
        gated.kill()
        assert state(await settled(calls, slow)) == t.TASK_STATE_FAILED
        for _ in range(2):
            again = await calls.send("that", task=waiting)
            notice, question = again.status.message.parts
            assert (state(again), question.text) == (t.TASK_STATE_INPUT_REQUIRED, "which?")
            assert "cannot be reached" in notice.text


@pytest.mark.parametrize("name", ["fasta2", "sdk03", "sdk1", "fasta02"])
@pytest.mark.parametrize("ending", [doomed, bridge], ids=["killed", "stopped"])
async def test_a_restarted_bridge_picks_up_a_running_task(gated, store, ending):
    async with Receiver() as receiver:
        async with ending(gated.url, store) as calls:
            task = await calls.start("slow", **receiver.config())
            await eventually(gated.is_slow)
        async with bridge(gated.url, store) as calls:
            events = calls.subscribe(task.id)
            assert state(await anext(events)) == t.TASK_STATE_WORKING
            gated.finish()
            events = await collect(events)
            assert (texts(*events), state(events[-1])) == (["slow"], t.TASK_STATE_COMPLETED)
            assert (await receiver.story())[-2:] == ["slow", "completed"]


@pytest.mark.parametrize("name", ["fasta2"])
async def test_a_restarted_bridge_fetches_what_finished_while_it_was_away(gated, store):
    async with doomed(gated.url, store) as calls:
        task = await calls.start("slow")
    gated.finish()
    async with direct(gated) as own:
        await settled(own, t.Task(id=upstream_id(store, task)))
    async with bridge(gated.url, store) as calls:
        task = await settled(calls, task)
    assert (texts(task), state(task)) == (["slow"], t.TASK_STATE_COMPLETED)


@pytest.mark.parametrize("name", ["sdk02"])
async def test_a_turn_that_died_with_its_stream_fails_here_and_is_canceled_there(gated, store, monkeypatch):
    monkeypatch.setattr(relay, "PATIENCE", 2)
    async with doomed(gated.url, store) as calls:
        task = await calls.start("slow")
        await eventually(gated.is_slow)
    await eventually(lambda: "CancelledError" in gated.output)  # The SDK has stopped the work.
    gated.finish()
    async with bridge(gated.url, store) as calls:
        task = await settled(calls, task)
    assert state(task) == t.TASK_STATE_FAILED
    assert "no sign of life" in said(task)
    async with direct(gated) as own:
        assert state(await own.get(upstream_id(store, task))) == t.TASK_STATE_CANCELED


@both
async def test_an_immediate_answer_is_picked_up_even_where_streams_are_fatal(gated, store, monkeypatch):
    async with doomed(gated.url, store) as calls:
        first = upstream_id(store, asked := await calls.send("ask"))
        task = await calls.start("slow", task=asked)
        await eventually(gated.is_slow)
        if gated.name == "fasta2":  # It begins a new task, which can be picked up once its id is stored.
            await eventually(lambda: upstream_id(store, task) != first)
    monkeypatch.setattr(relay, "PATIENCE", 2)
    async with bridge(gated.url, store) as calls:
        await asyncio.sleep(3)  # Silence is no reason to give this one up.
        gated.finish()
        task = await settled(calls, task)
    assert (texts(task), state(task)) == (["slow"], t.TASK_STATE_COMPLETED)


@both
async def test_the_watchdog_ends_a_turn_on_both_sides(gated, store):
    async with doomed(gated.url, store) as calls:
        task = await calls.start("slow")
    theirs = t.Task(id=upstream_id(store, task))
    async with bridge(gated.url, store, turn_timeout=1) as calls, direct(gated) as own:
        assert "turn_timeout" in said(await settled(calls, task))
        assert state(await settled(own, theirs)) == t.TASK_STATE_CANCELED


async def test_picking_up_in_mid_stream_brings_each_chunk_once(demo_server, store):
    async with doomed(demo_server.url, store) as calls:
        events = calls.stream("tick 30")
        task = (await anext(events)).task
        while not texts(await anext(events)):
            pass
        await events.aclose()
    async with bridge(demo_server.url, store) as calls:
        assert texts(await settled(calls, task)) == chunks(30)


async def hidden(calls, task):
    assert not (await calls.list()).tasks
    for attempt in (calls.get(task.id), calls.cancel(task.id), calls.send("that", task=task)):
        with pytest.raises(e.TaskNotFoundError):
            await attempt
    with pytest.raises(e.TaskNotFoundError):
        await collect(calls.subscribe(task.id))


@both
@pytest.mark.parametrize("header", ["authorization", "x-api-key", "x-session"])
async def test_a_task_belongs_to_the_forwarded_credentials_which_are_not_stored(real_agent, name, header, tmp_path):
    options = {"store": f"sqlite:{tmp_path}/tasks", "forward_headers": "x-session"}
    async with bridge(real_agent(name).url, headers={header: "Bearer hush-ann"}, **options) as ann:
        task = await ann.send("ask")
        for headers in ({header: "Bearer hush-bob"}, {}):
            async with client(ann.server, headers=headers) as other:
                await hidden(other, task)
    async with bridge(real_agent(name).url, headers={header: "Bearer hush-ann"}, **options) as ann:
        assert texts(await ann.send("that", task=task)) == ["that"]
    assert not any(b"hush" in file.read_bytes() for file in tmp_path.iterdir())


@both
async def test_a_task_belongs_to_the_identity_that_the_bridge_checked(real_agent, name, keys):
    async with bridge(real_agent(name).url, headers={"x-api-key": KEYS["ann"]}, api_keys=keys) as ann:
        task = await ann.send("ask")
        async with client(ann.server, headers={"x-api-key": KEYS["bob"]}) as bob:
            await hidden(bob, task)
        assert await ann.get(task.id) == task


async def test_a_task_that_needs_its_callers_credentials_fails_after_a_restart(store, keys):
    ann = {"x-api-key": KEYS["ann"]}
    async with running(demo, api_keys=keys) as upstream:
        async with bridge(upstream.url, store, ann) as calls:
            task = await calls.start("slow")
        async with bridge(upstream.url, store, ann) as calls:
            task = await settled(calls, task)
            assert state(task) == t.TASK_STATE_FAILED
            assert "without the caller's credentials" in said(task)


async def test_the_bridges_own_credentials_pick_a_task_up(store, keys):
    own = {"upstream_headers": {"x-api-key": KEYS["ann"]}}
    async with running(demo, api_keys=keys) as upstream:
        async with bridge(upstream.url, store, **own) as calls:
            task = await calls.start("tick 15")
        async with bridge(upstream.url, store, **own) as calls:
            assert texts(await settled(calls, task)) == chunks(15)


async def test_contexts_and_references_are_mapped_for_each_caller():
    @agent()
    async def nosy(turn):
        return f"{len(await turn.context_tasks())} before, {len(await turn.referenced_tasks())} referenced"

    async with running(nosy) as upstream, bridge(upstream.url, headers={"authorization": "Bearer ann"}) as ann:
        first = await ann.send("hi", context_id="shared")
        sent = request("hi", context_id="shared")
        sent.message.reference_task_ids.append(first.id)
        assert texts((await ann.service.send_message(sent, ann.call())).task) == ["1 before, 1 referenced"]
        async with client(ann.server, headers={"authorization": "Bearer bob"}) as bob:
            assert texts((await bob.service.send_message(sent, bob.call())).task) == ["0 before, 0 referenced"]


async def test_a_plain_message_stays_one_and_a_refused_answer_leaves_the_task_waiting():
    @agent(input_modes=["text/plain"], lazy_task=True)
    async def picky(turn):
        await (turn.require_input("which?") if turn.text == "ask" else turn.reply("hello"))

    async with running(picky) as upstream, bridge(upstream.url) as calls:
        assert (await calls.service.send_message(request("hi"), calls.call())).message.parts[0].text == "hello"
        image = t.Part(raw=b"x", media_type="image/png")
        with pytest.raises(e.ContentTypeNotSupportedError):
            await calls.send(image)
        assert not (await calls.list()).tasks
        task = await calls.send(image, task=await calls.send("ask"))
        assert (state(task), "image/png" in said(task)) == (t.TASK_STATE_INPUT_REQUIRED, True)
        assert said(await calls.send("that", task=task)) == "hello"


async def test_a_task_that_is_authorized_out_of_band_carries_on():
    authorized = asyncio.Event()

    @agent()
    async def guarded(turn):
        await turn.emit(t.TaskStatusUpdateEvent(status=t.TaskStatus(state=t.TASK_STATE_AUTH_REQUIRED)))
        await authorized.wait()
        return "welcome"

    async with running(guarded) as upstream, bridge(upstream.url) as calls:
        task = await calls.send("hi")
        assert state(task) == t.TASK_STATE_AUTH_REQUIRED
        events = calls.subscribe(task.id)
        await anext(events)
        authorized.set()
        assert texts(*await collect(events, 10)) == ["welcome"]


async def test_a_result_that_is_only_in_the_history_is_kept():
    result = {"kind": "message", "messageId": "m", "role": "agent", "parts": [{"kind": "text", "text": "the result"}]}
    async with scripted("0.3") as upstream:
        upstream.card["capabilities"] = {}
        upstream.tasks["t1"] = old_task("completed", history=[result])
        upstream.methods["message/send"] = lambda params: old_task("working")
        async with bridge(upstream.url) as calls:
            assert said(await calls.send("hi")) == "the result"


async def test_an_answer_to_a_task_that_has_moved_on_brings_its_result():
    async with scripted("0.3") as upstream:
        upstream.card["capabilities"] = {}
        upstream.tasks["t1"] = old_task("input-required")
        upstream.methods["message/send"] = lambda params: upstream.tasks["t1"]
        async with bridge(upstream.url) as calls:
            task = await calls.send("hi")
            upstream.tasks["t1"] = old_task("completed", "done anyway")
            assert texts(await calls.send("that", task=task)) == ["done anyway"]


async def test_an_agent_of_0_2_that_shows_life_after_a_restart_is_followed(store, monkeypatch):
    async def stream(params):
        yield old_task("working")
        await asyncio.Event().wait()

    monkeypatch.setattr(relay, "PATIENCE", 4)
    async with scripted("0.2.5") as upstream:
        upstream.methods["message/stream"] = stream
        upstream.tasks["t1"] = old_task("working", "a")
        async with bridge(upstream.url, store) as calls:
            task = await calls.start("hi")
        async with bridge(upstream.url, store) as calls:

            async def shows(*expected):
                return texts(await calls.get(task.id)) == [*expected]

            await eventually(lambda: shows("a"))
            upstream.tasks["t1"] = old_task("working", "a", "b")
            await asyncio.sleep(4.5)
            upstream.tasks["t1"] = old_task("completed", "a", "b", "c")
            assert texts(await settled(calls, task)) == ["a", "b", "c"]


async def test_a_send_with_an_idempotency_key_runs_once_and_keeps_its_outcome():
    async with scripted("0.3") as upstream:
        upstream.card["capabilities"] = {}
        upstream.methods["message/send"] = lambda params: old_task("completed", "done")
        async with bridge(upstream.url, headers={"idempotency-key": "1"}) as calls:
            assert await calls.send("hi") == await calls.send("hi")
            assert len(upstream.calls("message/send")) == 1
            del upstream.methods["message/send"]
            calls.headers = {"idempotency-key": "2"}
            assert state(await calls.send("hi")) == t.TASK_STATE_FAILED


async def test_each_of_many_agents_is_picked_up_under_its_own_name(demo_server, real_agent, store):
    agents = {"new": {"upstream": demo_server.url}, "old": {"upstream": real_agent("sdk02").url}}
    async with bridge(None, store, agents=agents) as calls:
        ticking, waiting = await calls.start("tick 15", tenant="new"), await calls.send("ask", tenant="old")
    async with bridge(None, store, agents=agents) as calls:
        assert texts(await calls.send("that", task=waiting, tenant="old")) == ["that"]
        assert texts(await settled(calls, ticking, tenant="new")) == chunks(15)


async def test_another_replica_picks_up_the_task_of_a_dead_one(demo_server):
    with Postgres() as postgres:
        store = postgres.database()
        async with doomed(demo_server.url, store) as calls:
            task = await calls.start("tick 30")
        async with bridge(demo_server.url, store) as calls:
            assert texts(await settled(calls, task)) == chunks(30)


async def test_the_command_in_the_docs_gives_an_agent_a_memory(real_agent, tmp_path):
    (command,) = commands("docs/stored-bridge.md")
    arguments = shlex.split(command.replace("http://127.0.0.1:9999", real_agent("sdk02").url))[1:]
    for count in (1, 2):
        with Served(*arguments, cwd=tmp_path) as server:
            async with client(server) as calls:
                await calls.send("hi")
                assert (await calls.list()).total_size == count


async def test_the_agent_is_given_one_uuid_for_each_of_a_callers_contexts():
    async with scripted("0.3") as upstream:
        upstream.card["capabilities"] = {}
        upstream.methods["message/send"] = lambda params: old_task("completed", "done")
        async with bridge(upstream.url) as calls:
            for context_id in ("trip", "trip", "other"):
                await calls.send("hi", context_id=context_id)
    first, again, other = (call.params["message"]["contextId"] for call in upstream.calls("message/send"))
    assert str(uuid.UUID(first)) == first == again != other


async def test_an_answer_that_came_as_progress_is_not_hidden_by_an_earlier_turns_artifact():
    async def stream(params):
        if "taskId" not in params["message"]:
            yield upstream.tasks["t1"]
            return
        said = {"role": "agent", "parts": [{"kind": "text", "text": "the answer"}]}
        for status in ({"state": "working", "message": said}, {"state": "completed"}):
            yield {"kind": "status-update", "taskId": "t1", "status": status}

    async with scripted("0.3") as upstream:
        upstream.tasks["t1"] = old_task("input-required", "a draft")
        upstream.methods["message/stream"] = stream
        async with bridge(upstream.url) as calls:
            assert texts(await calls.send("yes", task=await calls.send("hi"))) == ["a draft", "the answer"]

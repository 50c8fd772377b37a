"""Agents on eight published packages, each called over gRPC through a bridge with no flags."""

import asyncio
import json

import pytest

from a2a_grpc import errors as e
from a2a_grpc import types as t
from tests.support.calls import check_allows_only_reads, client, collect, request, running, state, texts
from tests.support.peers import AGENTS
from tests.support.processes import run_cli

pytestmark = pytest.mark.timeout(600)  # The first run installs the packages.
DIALECTS = dict(zip(AGENTS, ["1.0", "0.3", "0.2", "1.0", "0.1", "python-a2a", "0.1", "1.0"], strict=True))


@pytest.fixture(scope="module", params=AGENTS)
async def agent(request, bridge_to):
    async with client(bridge_to(request.param)) as calls:
        calls.name = request.param
        yield calls


def test_probe_names_the_dialect(agent, real_agent):
    report = json.loads(run_cli("probe", real_agent(agent.name).url, "-o", "json").stdout)
    assert (report["name"], report["dialect"]) == ("zoo", DIALECTS[agent.name])
    assert bool(report["emulated"]) == (agent.name not in ("sdk1", "js1"))


async def test_a_blocking_send_returns_the_finished_task_and_get_agrees(agent):
    tasks = [await agent.send("hello"), await agent.send("hello")]
    assert tasks[0].id != tasks[1].id
    for task in tasks:
        assert (state(task), texts(task)) == (t.TASK_STATE_COMPLETED, ["hello"])
        assert task.context_id
        assert task.artifacts[0].artifact_id
        assert await agent.get(task.id) == task


async def test_files_and_data_come_back_unchanged(agent):
    parts = [
        t.Part(text="two files"),
        t.Part(raw=bytes(range(256)), filename="f.bin", media_type="application/octet-stream"),
        t.Part(url="https://example.com/f.txt", filename="f.txt", media_type="text/plain"),
        t.Part(data={"struct_value": {"seats": 2, "none": None, "snake_key": [], "empty": {}}}),
    ]
    task = await agent.send(*parts)
    assert list(task.artifacts[0].parts) == parts
    assert (await agent.get(task.id)).artifacts == task.artifacts


async def test_a_stream_begins_with_a_task_and_carries_each_chunk_once(agent):
    events = await collect(agent.stream("chunks"))
    assert [event.HasField("task") for event in events] == [True] + [False] * (len(events) - 1)
    assert (texts(*events), state(events[-1])) == (["a", "b", "c"], t.TASK_STATE_COMPLETED)
    assert texts(await agent.get(events[0].task.id)) == ["a", "b", "c"]


async def test_a_question_is_in_the_status_and_its_answer_completes_the_work(agent):
    asked = await agent.send("ask")
    for task in (asked, await agent.get(asked.id)):
        assert (state(task), task.status.message.parts[0].text) == (t.TASK_STATE_INPUT_REQUIRED, "which?")
    done = await agent.send("blue", task=asked)
    assert (state(done), texts(done), done.context_id) == (t.TASK_STATE_COMPLETED, ["blue"], asked.context_id)


async def test_a_question_and_its_answer_can_be_streamed(agent):
    first = await collect(agent.stream("ask"))
    status = first[-1].status_update.status
    assert (status.state, status.message.parts[0].text) == (t.TASK_STATE_INPUT_REQUIRED, "which?")
    events = await collect(agent.stream("green", task=first[0].task))
    assert events[0].HasField("task")
    assert t.TASK_STATE_INPUT_REQUIRED not in map(state, events)
    assert (texts(*events), state(events[-1])) == (["green"], t.TASK_STATE_COMPLETED)


async def test_an_immediate_send_can_be_watched_and_canceled(agent):
    async with asyncio.timeout(20):  # The task takes 30.
        task = await agent.start("slow")
        assert state(await agent.get(task.id)) in (t.TASK_STATE_SUBMITTED, t.TASK_STATE_WORKING)
        watching = agent.subscribe(task.id)
        assert (await anext(watching)).task.id == task.id
        if agent.name == "pya2a":
            with pytest.raises(e.TaskNotCancelableError, match="cannot cancel"):
                await agent.cancel(task.id)
            await watching.aclose()
            return
        assert state(await agent.cancel(task.id)) == t.TASK_STATE_CANCELED
        assert state((await collect(watching))[-1]) == t.TASK_STATE_CANCELED
    assert state(await agent.get(task.id)) == t.TASK_STATE_CANCELED


@pytest.mark.parametrize("name", ["sdk1", "sdk03", "sdk02", "a2aserver"])
async def test_a_cancel_made_through_another_bridge_ends_the_stream(name, bridge_to, real_agent):
    async with client(bridge_to(name)) as here, running(real_agent(name).url) as other, client(other) as there:
        events = here.stream("slow")
        await there.cancel((await anext(events)).task.id)
        assert state((await collect(events, 20))[-1]) == t.TASK_STATE_CANCELED


async def test_a_finished_task_cannot_be_canceled_or_continued(agent):
    await check_allows_only_reads(agent, await agent.send("done"))


async def test_no_read_changes_the_task(agent):
    asked = await agent.send("ask")
    before = await agent.get(asked.id)
    assert not (await agent.get(asked.id, history_length=0)).history
    assert list((await agent.get(asked.id, history_length=1)).history) == [before.history[-1]]
    watching = agent.subscribe(asked.id)
    assert state(await anext(watching)) == t.TASK_STATE_INPUT_REQUIRED
    with pytest.raises(TimeoutError):
        await collect(watching, 0.3)
    assert await agent.get(asked.id) == before


async def test_an_unknown_task_is_not_found_with_its_error_info(agent):
    for attempt in (
        lambda: agent.get("nobody"),
        lambda: agent.cancel("nobody"),
        lambda: agent.send("hi", task=t.Task(id="nobody")),
        lambda: collect(agent.subscribe("nobody")),
    ):
        with pytest.raises(e.TaskNotFoundError) as raised:
            await attempt()
        assert raised.value.typed


@pytest.mark.parametrize("how", ["send", "stream", "watch"])
async def test_a_crash_is_reported_and_hangs_nobody(agent, how):
    async def outcome():
        try:
            if how == "send":
                return state(await agent.send("fail"))
            if how == "stream":
                return state((await collect(agent.stream("fail")))[-1])
            task = await agent.start("fail")
            try:
                return state((await collect(agent.subscribe(task.id)))[-1])
            except e.UnsupportedOperationError:
                return state(await agent.get(task.id))
        except e.InternalError:
            return t.TASK_STATE_FAILED

    assert await asyncio.wait_for(outcome(), 20) == t.TASK_STATE_FAILED


async def test_a_caller_of_0_1_names_its_task_and_a_repeat_does_not_run_again(agent, bridge_to):
    async with client(bridge_to(agent.name), "0.1") as old:
        name = f"mine-{agent.name}"
        sends = [old.service.send_message(request("once", message_id="1"), old.call(new_task_id=name)) for _ in "ab"]
        first, second = [(await send).task for send in sends]
        assert (first.id, state(first), texts(first)) == (name, t.TASK_STATE_COMPLETED, ["once"])
        assert first == second == await old.get(name)
    assert texts(await agent.get(name)) == ["once"]

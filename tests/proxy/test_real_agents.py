"""Agents on eight published packages, each called over gRPC through a bridge with no flags and one with a store."""

import json
from itertools import product

import pytest

from a2a_grpc import types as t
from tests.support.bridged import (
    KINDS,
    bridged,
    check_files_both_ways,
    check_reports_a_crash,
    check_unknown_task,
    check_watch_and_cancel,
)
from tests.support.calls import check_allows_only_reads, client, collect, request, state, texts
from tests.support.peers import AGENTS
from tests.support.processes import run_cli

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]  # The first run installs the packages.
DIALECTS = dict(zip(AGENTS, ["1.0", "0.3", "0.2", "1.0", "0.1", "python-a2a", "0.1", "1.0"], strict=True))


@pytest.fixture(scope="module", params=product(AGENTS, KINDS), ids="-".join)
async def agent(request, real_agent):
    name, kind = request.param
    async with bridged(real_agent(name), kind) as calls:
        yield calls


@pytest.mark.parametrize("name", AGENTS)
def test_probe_names_the_dialect(name, real_agent):
    report = json.loads(run_cli("probe", real_agent(name).url, "-o", "json").stdout)
    assert (report["name"], report["dialect"]) == ("zoo", DIALECTS[name])
    assert bool(report["emulated"]) == (name not in ("sdk1", "js1"))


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


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["sdk03", "sdk02"])
async def test_each_side_reads_the_bytes_that_the_other_sent(name, kind, real_agent):
    async with bridged(real_agent(name), kind) as agent:
        await check_files_both_ways(agent)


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
    await check_watch_and_cancel(agent)


@pytest.mark.parametrize("name", ["sdk1", "sdk03", "sdk02", "a2aserver"])
async def test_a_cancel_made_through_another_bridge_ends_the_stream(name, real_agent):
    async with bridged(real_agent(name), "plain") as here, bridged(real_agent(name), "plain") as there:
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
    await check_unknown_task(agent)


@pytest.mark.parametrize("how", ["send", "stream", "watch"])
async def test_a_crash_is_reported_and_hangs_nobody(agent, how):
    await check_reports_a_crash(agent, how)


async def test_a_caller_of_0_1_names_its_task_and_a_repeat_does_not_run_again(agent):
    async with client(agent.server, "0.1") as old:
        name = f"mine-{agent.name}-{agent.kind}"
        sends = [old.service.send_message(request("once", message_id="1"), old.call(new_task_id=name)) for _ in "ab"]
        first, second = [(await send).task for send in sends]
        assert (first.id, state(first), texts(first)) == (name, t.TASK_STATE_COMPLETED, ["once"])
        assert first == second == await old.get(name)
    assert texts(await agent.get(name)) == ["once"]

"""Agents that mix generations, keep untidy tasks or speak only 0.3's protobuf bindings, through both kinds of bridge.

Each may put its answer anywhere. A caller must find it whole in the artifacts, or else in the final status message.
"""

import asyncio
import json
from itertools import product

import pytest
from google.protobuf.json_format import MessageToDict

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc_bridge import connect
from tests.support.bridged import (
    KINDS,
    answer,
    answer_parts,
    bridged,
    check_files_both_ways,
    check_reports_a_crash,
    check_unknown_task,
    check_watch_and_cancel,
    crash,
    text_of,
)
from tests.support.calls import collect, state
from tests.support.peers import IRREGULAR_AGENTS
from tests.support.processes import run_cli

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]  # The first run installs the packages.
LIVE = ["langgraph016", "agno3", "sdk03rest", "js03grpc", "js03rest"]
ANSWERS = {"hello": "hello", "chunks": "abc"}


@pytest.fixture(scope="module", params=product(IRREGULAR_AGENTS, KINDS), ids="-".join)
async def agent(request, real_agent):
    name, kind = request.param
    async with bridged(real_agent(name), kind) as calls:
        yield calls


def check_asks(status):
    """The question is text, or a value of a data part."""
    assert status.state == t.TASK_STATE_INPUT_REQUIRED
    values = [value for part in status.message.parts for value in MessageToDict(part.data.struct_value).values()]
    assert "which?" in [text_of(status.message.parts), *values]


def check_is_one_task(events):
    assert [event.HasField("task") for event in events] == [True] + [False] * (len(events) - 1)
    task = events[0].task
    for event in events[1:]:
        update = event.status_update if event.HasField("status_update") else event.artifact_update
        assert (update.task_id, update.context_id) == (task.id, task.context_id)


@pytest.mark.parametrize("name", IRREGULAR_AGENTS)
def test_probe_confirms_the_agent(name, real_agent):
    result = run_cli("probe", real_agent(name).url, "-o", "json")
    assert result.returncode == 0, result.stdout + result.stderr
    assert json.loads(result.stdout)["name"] == "zoo"


@pytest.mark.parametrize("name", IRREGULAR_AGENTS)
async def test_the_python_client_gets_the_whole_answer_with_no_bridge(name, real_agent):
    async with connect(real_agent(name).url) as remote:
        assert (await remote.send("chunks")).text == "abc"


@pytest.mark.parametrize("text", ANSWERS)
async def test_a_blocking_send_returns_the_whole_answer_and_get_agrees(agent, text):
    task = await agent.send(text)
    assert task.context_id
    for copy in (task, await agent.get(task.id)):
        assert (copy.id, copy.context_id) == (task.id, task.context_id)
        assert (state(copy), answer(copy)) == (t.TASK_STATE_COMPLETED, ANSWERS[text])


@pytest.mark.parametrize("text", ANSWERS)
async def test_a_stream_begins_with_a_task_and_carries_the_whole_answer_once(agent, text):
    events = await collect(agent.stream(text))
    check_is_one_task(events)
    assert (state(events[-1]), answer(*events)) == (t.TASK_STATE_COMPLETED, ANSWERS[text])
    task = await agent.get(events[0].task.id)
    assert (state(task), answer(task)) == (t.TASK_STATE_COMPLETED, ANSWERS[text])


async def test_a_context_that_the_caller_names_is_kept(agent):
    context = "7f3e2b1c-5a4d-4e6f-8a9b-0c1d2e3f4a5b"
    tasks = [await agent.send(text, context_id=context) for text in ANSWERS]
    assert [(task.context_id, answer(task)) for task in tasks] == [(context, "hello"), (context, "abc")]


@pytest.mark.needs("ask")
async def test_a_question_is_in_the_status_and_its_answer_completes_the_work(agent):
    asked = await agent.send("ask")
    check_asks(asked.status)
    waiting = await agent.get(asked.id)
    assert state(waiting) == t.TASK_STATE_INPUT_REQUIRED
    if agent.can("recall a question"):
        check_asks(waiting.status)
    done = await agent.send("blue", task=asked)
    for task in (done, await agent.get(asked.id)):
        assert (task.id, task.context_id) == (asked.id, asked.context_id)
        assert (state(task), answer(task)) == (t.TASK_STATE_COMPLETED, "blue")


@pytest.mark.needs("ask")
async def test_a_question_and_its_answer_can_be_streamed(agent):
    first = await collect(agent.stream("ask"))
    check_asks(first[-1].status_update.status)
    events = await collect(agent.stream("blue", task=first[0].task))
    check_is_one_task(events)
    assert t.TASK_STATE_INPUT_REQUIRED not in map(state, events)
    assert (state(events[-1]), answer(*events)) == (t.TASK_STATE_COMPLETED, "blue")


@pytest.mark.parametrize("how", ["send", "stream", "watch"])
async def test_a_crash_is_reported_and_hangs_nobody(agent, how, real_agent):
    if agent.can("report a crash"):
        await check_reports_a_crash(agent, how)
        return
    async with bridged(real_agent(agent.name), agent.kind, turn_timeout=1) as impatient, asyncio.timeout(20):
        try:
            _, status = await crash(impatient, how)
        except e.DeadlineExceededError as error:
            assert "turn_timeout" in str(error)
        except e.InternalError as error:
            assert "boom" in str(error)  # Its plain send does report the crash.
        else:
            assert status.state == t.TASK_STATE_FAILED
            assert text_of(status.message.parts)


async def test_an_immediate_send_can_be_watched_and_canceled(agent):
    await check_watch_and_cancel(agent)


async def test_a_cancel_ends_the_stream_that_began_the_task(agent):
    async with asyncio.timeout(20):
        events = agent.stream("slow")
        task = (await anext(events)).task
        assert state(await agent.cancel(task.id)) == t.TASK_STATE_CANCELED
        assert state((await collect(events))[-1]) == t.TASK_STATE_CANCELED
    assert state(await agent.get(task.id)) == t.TASK_STATE_CANCELED


@pytest.mark.needs("echo files")
async def test_files_and_data_come_back_unchanged(agent):
    parts = [
        t.Part(text="two files"),
        t.Part(raw=bytes(range(256)), filename="f.bin", media_type="application/octet-stream"),
        t.Part(url="https://example.com/f.txt", filename="f.txt", media_type="text/plain"),
    ]
    data = {"seats": 2, "snake_key": [], "empty": {}}
    if agent.can("keep null"):
        data["none"] = None
    if agent.can("echo data"):
        parts.append(t.Part(data={"struct_value": data}))
    task = await agent.send(*parts)
    events = await collect(agent.stream(*parts))
    if not agent.can("name files"):
        for part in parts:
            part.ClearField("filename")
    assert answer_parts(task) == parts
    assert answer_parts(await agent.get(task.id)) == parts
    assert answer_parts(*events) == parts


# A recording needs no such check: it answers only if it is sent the very bytes that the real agent was.
@pytest.mark.parametrize(("name", "kind"), list(product(LIVE, KINDS)))
async def test_each_side_reads_the_bytes_that_the_other_sent(name, kind, real_agent):
    async with bridged(real_agent(name), kind) as agent:
        await check_files_both_ways(agent)


async def test_a_finished_task_cannot_be_canceled_or_continued(agent):
    task = await agent.send("hello")
    before = await agent.get(task.id)
    for attempt, refusal in (
        (agent.cancel(task.id), e.TaskNotCancelableError),
        (agent.send("again", task=task), e.UnsupportedOperationError),
        (collect(agent.subscribe(task.id)), e.UnsupportedOperationError),
    ):
        with pytest.raises(refusal):
            await attempt
    after = await agent.get(task.id)
    assert (state(after), answer(after)) == (t.TASK_STATE_COMPLETED, "hello")
    if agent.can("keep ids"):
        assert after == before


async def test_an_unknown_task_is_not_found_with_its_error_info(agent):
    await check_unknown_task(agent)

"""One suite for the engine, each transport, and each pairing through the bridge."""

import asyncio
from contextlib import AsyncExitStack, aclosing

import pytest

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc.engine.engine import Engine
from a2a_grpc.guard import Guarded
from a2a_grpc.limits import Limits
from a2a_grpc.store import open_store
from a2a_grpc.values import fill_struct, fill_value, read_struct, read_value
from tests.agents.sdk_demo import Demo
from tests.support.calls import (
    CURRENT,
    Calls,
    check_allows_only_reads,
    chunks,
    collect,
    nested,
    request,
    running,
    state,
    texts,
)
from tests.support.one_port import FRAMINGS, framed, one_port

# The caller's dialect, and if there is a bridge, the one in which it calls the agent.
PAIRINGS = [
    ("engine", None),
    *((dialect, None) for dialect in CURRENT),
    *(
        ("grpc", upstream)
        for upstream in ("1.0", "http+json", "grpc-0.3", "http+json-0.3", "0.3", "0.2", "0.1", "stored")
    ),
    ("1.0", "grpc"),
    ("http+json", "0.3"),
    ("http+json-0.3", None),
    ("http+json-0.3", "grpc"),
    ("grpc", "sdk-executor"),
    *((f"one port {framing}", None) for framing in FRAMINGS),
    ("one port grpc", "0.3"),
    ("one port web", "1.0"),
]


@pytest.fixture(scope="module", params=PAIRINGS, ids=lambda pairing: "-to-".join(filter(None, pairing)))
async def agent(request, tmp_path_factory):
    dialect, upstream = request.param
    store = f"sqlite:{tmp_path_factory.mktemp('store')}/tasks.db"
    async with AsyncExitStack() as stack:
        if dialect == "engine":
            opened = await open_store("memory")
            engine = Engine(demo, opened, Limits())
            stack.push_async_callback(engine.close)
            calls = Calls(Guarded(engine, Limits()))
        else:
            on_sdk = upstream == "sdk-executor"
            start = one_port if dialect.startswith("one port") else running
            server = await stack.enter_async_context(start(Demo if on_sdk else demo, store=store))
            if upstream and not on_sdk:
                options = {"store": "memory"} if upstream == "stored" else {"dialect": upstream}
                server = await stack.enter_async_context(start(server.url, **options))
            calls = await stack.enter_async_context(framed(server, dialect.removeprefix("one port ")))
        calls.lists = upstream in (None, "1.0", "http+json", "grpc", "stored", "sdk-executor")
        calls.is_old = dialect == "http+json-0.3"
        yield calls


async def test_a_blocking_send_returns_the_finished_task_and_get_agrees(agent):
    task = await agent.send("hello")
    assert (state(task), texts(task)) == (t.TASK_STATE_COMPLETED, ["hello"])
    assert task.context_id
    assert task.status.HasField("timestamp")
    assert await agent.get(task.id) == task


async def test_every_kind_of_part_comes_back_unchanged(agent):
    parts = [
        t.Part(text="héllo\0\n", media_type="text/markdown", filename="note.md"),
        t.Part(raw=bytes(range(256)), media_type="image/png", filename="ü.png"),
        t.Part(url="https://example.com/a?b=c", media_type="text/html"),
        *(t.Part() for _ in range(4)),
    ]
    data = [{"seats": 2, "a": None, "b": {}, "c": [], "half": 0.5}, [1, "two"], None, {"value": 1}]
    for part, value in zip(parts[3:], data, strict=True):
        fill_value(part.data, value, exact=True)
    for part in parts[1::2]:
        fill_struct(part.metadata, {"a": None, "b": {}, "c": []}, exact=True)
    (artifact,) = (await agent.send(*parts)).artifacts
    assert list(artifact.parts) == parts
    assert [read_value(part.data) for part in artifact.parts[3:]] == data
    assert read_struct(artifact.parts[1].metadata) == {"a": None, "b": {}, "c": []}


@pytest.mark.slow
async def test_a_ten_megabyte_file_passes_both_ways(agent):
    content = bytes(range(250)) * 40_000
    file = t.Part(raw=content, media_type="application/zip")
    assert (await agent.send(file)).artifacts[0].parts[0].raw == content
    events = await collect(agent.stream(file), 90)
    artifacts = [artifact for event in events for artifact in (*event.task.artifacts, event.artifact_update.artifact)]
    assert [part.raw for artifact in artifacts for part in artifact.parts] == [content]


@pytest.mark.slow
async def test_a_stream_is_a_task_then_each_chunk_once_then_the_end(agent):
    events = await collect(agent.stream("chunks 300"))
    assert [event.HasField("task") for event in events] == [True] + [False] * (len(events) - 1)
    assert texts(*events) == chunks(300)
    updates = [event.artifact_update for event in events if event.HasField("artifact_update")]
    assert [update.append for update in updates] == [False] + [True] * 299
    assert [update.last_chunk for update in updates] == [False] * 299 + [True]
    assert state(events[-1]) == t.TASK_STATE_COMPLETED
    task = await agent.get(events[0].task.id)
    assert (len(task.artifacts), texts(task)) == (1, chunks(300))


async def test_a_question_is_answered_on_the_same_task(agent):
    asked = await agent.send("ask")
    assert (state(asked), asked.status.message.parts[0].text) == (t.TASK_STATE_INPUT_REQUIRED, "which?")
    done = await agent.send("blue", task=asked)
    assert (done.id, done.context_id) == (asked.id, asked.context_id)
    assert (state(done), texts(done)) == (t.TASK_STATE_COMPLETED, ["blue"])
    assert [message.parts[0].text for message in done.history] == ["ask", "which?", "blue"]


async def test_a_streamed_answer_does_not_begin_with_the_old_question(agent):
    first = await collect(agent.stream("ask"))
    assert state(first[-1]) == t.TASK_STATE_INPUT_REQUIRED
    events = await collect(agent.stream("blue", task=first[0].task))
    assert events[0].HasField("task")
    assert t.TASK_STATE_INPUT_REQUIRED not in map(state, events)
    assert (state(events[-1]), texts(*events)) == (t.TASK_STATE_COMPLETED, ["blue"])


@pytest.mark.parametrize(("length", "kept"), [(None, 3), (0, 0), (1, 1), (2, 2), (9, 3)])
@pytest.mark.slow
async def test_history_length_keeps_the_latest_messages_and_changes_nothing(agent, length, kept):
    everything = ["ask", "which?", "blue"]
    if agent.is_old and length == 0:
        kept = 3  # To 0.3, zero is no limit.
    sent = await agent.send("blue", task=await agent.send("ask"), history_length=length)
    for task in (sent, await agent.get(sent.id, history_length=length)):
        assert [message.parts[0].text for message in task.history] == everything[3 - kept :]
    assert len((await agent.get(sent.id)).history) == 3


async def test_a_cancel_reaches_every_stream_and_ends_it(agent):
    sending = agent.stream("slow")
    id = (await anext(sending)).task.id
    watching = agent.subscribe(id)
    assert (await anext(watching)).task.id == id
    assert state(await agent.cancel(id)) == t.TASK_STATE_CANCELED
    for events in (sending, watching):
        assert state((await collect(events))[-1]) == t.TASK_STATE_CANCELED
    assert state(await agent.get(id)) == t.TASK_STATE_CANCELED


async def test_an_immediate_send_returns_while_the_task_runs(agent):
    task = await agent.start("slow")
    assert state(task) in (t.TASK_STATE_SUBMITTED, t.TASK_STATE_WORKING)
    with pytest.raises(e.UnsupportedOperationError):
        await agent.send("hurry", task=task)
    assert state(await agent.cancel(task.id)) == t.TASK_STATE_CANCELED


@pytest.mark.slow
async def test_a_reader_that_comes_back_gets_each_chunk_once(agent):
    async with aclosing(agent.stream("tick 15")) as events:
        id = (await anext(events)).task.id
        await anext(events)
    await asyncio.sleep(0.2)
    readers = await asyncio.gather(*(collect(agent.subscribe(id)) for _ in range(3)))
    for events in readers:
        assert events[0].HasField("task")
        assert (texts(*events), state(events[-1])) == (chunks(15), t.TASK_STATE_COMPLETED)
    assert texts(await agent.get(id)) == chunks(15)


async def test_a_subscription_to_a_waiting_task_stays_open_for_the_next_turn(agent):
    asked = await agent.send("ask")
    watching = agent.subscribe(asked.id)
    assert state(await anext(watching)) == t.TASK_STATE_INPUT_REQUIRED
    await agent.send("blue", task=asked)
    events = await collect(watching)
    assert not any(event.HasField("message") or event.HasField("task") for event in events)
    assert (texts(*events), state(events[-1])) == (["blue"], t.TASK_STATE_COMPLETED)


async def test_a_waiting_task_can_be_canceled(agent):
    assert state(await agent.cancel((await agent.send("ask")).id)) == t.TASK_STATE_CANCELED


async def test_an_exception_fails_the_task_without_showing_itself(agent):
    task = await agent.send("fail")
    assert state(task) == t.TASK_STATE_FAILED
    assert "RuntimeError" not in str(task)
    assert "asked to fail" not in str(task)


async def test_a_finished_task_refuses_everything_but_reads(agent):
    await check_allows_only_reads(agent, await agent.send("hello"))


@pytest.mark.parametrize("id", ["nobody", "a/b:cancel?c#d %2F", "..", "ü\0"])
async def test_an_unknown_task_is_not_found(agent, id):
    ghost = t.Task(id=id)
    for attempt in (
        lambda: agent.get(id),
        lambda: agent.cancel(id),
        lambda: agent.send("hi", task=ghost),
        lambda: collect(agent.stream("hi", task=ghost)),
        lambda: collect(agent.subscribe(id)),
    ):
        with pytest.raises(e.TaskNotFoundError):
            await attempt()


async def test_a_context_is_kept_and_must_agree_with_the_task(agent):
    asked = await agent.send("ask", context_id="trip")
    assert asked.context_id == "trip"
    with pytest.raises(e.InvalidParamsError, match="contextId"):
        await agent.send("blue", task=asked, context_id="other")
    assert state(await agent.get(asked.id)) == t.TASK_STATE_INPUT_REQUIRED


async def test_tasks_are_listed_latest_first_with_filters_and_pages(agent):
    if agent.is_old or not agent.lists:
        with pytest.raises(e.UnsupportedOperationError, match="ListTasks"):
            await agent.list()
        return
    made = [await agent.send(text, context_id="listed") for text in ("a", "ask", "b", "c", "d")][::-1]
    seen, token = [], ""
    for expected in (2, 2, 1):
        page = await agent.list(context_id="listed", page_size=2, page_token=token)
        assert (len(page.tasks), page.total_size, page.page_size) == (expected, 5, 2)
        seen, token = [*seen, *page.tasks], page.next_page_token
    assert ([task.id for task in seen], token, texts(*seen)) == ([task.id for task in made], "", [])
    waiting = await agent.list(context_id="listed", status=t.TASK_STATE_INPUT_REQUIRED, history_length=0)
    assert [(task.id, len(task.history)) for task in waiting.tasks] == [(made[3].id, 0)]
    since = made[1].status.timestamp
    recent = await agent.list(context_id="listed", status_timestamp_after=since, include_artifacts=True)
    assert texts(*recent.tasks) == ["d", "c"]
    with pytest.raises(e.InvalidParamsError, match="pageToken"):
        await agent.list(page_token="nonsense")


@pytest.mark.parametrize(
    ("spoil", "field"),
    [
        (lambda r: r.ClearField("message"), "message"),
        (lambda r: r.message.ClearField("message_id"), "message.messageId"),
        (lambda r: r.message.ClearField("role"), "message.role"),
        (lambda r: r.message.ClearField("parts"), "message.parts"),
        (lambda r: r.message.parts.add(), "message.parts[1]"),
        (lambda r: setattr(r.message, "context_id", "x" * 1001), "message.contextId"),
        (lambda r: setattr(r.configuration, "history_length", -1), "configuration.historyLength"),
    ],
)
async def test_a_wrong_request_is_refused_by_field(agent, spoil, field):
    spoil(wrong := request("hi"))
    with pytest.raises(e.InvalidParamsError) as raised:
        await agent.service.send_message(wrong, agent.call())
    assert raised.value.message.startswith(f"{field}: ")
    assert raised.value.details[0]["fieldViolations"][0]["field"] == field


async def test_nesting_passes_up_to_the_limit_and_is_refused_beyond(agent):
    task = await agent.send(nested(30, number_value=1))
    assert (await agent.get(task.id)).artifacts[0].parts[0] == nested(30, number_value=1)
    with pytest.raises(e.InvalidParamsError, match="nested too deeply"):
        await agent.send(nested(31, number_value=1))


async def test_an_agent_without_an_extended_card_says_so_or_gives_03_its_public_one(agent):
    asking = agent.service.get_extended_agent_card(t.GetExtendedAgentCardRequest(), agent.call())
    if agent.is_old:
        assert (await asking).name == demo.card.name
    else:
        with pytest.raises(e.UnsupportedOperationError):
            await asking

"""What an executor can do, through `a2a_grpc.testing` and, where the wire matters, real servers."""

import asyncio
import logging

import pytest
from pydantic import BaseModel

from a2a_grpc import Agent, Call, Caller, agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc.testing import LocalAgent, artifact_data, artifact_text
from examples.flights import booker
from tests.support.calls import CURRENT, client, collect, request, running, state, texts

GEO, AUDIT = "https://example.com/geo", "https://example.com/audit"


class Seat(BaseModel):
    row: int
    tags: list[str] = []


def local(executor, **options):
    return LocalAgent(agent(**options)(executor))


async def test_the_flight_booker_asks_where_to_and_returns_data():
    async with LocalAgent(booker) as flights:
        asked = await flights.send("Book me a flight")
        assert asked.status.message.parts[0].text.startswith("Where would you like to fly?")
        (booking,) = artifact_data(await flights.send("oslo, please", task=asked))
    assert booking == {"reference": asked.id[-6:].upper(), "destination": "Oslo", "euros": 210}


def test_the_card_comes_from_the_function():
    @agent()
    async def shouter(turn):
        """Repeats what you say."""

    card = shouter.card
    assert (card.name, card.description, card.skills[0].id) == ("shouter", "Repeats what you say.", "shouter")


def test_what_cannot_be_an_executor_is_refused_at_once():
    with pytest.raises(TypeError, match="parentheses"):
        agent(demo.executor)


async def test_plain_values_become_parts_and_parts_plain_values():
    async def executor(turn):
        assert type(turn.data["row"]) is int
        await turn.add_artifact(turn.text, turn.files[0].raw, turn.parse(Seat), [1.5, None], metadata={"n": 1})
        return {"returned": True}

    async with local(executor) as served:
        task = await served.send("a", "b", b"\xff", Seat(row=7))
    assert (artifact_text(task), task.artifacts[0].parts[1].raw) == ("a\nb", b"\xff")
    assert artifact_data(task) == [{"row": 7, "tags": []}, [1.5, None], {"returned": True}]
    assert task.artifacts[0].metadata["n"] == 1


async def test_an_integer_that_no_double_holds_becomes_a_string_and_a_warning(caplog):
    async def executor(turn):
        return {"order": 2**53 + 1, "exact": 2**60}

    async with local(executor) as served:
        assert artifact_data(await served.send("hi")) == [{"order": "9007199254740993", "exact": 2**60}]
    assert "sent as a string" in caplog.text


async def test_data_of_the_wrong_shape_is_refused_by_path_and_leaves_no_task():
    async def executor(turn):
        turn.parse(Seat)

    async with local(executor) as served:
        with pytest.raises(e.InvalidParamsError, match=r"message\.parts\[1\]\.data\.tags\[0\]: "):
            await served.send("hi", {"row": 1, "tags": [5]})
        assert (await served.service.list_tasks(t.ListTasksRequest(), Call())).total_size == 0


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("require_input", t.TASK_STATE_INPUT_REQUIRED),
        ("require_auth", t.TASK_STATE_AUTH_REQUIRED),
        ("reject", t.TASK_STATE_REJECTED),
        ("fail", t.TASK_STATE_FAILED),
    ],
)
async def test_an_ending_takes_effect_after_the_executor_has_cleaned_up(ending, expected):
    async def executor(turn):
        async with turn.artifact() as out:
            await out.write("partial")
            await asyncio.sleep(0.01)
            return await getattr(turn, ending)("because")

    async with local(executor) as served:
        events = await collect(served.stream("hi"))
        task = await served.get(events[0].task)
    assert (state(events[-1]), events[-2].artifact_update.last_chunk) == (expected, True)
    assert (state(task), task.status.message.parts[0].text) == (expected, "because")
    assert list(task.artifacts[0].parts) == [t.Part(text="partial")]


async def test_turns_follow_each_other_and_each_knows_what_it_answers():
    async def executor(turn):
        if turn.answering is None:
            await turn.require_auth("sign in")
        elif turn.answering.state == t.TASK_STATE_AUTH_REQUIRED:
            await turn.require_input("which?")
        else:
            await turn.add_artifact(*(message.parts[0] for message in turn.task.history))

    async with local(executor) as served:
        task = await served.send("blue", task=await served.send("done", task=await served.send("go")))
    assert texts(task) == ["go", "sign in", "done", "which?", "blue"]


async def test_an_executor_can_wait_for_authorization_that_comes_out_of_band():
    granted = asyncio.Event()

    async def executor(turn):
        await turn.emit(t.TaskStatusUpdateEvent(status=t.TaskStatus(state=t.TASK_STATE_AUTH_REQUIRED)))
        await granted.wait()
        return "secret"

    async with local(executor) as served:
        task = await served.send("hi")
        watching = served.service.subscribe_to_task(t.SubscribeToTaskRequest(id=task.id), Call())
        assert state(await anext(watching)) == t.TASK_STATE_AUTH_REQUIRED
        granted.set()
        events = await collect(watching)
    assert [state(event) for event in events] == [t.TASK_STATE_WORKING, 0, t.TASK_STATE_COMPLETED]


async def test_nothing_follows_a_finished_state(caplog):
    async def executor(turn):
        await turn.emit(t.TaskStatusUpdateEvent(status=t.TaskStatus(state=t.TASK_STATE_COMPLETED)))
        await turn.progress("too late")

    async with local(executor) as served:
        assert state(await served.get(await served.send("hi"))) == t.TASK_STATE_COMPLETED
    assert "a task that is completed cannot become working" in caplog.text


@pytest.mark.parametrize("dialect", [*CURRENT, "0.3", "grpc-0.3"])
async def test_a_direct_reply_is_a_message_and_leaves_no_task(dialect):
    @agent()
    async def greeter(turn):
        await turn.reply(f"hello, {turn.text}")

    async with running(greeter) as server, client(server, dialect) as calls, client(server) as current:
        response = await calls.service.send_message(request("you", context_id="chat"), calls.call())
        (event,) = await collect(calls.stream("you", context_id="chat"))
        for message in (response.message, event.message):
            assert (message.parts[0].text, message.role, message.context_id) == ("hello, you", t.ROLE_AGENT, "chat")
        assert (await current.list()).total_size == 0


@pytest.mark.parametrize("lazy", [False, True])
async def test_a_late_reply_is_a_message_unless_the_caller_already_has_a_task(lazy):
    async def executor(turn):
        await asyncio.sleep(0.01)
        await turn.reply("late")

    async with local(executor, lazy_task=lazy) as served:
        assert (await served.send("hi")).parts[0].text == "late"
        events = await collect(served.stream("hi"))
    assert events[0].WhichOneof("payload") == ("message" if lazy else "task")
    assert (events[-1].message if lazy else events[-1].status_update.status.message).parts[0].text == "late"


@pytest.mark.parametrize("error", [ValueError("s3cret"), SystemExit("s3cret"), asyncio.CancelledError("s3cret")])
async def test_an_exception_is_in_the_log_and_not_in_the_task(error, caplog):
    async def executor(turn):
        await turn.progress("working")
        raise error

    async with local(executor) as served:
        task = await served.send("hi")
    assert state(task) == t.TASK_STATE_FAILED
    assert "s3cret" not in str(task)
    (record,) = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert (record.exc_info[1], record.task_id) == (error, task.id)


async def test_a_cancel_arrives_as_cancelled_error_and_cannot_be_undone():
    stopped = asyncio.Event()

    async def executor(turn):
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            stopped.set()
            await turn.add_artifact("stubborn")

    async with local(executor) as served:
        task = await served.cancel(await served.send("hi", wait=False))
        await asyncio.wait_for(stopped.wait(), 30)
        assert await served.get(task) == task
    assert (state(task), texts(task)) == (t.TASK_STATE_CANCELED, [])


async def test_an_executor_that_never_pauses_does_not_starve_other_calls():
    async def executor(turn):
        while turn.text == "forever":
            await turn.progress("still here")

    async with local(executor) as served:
        busy = await served.send("forever", wait=False)
        assert state(await served.send("other")) == t.TASK_STATE_COMPLETED
        assert state(await served.cancel(busy)) == t.TASK_STATE_CANCELED


async def test_many_subscribers_each_get_a_snapshot_and_every_later_chunk_once():
    async def executor(turn):
        async with turn.artifact() as out:
            for index in range(200):
                await out.write(str(index))
                await asyncio.sleep(0)

    async def watch(served, task, delay):
        for _ in range(delay):
            await asyncio.sleep(0)
        return await collect(served.service.subscribe_to_task(t.SubscribeToTaskRequest(id=task.id), Call()))

    async with local(executor) as served:
        task = await served.send("hi", wait=False)
        readers = await asyncio.gather(*(watch(served, task, delay) for delay in range(100)))
    assert len({len(texts(events[0])) for events in readers}) > 10
    assert all(texts(*events) == list(map(str, range(200))) for events in readers)


async def test_an_executor_sees_its_context_and_the_tasks_referred_to_but_not_other_callers():
    async def executor(turn):
        earlier, referred = await turn.context_tasks(), await turn.referenced_tasks()
        return {"context": [task.id for task in earlier], "referred": [task.id for task in referred]}

    async with local(executor) as served:
        first, second = await served.send("1", context_id="trip"), await served.send("2", context_id="trip")
        third = request("3", context_id="trip")
        third.message.reference_task_ids.extend([second.id, "unknown"])
        for caller, expected in (
            (Caller("stranger"), {"context": [], "referred": []}),
            (Caller(), {"context": [first.id, second.id], "referred": [second.id]}),
        ):
            third.message.ClearField("task_id")
            assert artifact_data((await served.service.send_message(third, Call(caller=caller))).task) == [expected]


@pytest.mark.parametrize("dialect", [*CURRENT, "0.3", "grpc-0.3"])
@pytest.mark.parametrize("bridged", [False, True])
@pytest.mark.slow
async def test_extensions_are_activated_announced_and_required(dialect, bridged):
    @agent(extensions=[t.AgentExtension(uri=GEO, required=True), t.AgentExtension(uri=AUDIT)])
    async def located(turn):
        return " ".join(turn.extensions)

    async with (
        running(located) as direct,
        running(direct.url) as bridge,
        client(bridge if bridged else direct, dialect) as calls,
    ):
        sending, streaming = (calls.call(extensions=(GEO, "https://example.com/other")) for _ in "ab")
        assert texts((await calls.service.send_message(request("hi"), sending)).task) == [GEO]
        assert texts(*await collect(calls.service.send_streaming_message(request("hi"), streaming))) == [GEO]
        assert sending.activated == streaming.activated == (GEO,)
        with pytest.raises(e.ExtensionSupportRequiredError, match=GEO):
            await calls.send("hi")


async def test_media_types_are_checked_against_the_card_and_its_skills():
    async def executor(turn):
        return "fine"

    skill = t.AgentSkill(id="see", input_modes=["image/*"])
    async with local(executor, input_modes=["text/plain"], skills=[skill]) as served:
        allowed = [
            "hi",
            t.Part(text="hi", media_type="Text/Plain; charset=utf-8"),
            t.Part(raw=b"", media_type="image/png"),
        ]
        assert artifact_text(await served.send(*allowed)) == "fine"
        for refused in ({"a": 1}, t.Part(raw=b"", media_type="audio/wav")):
            with pytest.raises(e.ContentTypeNotSupportedError, match=r"parts\[1\].*takes image/\*, text/plain"):
                await served.send("hi", refused)


async def test_what_the_card_does_not_offer_is_refused():
    card = t.AgentCard(name="Plain", capabilities=t.AgentCapabilities(extended_agent_card=True))
    async with running(Agent(demo.executor, card), webhooks=False) as server, client(server) as calls:
        for stream in (calls.stream("hi"), calls.subscribe((await calls.send("ask")).id)):
            with pytest.raises(e.UnsupportedOperationError, match="does not stream"):
                await collect(stream)
        with pytest.raises(e.ExtendedAgentCardNotConfiguredError):
            await calls.service.get_extended_agent_card(t.GetExtendedAgentCardRequest(), calls.call())
        with pytest.raises(e.PushNotificationNotSupportedError):
            await calls.send("hi", task_push_notification_config={"url": "http://127.0.0.1/"})


@pytest.mark.parametrize("dialect", [*CURRENT, "0.3", "0.2", "grpc-0.3"])
@pytest.mark.parametrize("options", [None, {}, {"store": "memory"}], ids=["direct", "bridged", "stored"])
async def test_the_extended_card_is_served_with_the_addresses_of_whoever_serves_it(dialect, options):
    fuller = t.AgentCard(name="Demo", skills=[t.AgentSkill(id="hidden")])
    async with (
        running(agent(extended_card=fuller)(demo.executor)) as direct,
        running(direct.url, **options or {}) as bridge,
    ):
        server = direct if options is None else bridge
        async with client(server, dialect) as calls:
            card = await calls.service.get_extended_agent_card(t.GetExtendedAgentCardRequest(), calls.call())
    assert [skill.id for skill in card.skills] == ["hidden"]
    assert {interface.url.rstrip("/") for interface in card.supported_interfaces} == {server.grpc, server.url}

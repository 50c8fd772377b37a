"""The generated Python client, called as its user would. The scenario has what all the clients share."""

import asyncio
import importlib
import runpy
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from a2a_grpc import types as t
from a2a_grpc.task.fold import Fold
from tests.stubs.sparse import Sparse, over_grpc
from tests.stubs.stage import END, FILE_SIZE, KEY, LaterBooking, LaterOrder, Puppet, card_file, staged
from tests.stubs.support import PATIENT, stubs
from tests.support.calls import running
from tests.support.processes import ROOT
from tests.support.security import mock

pytestmark = [PATIENT, pytest.mark.slow]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The generated modules."""
    folder = tmp_path_factory.mktemp("made")
    stubs("python", folder, "--stubs-only", "--package", "made_calls", "--agent-card", card_file(folder))
    sys.path.insert(0, str(folder))
    try:
        names = ("a2a_pb2", "a2a_client", "a2a_client.errors", "a2a_client.card", "a2a_client.fold", "travel_v1")
        modules = {name.split(".")[-1]: importlib.import_module(f"made_calls.{name}") for name in names}
    finally:
        sys.path.remove(str(folder))
    return SimpleNamespace(**modules)


@pytest.fixture
async def stage(authority, keys):
    async with staged("direct", authority, keys) as stage:
        yield stage


async def connect(made, stage, **options):
    return await asyncio.to_thread(made.travel_v1.Client, stage.url, api_key=KEY, ca=stage.env["A2A_CA"], **options)


async def read_until(events, is_wanted):
    """The events up to and including the wanted one."""
    seen = [await asyncio.to_thread(next, events)]
    while not is_wanted(seen[-1]):
        seen.append(await asyncio.to_thread(next, events))
    return seen


async def test_an_outage_past_the_limit_names_the_task_which_can_be_watched_later(made, stage):
    stage.puppet.write("a")
    with await connect(made, stage, reconnect=0.2) as client:
        turn = client.stream("drip")
        events = iter(turn)
        await read_until(events, lambda event: event.HasField("artifact_update"))
        stage.cutter.cut(stay_down=True)
        with pytest.raises(made.errors.UnavailableError) as outage:
            await asyncio.to_thread(list, events)
    assert outage.value.task_id == turn.task.id
    stage.puppet.write("b", END)
    stage.cutter.down = False
    with await connect(made, stage) as client:
        assert made.a2a_client.text_of(await asyncio.to_thread(client.watch(turn.task.id).wait)) == "ab"


async def test_a_timeout_leaves_the_task_running_until_it_is_canceled(made, stage):
    with await connect(made, stage) as client:
        events = iter(client.stream("slow"))
        task = (await asyncio.to_thread(next, events)).task
        with pytest.raises(made.errors.DeadlineExceededError) as late:
            await asyncio.to_thread(client.watch(task.id, timeout=0.1).wait)
        assert late.value.task_id == task.id
        await asyncio.to_thread(client.cancel, task.id)
        assert (await asyncio.to_thread(list, events))[-1].status_update.status.state == t.TASK_STATE_CANCELED
        with pytest.raises(made.errors.UnsupportedOperationError):
            await asyncio.to_thread(client.answer, task, "too late")


async def test_a_5_mb_file_goes_both_ways_unless_the_limit_is_lower(made, stage):
    file = made.a2a_pb2.Part(raw=bytes(FILE_SIZE))
    with await connect(made, stage) as client:
        assert (await asyncio.to_thread(client.send, file)).artifacts[0].parts[0] == file
    with await connect(made, stage, max_message_size=1000) as client, pytest.raises(made.errors.ResourceExhaustedError):
        await asyncio.to_thread(client.send, "file")


async def test_bad_input_names_every_bad_field(made, stage):
    with await connect(made, stage) as client, pytest.raises(made.errors.InvalidParamsError) as refused:
        await asyncio.to_thread(client.book, made.travel_v1.Order(seats=0))
    assert sorted(field for field, _ in refused.value.violations) == ["city", "seats"]


async def test_a_skills_stream_is_rejoined_with_each_chunk_once(made, stage):
    stage.puppet.plan = "drip"
    stage.puppet.write("a", "é")
    with await connect(made, stage) as client:
        events = client.book_stream(made.travel_v1.Order(city="Oslo", seats=2), context_id="trip é")
        seen = await read_until(events, lambda event: event.progress.chunk.endswith("é"))
        stage.cutter.cut()
        stage.puppet.write("c", END)
        seen += await asyncio.to_thread(list, events)
    assert "".join(event.progress.chunk for event in seen) == "aéc"
    assert seen[0].progress.context_id == "trip é"
    assert seen[-1].result.reference == "Oslo-2"


async def test_a_field_that_the_agent_has_lost_is_ignored_and_the_others_keep_their_meaning(made, authority, keys):
    order = made.travel_v1.Order(city="Oslo", seats=2, note="gone", cabin="ORDER_CABIN_BUSINESS")
    async with staged("bridged", authority, keys, LaterOrder, LaterBooking) as stage:
        with await connect(made, stage) as client:
            booking = await asyncio.to_thread(client.book, order)
    assert stage.puppet.orders == [LaterOrder(city="Oslo", seats=2, cabin="business")]
    assert (booking.reference, booking.euros, booking.HasField("gate")) == ("Oslo-2", 420, False)


async def test_a_typed_question_has_its_schema_and_is_asked_again_until_a_dict_fits(made):
    def book(url):
        with made.travel_v1.Client(url) as client:
            with pytest.raises(made.errors.TaskWaitingError) as waiting:
                client.book(made.travel_v1.Order(city="Tokyo", seats=2))
            task = waiting.value.task
            assert "approved" in str(task.status.message)
            task = client.answer(task, {"approved": [7]})
            assert task.status.state == t.TASK_STATE_INPUT_REQUIRED
            client.answer(task, {"approved": True})
            return client.book(task_id=task.id)

    async with running(runpy.run_path(ROOT / "examples/flights.py")["booker"]) as server:
        assert (await asyncio.to_thread(book, server.url)).euros == 1780


def talk(made, agent, *texts):
    """Sends the first text, answers with the others, and returns the text of the task."""
    with made.a2a_client.Client(agent) as client:
        task = client.send(texts[0])
        for text in texts[1:]:
            task = client.answer(task, text)
    return made.a2a_client.text_of(task)


async def test_an_agent_that_cannot_stream_is_sent_plain_messages(made):
    puppet = Puppet()
    card = t.AgentCard.FromString(puppet.agent.card.SerializeToString())
    card.capabilities.streaming = False
    async with running(replace(puppet.agent, card=card)) as server:
        assert await asyncio.to_thread(talk, made, server.url, "half", "rest") == "first half\nrest"


async def test_an_agent_with_no_card_no_health_and_no_error_details_is_called_by_its_address(made):
    async with over_grpc(Sparse(["SendStreamingMessage", "GetTask"])) as address:
        assert await asyncio.to_thread(talk, made, address, "ask", "this") == "this"
        with await asyncio.to_thread(made.a2a_client.Client, address) as client:
            with pytest.raises(made.errors.TaskNotFoundError):
                await asyncio.to_thread(client.get, "none")
            with pytest.raises(made.errors.MethodNotFoundError):
                await asyncio.to_thread(client.cancel, "none")


def offering(url, version="1.0"):
    interface = {"url": url, "protocolBinding": "GRPC", "protocolVersion": version, "tenant": "trips"}
    scheme = {"apiKeySecurityScheme": {"location": "header", "name": "X-Badge"}}
    return {"supportedInterfaces": [interface], "securitySchemes": {"key": scheme}}


@pytest.fixture
def place_in(made, authority):
    """Where a card that needs a key, and has moved, leads. Nothing connects there."""

    async def locate(card, **access):
        async def serve(request):
            if request.headers.get("x-api-key") != KEY:
                return web.Response(status=401)
            if request.path != "/moved":
                return web.Response(status=307, headers={"location": "/moved"})
            return web.json_response(card)

        async with mock(serve, authority.server_context()) as url:
            shown = made.card.Access(api_key=KEY, ca=authority.path, **access)
            return await asyncio.to_thread(made.card.locate, url, shown)

    return locate


async def test_a_card_gives_the_address_the_tenant_and_the_keys_header(made, place_in):
    found = await place_in(offering("https://agent.example"), follow=True)
    assert found == made.card.Place("agent.example", 443, True, "trips", "X-Badge", can_stream=False)


@pytest.mark.parametrize(
    ("card", "cause"),
    [
        (offering("agent.example:443"), "another host"),
        (offering("grpc://localhost:7"), "no TLS"),
        (offering("unix:///agent"), "no gRPC address"),
        (offering("localhost:7", "0.3"), "a2a-grpc bridge"),
        ([], "no agent card"),
    ],
)
async def test_a_card_that_leads_nowhere_safe_is_refused(place_in, card, cause):
    with pytest.raises(ValueError, match=cause):
        await place_in(card)


WRITES = st.tuples(st.sampled_from("ab"), st.text("xé", min_size=1, max_size=2))
# What becomes of each chunk: it is heard, lost in a break, or followed by a snapshot with its texts apart or joined.
FATES = st.sampled_from(["heard", "lost", "snapshot", "joined"])


@given(st.lists(st.tuples(WRITES, FATES), max_size=12))
def test_the_reader_gets_each_artifacts_text_once_wherever_the_breaks_fall(made, steps):
    truth = Fold(t.Task(id="1", status={"state": t.TASK_STATE_WORKING}))
    fold = made.fold.Fold(made.a2a_pb2.Task())
    told = {}

    def hear(event):
        for news in fold.take(made.a2a_pb2.StreamResponse.FromString(event.SerializeToString())):
            chunk = news.artifact_update.artifact
            for part in chunk.parts:
                told[chunk.artifact_id] = told.get(chunk.artifact_id, "") + part.text

    def whole(artifact):
        return "".join(part.text for part in artifact.parts)

    is_broken = False
    for (id, text), fate in steps:
        update = {"task_id": "1", "artifact": {"artifact_id": id, "parts": [{"text": text}]}, "append": True}
        event = t.StreamResponse(artifact_update=update)
        truth.apply(event)
        if fate == "heard" and not is_broken:
            hear(event)
        elif fate != "lost":
            snapshot = truth.copy()
            for artifact in snapshot.artifacts if fate == "joined" else ():
                artifact.CopyFrom(t.Artifact(artifact_id=artifact.artifact_id, parts=[{"text": whole(artifact)}]))
            hear(t.StreamResponse(task=snapshot))
        is_broken = fate == "lost"
    hear(t.StreamResponse(task=truth.task))
    assert told == {artifact.artifact_id: whole(artifact) for artifact in truth.task.artifacts}
    assert told == {artifact.artifact_id: whole(artifact) for artifact in fold.task.artifacts}

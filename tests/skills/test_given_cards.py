"""An operator gives schemas to an agent that has none, with the card in docs/typed-service.md."""

import asyncio
import json
import re
import shlex
import subprocess

import aiohttp
import pytest

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.skills.extensions import HINTS_URI
from a2a_grpc.values import fill_part, read_value
from tests.support.calls import CURRENT, OLDER, client, collect, running
from tests.support.docs import blocks, commands
from tests.support.processes import Served, need
from tests.support.teams import Files, reloadable
from tests.support.typed import failure, reflected

PAGE = "docs/typed-service.md"
(ADDITION,) = blocks(PAGE, "json")
CARD = json.dumps(json.loads(ADDITION) | {"name": "Travel"})
BOOK = "travel.v1.Travel/Book"
ORDER_TYPE = "application/vnd.travel.order+json"
ORDER = {"city": "Oslo", "seats": 2}
AS_TEXT = '{"city": "Oslo", "seats": 2}'
received = []


@pytest.fixture
def card(tmp_path):
    received.clear()
    (tmp_path / "card.json").write_text(CARD)
    return tmp_path / "card.json"


def old_agent(*input_modes):
    @agent("Travel", input_modes=input_modes)
    async def old(turn):
        received.append([(part.media_type, part.text or read_value(part.data)) for part in turn.message.parts])
        await turn.add_artifact("done")

    return running(old)


def order(content):
    part = t.Part(media_type=ORDER_TYPE)
    fill_part(part, content)
    return part


@pytest.mark.parametrize("store", [None, "memory"])
async def test_bad_input_is_refused_on_every_transport_with_every_path(card, store):
    async with old_agent("*/*") as upstream, running(upstream.url, card=card, store=store) as bridge:
        expected = r"parts\[1\]\.data\.city: is required"
        for dialect in (*CURRENT, *OLDER):
            async with client(bridge, dialect) as calls:
                for content in ({"seats": 0}, '{"seats": 0}', b'{"seats": 0}'):
                    with pytest.raises(e.InvalidParamsError, match=expected) as refused:
                        await calls.send("please", order(content))
                    assert "message.parts[1].data.seats: must be at least 1" in refused.value.message
                with pytest.raises(e.InvalidParamsError, match=expected):
                    await collect(calls.stream("please", order({})))
        async with reflected(bridge) as caller:
            refused = await failure(caller.call(BOOK, {"seats": 0}))
            assert refused.fields == {"city": "is required", "seats": "must be at least 1"}
        assert not received
        async with client(bridge) as calls:
            await calls.send("anything else")
        assert received == [[("", "anything else")]]


@pytest.mark.parametrize("store", [None, "memory"])
@pytest.mark.parametrize(
    ("takes", "parts"),
    [
        ("*/*", [(ORDER_TYPE, ORDER), ("", AS_TEXT)]),
        (ORDER_TYPE, [(ORDER_TYPE, ORDER)]),
        ("application/json", [("application/json", ORDER)]),
        ("text/plain", [("", AS_TEXT)]),
    ],
)
async def test_the_agent_gets_the_input_once_in_a_form_that_it_takes(card, store, takes, parts):
    async with old_agent(takes) as upstream, running(upstream.url, card=card, store=store) as bridge:
        async with reflected(bridge) as caller:
            assert (await caller.stream(f"{BOOK}Stream", ORDER))[-1] == {"result": {"text": "done"}}
            assert await caller.call(BOOK, ORDER) == {"text": "done"}
        assert received == [parts, parts]


@pytest.mark.parametrize("key", ["mimeType", "mediaType"])
async def test_a_part_that_has_its_media_type_in_its_metadata_is_checked(card, key):
    part = t.Part(data={"struct_value": {}}, metadata={key: ORDER_TYPE})
    async with old_agent("*/*") as upstream, running(upstream.url, card=card) as bridge, client(bridge, "0.3") as calls:
        with pytest.raises(e.InvalidParamsError, match="city: is required"):
            await calls.send(part)


async def test_an_agent_that_is_said_to_read_json_gets_no_text(card):
    card.write_text(json.dumps(json.loads(CARD) | {"defaultInputModes": ["text/plain", "application/json"]}))
    async with old_agent("*/*") as upstream, running(upstream.url, card=card) as bridge, reflected(bridge) as caller:
        await caller.call(BOOK, ORDER)
    assert received == [[(ORDER_TYPE, ORDER)]]


async def test_a_card_with_no_name_adds_to_the_agents_own_all_that_the_drafts_ask_for(card):
    card.write_text(ADDITION)
    async with (
        old_agent("text/plain") as upstream,
        running(upstream.url, card=card) as bridge,
        aiohttp.request("GET", f"{bridge.url}/.well-known/agent-card.json") as reply,
    ):
        published = await reply.json()
    skills = {skill["id"]: skill.get("inputModes") for skill in published["skills"]}
    assert (published["name"], skills) == ("Travel", {"old": None, "book": ["text/plain", ORDER_TYPE]})
    assert HINTS_URI in [extension["uri"] for extension in published["capabilities"]["extensions"]]


async def test_a_reload_takes_up_a_changed_schema(card, tmp_path):
    async with (
        old_agent("*/*") as upstream,
        reloadable(Files(tmp_path), upstream=upstream.url, card=card) as bridge,
        reflected(bridge) as caller,
    ):
        await caller.call(BOOK, ORDER)
        card.write_text(CARD.replace('"minimum": 1', '"minimum": 3'))
        await bridge.reload()
        assert (await failure(caller.call(BOOK, ORDER))).fields == {"seats": "must be at least 3"}


@pytest.mark.parametrize(
    ("written", "why"),
    [
        ('"minimum": "1"', "it is not a valid JSON Schema: /properties/seats/minimum"),
        ('"$ref": "seats.json"', ".* nothing is ever fetched"),
    ],
)
async def test_a_schema_that_cannot_be_checked_against_stops_a_start_and_a_reload(card, tmp_path, caplog, written, why):
    cause = f"the input of the skill 'book' cannot be checked: {why}"
    async with (
        old_agent("*/*") as upstream,
        reloadable(Files(tmp_path), upstream=upstream.url, card=card) as bridge,
        reflected(bridge) as caller,
    ):
        card.write_text(CARD.replace('"minimum": 1', written))
        await bridge.reload()
        assert re.search(cause, caplog.text)
        assert (await failure(caller.call(BOOK, ORDER | {"seats": 0}))).fields == {"seats": "must be at least 1"}
        with pytest.raises(e.SetupError, match=cause):
            async with running(upstream.url, card=card):
                pass


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sdk03", "fasta02", "a2aserver"])
async def test_a_real_agent_of_any_generation_takes_a_typed_call(card, real_agent, name):
    card.write_text(ADDITION)
    async with running(real_agent(name).url, card=card) as bridge, reflected(bridge) as caller:
        (service,) = await caller.services()
        echo = await caller.call(f"{service}/Book", ORDER)
        assert AS_TEXT in echo.get("text", "") or echo["data"] == [ORDER]
        assert "Rome" in str((await caller.stream(f"{service}/BookStream", {"city": "Rome"}))[-1]["result"])
        assert list((await failure(caller.call(f"{service}/Book"))).fields) == ["city"]


@pytest.mark.slow
async def test_the_commands_of_the_page_work(card):
    card.write_text(ADDITION)
    async with old_agent("text/plain") as upstream:
        await asyncio.to_thread(run_commands, upstream.url, card.parent)
    assert received == [[("", AS_TEXT)], [("", '{"city": "Oslo"}')]]


def run_commands(url, folder):
    start, *calls = commands(PAGE)
    _, *arguments = shlex.split(start.replace("http://127.0.0.1:9999", url))
    with Served(*arguments, cwd=folder) as bridge:
        for command, expected in zip(calls, ("rpc Book ( .travel.v1.Order )", "done", "done"), strict=True):
            command = command.replace("127.0.0.1:50051", bridge.grpc).replace("http://127.0.0.1:8000", bridge.url)
            tool, *arguments = shlex.split(command)
            assert expected in subprocess.check_output([need(tool), *arguments], text=True)

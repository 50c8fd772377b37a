"""`--agent-card`, tried on `proto`."""

import asyncio
import json
import re

import pytest
from aiohttp import web

from a2a_grpc import types as t
from a2a_grpc.skills.extensions import TypedSkill, add_skill
from a2a_grpc_bridge import codec
from tests.stubs.awkward import awkward_card
from tests.stubs.stage import Puppet, card_file
from tests.stubs.support import attempt, contents, follow, refusal, stubs
from tests.support.calls import running
from tests.support.processes import BIN, need
from tests.support.security import card_of, mock

pytestmark = pytest.mark.slow
TRAVEL = "proto/travel/v1/travel.proto"


def service_of(card, out, *options):
    stubs("proto", out, "--stubs-only", "--agent-card", card, *options)
    return (out / TRAVEL).read_text()


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    return service_of(card_file(folder), folder)


def test_the_service_has_the_descriptions_as_comments(expected):
    assert "// Books a flight.\n  rpc Book(Order) returns (Booking);" in expected
    assert re.search(r"// Where to fly\.\n(  //.*\n)*  optional string city", expected)


async def test_the_example_calls_a_skill_of_the_agent_at_a_url(tmp_path, expected):
    need("grpcurl")
    async with running(Puppet().agent) as server:
        *_, example = await asyncio.to_thread(stubs, "proto", tmp_path, "--agent-card", server.url)
        printed = await asyncio.to_thread(follow, [example], tmp_path, server.grpc)
    assert json.loads(printed)["reference"] == "Oslo-2"
    assert (tmp_path / TRAVEL).read_text() == expected


async def test_a_03_card_behind_tls_and_a_token_gives_the_same_service(tmp_path, authority, expected):
    async with running(Puppet().agent) as server:
        old_card = await card_of(server, headers={})
    del old_card["supportedInterfaces"]

    async def guard(request):
        is_known = request.headers.get("authorization") == "Bearer s3cret-token"
        return web.json_response(old_card) if is_known else web.Response(status=401)

    async with mock(guard, authority.server_context()) as url:
        trust = ("--ca", authority.path)
        line = await asyncio.to_thread(refusal, "proto", "--out", tmp_path, "--agent-card", url, *trust)
        assert "401" in line
        assert contents(tmp_path) == {}
        (tmp_path / "secrets").write_text("A2ACLI_BEARER=s3cret-token")
        assert await asyncio.to_thread(service_of, url, tmp_path, *trust, "--config", tmp_path / "secrets") == expected


def test_a_card_with_no_usable_typed_skill_gets_a_word_and_the_plain_project(tmp_path):
    card = t.AgentCard(name="Far", skills=[{"id": "red\x1b[31m"}])
    schema = {"$ref": "other.json"}
    add_skill(card, TypedSkill(id="red\x1b[31m", input_type="application/far+json", input_schema=schema))
    (tmp_path / "far.json").write_bytes(codec.dumps(codec.encode(card)))
    result = attempt(BIN / "a2a-grpc", "stubs", "proto", "--out", "out", "--agent-card", "far.json", cwd=tmp_path)
    left_out, none = result.stderr.splitlines()
    assert "has no typed method" in left_out
    assert "\x1b" not in left_out
    assert "no typed skills" in none
    assert (tmp_path / "out/buf.gen.yaml").exists()


@pytest.mark.parametrize(("text", "cause"), [("{", "is not JSON"), ("{}", "name: is required"), (None, "no card at")])
def test_a_file_that_is_no_card_is_refused_in_one_line(tmp_path, text, cause):
    if text:
        (tmp_path / "card.json").write_text(text)
    assert cause in refusal("proto", "--out", tmp_path / "out", "--agent-card", tmp_path / "card.json")
    assert not (tmp_path / "out").exists()


def test_the_nearest_env_file_is_read_only_for_a_card(tmp_path):
    (tmp_path / ".env").write_bytes(b"\xff")
    command = (BIN / "a2a-grpc", "stubs", "proto", "--stubs-only", "--out", "out")
    assert attempt(*command, cwd=tmp_path).returncode == 0
    assert ".env" in attempt(*command, "--agent-card", card_file(tmp_path), cwd=tmp_path).stderr


def test_a_card_does_not_go_with_protocol_03(tmp_path):
    options = ("--agent-card", card_file(tmp_path), "--protocol", "0.3")
    assert "--protocol 1.0" in refusal("proto", "--out", tmp_path / "out", *options)


def test_agents_share_a_folder_and_their_names_stay_inside_it(tmp_path):
    out = tmp_path / "deep/out"
    stubs("proto", out, "--agent-card", card_file(tmp_path))
    stubs("proto", out, "--agent-card", awkward_card(tmp_path))
    assert {TRAVEL, "proto/shop_js/v1/shopjs.proto", "example.sh"} <= contents(out).keys()
    assert [path.name for path in out.parent.iterdir()] == ["out"]
    stubs("proto", out)
    assert not (out / "example.sh").exists()

"""`probe` separates what it confirmed from what it guessed."""

import asyncio
import json

import pytest
from aiohttp import web

from a2a_grpc.demo import demo
from tests.support.calls import running
from tests.support.picky import BASE, Picky, listening
from tests.support.processes import run_cli
from tests.support.scripted import scripted

pytestmark = pytest.mark.slow


async def probe(*arguments):
    result = await asyncio.to_thread(run_cli, "probe", *arguments, "-o", "json")
    return result.returncode, json.loads(result.stdout), result.stderr


async def test_nothing_is_guessed_or_repaired_for_a_correct_agent():
    async with running(demo) as agent:
        code, report, _ = await probe(agent.url, "--send", "hi")
    assert (code, report["confirmed"], report["guesses"], report["repaired"]) == (0, True, [], [])
    assert report["send"] == {"state": "completed", "answer": "hi"}
    assert "exactly as 1.0 says" in report["evidence"][0]


async def test_an_agent_that_answers_no_read_is_confirmed_only_by_a_send():
    agent = Picky("1.0", has=("send",))
    async with listening(agent.handle) as origin:
        code, report, complaint = await probe(origin + BASE)
        assert (code, report["confirmed"], report["evidence"], agent.ran) == (1, False, [], [])
        assert "--send" in complaint
        code, report, _ = await probe(origin + BASE, "--send", "hi")
    assert (code, report["confirmed"], report["dialect"], len(agent.ran)) == (0, True, "1.0", 1)
    assert (report["evidence"], report["guesses"]) == (["it takes SendMessage"], [])
    assert any("spelled as in 0.3" in repair for repair in report["repaired"])


@pytest.mark.parametrize("status", [401, 404, 500])
async def test_a_card_alone_confirms_nothing(status):
    async with scripted("0.3") as agent:
        agent.gate = lambda r: None if "well-known" in r.path else web.Response(status=status)
        code, report, _ = await probe(agent.url)
    assert (code, report["confirmed"], report["dialect"]) == (1, False, "0.3")
    assert "go by its card" in report["guesses"][0]


async def test_a_send_that_fails_is_reported_and_fails_the_probe():
    agent = Picky(failure=(200, {"error": {"code": -32050, "message": "out of stock"}}))
    async with listening(agent.handle) as origin:
        result = await asyncio.to_thread(run_cli, "probe", origin + BASE, "--send", "hi")
    assert (result.returncode, len(agent.ran)) == (1, 1)
    assert "failed: out of stock" in result.stdout
    assert "the dialect is a guess" in result.stdout

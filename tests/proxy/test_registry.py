"""/.well-known/agents.json, and `a2a-grpc agents`."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from a2a_grpc.demo import demo
from tests.support.calls import eventually, running
from tests.support.docs import blocks
from tests.support.operating import fetch
from tests.support.processes import free_port, run_cli
from tests.support.security import ALICE, BOB, mock

INDEX = "/.well-known/agents.json"
CARDS = {
    "flights": (
        "Flight desk",
        "Books seats.",
        ("search", "Find flights", "By the Straße to a café", ["Travel", "air"]),
    ),
    "hotels": ("Hotels", "Rooms\n\x1b[2J[bold]cheap", ("book", "Book a room", "Reserves.", ["travel", "city break"])),
    "payroll": ("Payroll", "Pays for travel.", ("pay", "Pay", "Monthly.", ["hr"])),
}


@asynccontextmanager
async def registry(folder, keys, **options):
    async with running(demo) as upstream:
        agents = {}
        for name, (title, description, skill) in CARDS.items():
            skills = [dict(zip(("id", "name", "description", "tags"), skill, strict=True))]
            card = folder / f"{name}.json"
            card.write_text(json.dumps({"name": title, "description": description, "skills": skills}))
            agents[name] = {"upstream": upstream.url, "card": card}
        agents["payroll"]["require_scopes"] = ["hr"]
        agents["hotels"]["require_scopes"] = {"CancelTask": "manager"}
        agents["down"] = {"upstream": f"http://127.0.0.1:{free_port()}"}
        options |= {"store": "memory", "api_keys": keys, "grant_scopes": {"alice": "hr"}}
        async with running(None, agents=agents, **options) as bridge:

            async def has_found_them():
                listed = (await fetch(bridge.url + INDEX, ALICE)).json["agents"]
                return sum(entry["ready"] for entry in listed) == len(CARDS)

            await eventually(has_found_them)
            yield bridge


async def names(bridge, query="", headers=ALICE):
    reply = await fetch(f"{bridge.url}{INDEX}?{query}", headers)
    assert reply.headers["cache-control"] == "no-store"
    return " ".join(entry["name"] for entry in reply.json["agents"])


async def test_a_search_finds_the_agents_that_meet_every_term_in_any_letter_case(tmp_path, keys):
    found = {
        "": "flights hotels payroll down",
        "q=&tag=&skill=&other=1": "flights hotels payroll down",
        "q=TRAVEL": "flights hotels payroll",
        "q=seats+desk": "flights",
        "q=seats&q=rooms": "",
        "q=STRASSE CAFE%CC%81": "flights",
        "q=DOWN": "down",
        "q=.*": "",
        "q=%FF": "",
        "tag=TRAVEL": "flights hotels",
        "tag=trav": "",
        "tag=city+break": "hotels",
        "tag=travel&tag=air": "flights",
        "skill=BOOK": "hotels",
        "skill=find+flights": "flights",
        "skill=book&tag=air": "",
    }
    async with registry(tmp_path, keys) as bridge:
        assert {query: await names(bridge, query) for query in found} == found
        flights, *_, down = (await fetch(bridge.url + INDEX)).json["agents"]
        assert list(flights) == ["name", "ready", "cardUrl", "card"]
        assert down == {"name": "down", "ready": False, "cardUrl": f"{bridge.url}/down/.well-known/agent-card.json"}
        too_long = await fetch(f"{bridge.url}{INDEX}?q={'+'.join(map(str, range(51)))}")
        assert too_long.status == 400
        assert "at most 50" in too_long.text


async def test_an_agent_is_listed_only_for_those_who_may_send_to_it(tmp_path, keys):
    async with registry(tmp_path, keys, audit_log=tmp_path / "audit") as bridge:
        for headers in ({}, BOB, {"x-api-key": "wrong"}):
            assert await names(bridge, "", headers) == "flights hotels down"
            assert await names(bridge, "q=payroll", headers) == ""
    lines = map(json.loads, (tmp_path / "audit").read_text().splitlines())
    assert [(line["operation"], line["status"]) for line in lines] == 2 * [("ListAgents", "UNAUTHENTICATED")]


def agents(*arguments):
    return asyncio.to_thread(run_cli, "agents", *arguments)


@pytest.mark.slow
async def test_the_command_shows_a_table_or_json_for_its_credentials(tmp_path, keys):
    async with registry(tmp_path, keys) as bridge:
        (documented,) = [block for block in blocks("docs/configuration.md", "text") if "a2a-grpc agents" in block]
        command, *table = documented.splitlines()
        shown = await agents(*command.replace("http://127.0.0.1:8000", bridge.url).split()[3:])
        assert shown.stdout.splitlines() == table
        assert r"Rooms \x1b[2J[bold]cheap" in (await agents(bridge.url.removeprefix("http://"))).stdout
        as_json = await agents(bridge.url + INDEX, "--api-key", "key-of-alice", "--skill", "pay", "-o", "json")
        assert json.loads(as_json.stdout) == (await fetch(f"{bridge.url}{INDEX}?skill=pay", ALICE)).json
        refused = await agents(bridge.url, "--api-key", "wrong")
        assert (refused.returncode, refused.stdout, refused.stderr) == (4, "", "error: the API key is not valid\n")


@pytest.mark.slow
async def test_the_command_says_so_where_there_is_no_registry():
    async def something_else(request):
        return web.json_response({"agents": ["a"]})

    async with mock(something_else) as url:
        shown = await agents(url)
    assert (shown.returncode, shown.stderr) == (3, f"error: there is no list of agents at {url}{INDEX}\n")

"""Agents whose card is somewhere unusual, or nowhere."""

import pytest
from aiohttp import web

from a2a_grpc import errors as e
from a2a_grpc_bridge import connect
from tests.support.scripted import old_task, scripted
from tests.support.security import Key


def hides_card(request):
    return web.Response(status=404) if request.method == "GET" else None


async def test_a_card_that_is_chosen_by_a_query_is_found_from_the_agents_address():
    async with scripted("0.3") as agent:
        agent.gate = lambda r: None if r.query.get("assistant_id") == "the one" else hides_card(r)
        async with connect(f"{agent.url}/a2a/the%20one") as remote:
            assert remote.card.name == "scripted"


@pytest.mark.parametrize("path", ["", "/agents/one"])
async def test_an_agent_with_no_card_is_called_if_it_answers_a_probe(path):
    async with scripted("0.3") as agent:
        agent.gate = hides_card
        agent.methods["message/send"] = lambda params: old_task("completed", "done")
        async with connect(agent.url + path) as remote:
            assert (await remote.send("hi")).text == "done"


async def test_no_card_is_made_up_where_a_signed_one_is_required(tmp_path):
    _, public = Key(id="agent").files(tmp_path)
    async with scripted("0.3") as agent:
        agent.gate = hides_card
        with pytest.raises(e.InvalidAgentResponseError, match="has no card"):
            async with connect(agent.url, trusted_keys=public):
                pass


async def test_an_agent_at_the_usual_mount_is_found_though_its_card_names_only_the_host():
    async with scripted("0.3") as agent:
        agent.gate = lambda r: None if r.method == "GET" or r.path == "/a2a" else web.Response(status=404)
        agent.methods["message/send"] = lambda params: old_task("completed", "done")
        async with connect(agent.url) as remote:
            assert (await remote.send("hi")).text == "done"

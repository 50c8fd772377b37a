"""Without authentication, a task belongs to the credentials that made it. The agent's card says which those are."""

import pytest
from aiohttp import web

from a2a_grpc import errors as e
from tests.support.calls import client, texts
from tests.support.scripted import old_task, scripted
from tests.support.teams import Files, reloadable


async def test_a_task_stays_its_owners_across_a_reload_while_the_agent_is_down(tmp_path):
    async def finish(params):
        yield old_task("completed", "private")

    async with scripted("0.3") as agent:
        agent.card["securitySchemes"] = {"key": {"type": "apiKey", "in": "header", "name": "X-Team-Key"}}
        agent.methods["message/stream"] = finish
        async with (
            reloadable(Files(tmp_path), upstream=agent.url, store="memory") as bridge,
            client(bridge, headers={"x-team-key": "red"}) as owner,
            client(bridge) as stranger,
        ):
            task = await owner.send("hello")
            agent.gate = lambda request: web.Response(status=503)
            await bridge.reload(upstream_headers={"X-Gateway": "new"})
            assert texts(await owner.get(task.id)) == ["private"]
            with pytest.raises(e.TaskNotFoundError):
                await stranger.get(task.id)

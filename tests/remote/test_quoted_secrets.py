"""An agent's error may quote the bridge's own credentials, which no caller may learn."""

import pytest
from aiohttp import web

from a2a_grpc import errors as e
from tests.support.calls import client, collect, running
from tests.support.scripted import Refusal, scripted
from tests.support.security import witness

SECRET = "key-of-the-bridge"
OWN = {"upstream_headers": {"Authorization": f"Bearer {SECRET}"}}


async def check_is_masked(bridge):
    async with client(bridge) as calls:
        for attempt in (lambda: calls.send("hello"), lambda: collect(calls.stream("hello"))):
            with pytest.raises(e.A2AError) as raised:
                await attempt()
            told = f"{raised.value.message} {raised.value.wire_details()}"
            assert "*** is over its quota" in told
            assert SECRET not in told


@pytest.mark.parametrize("store", [None, "memory"])
async def test_an_error_in_a_reply_that_succeeded_is_masked(store):
    def refuse(params):
        words = f"{SECRET} is over its quota"
        raise Refusal({"code": -32000, "message": words, "data": {"causes": [{"why": words}]}})

    async with scripted("0.3") as agent, running(agent.url, store=store, **OWN) as bridge:
        agent.methods |= {"message/send": refuse, "message/stream": refuse}
        await check_is_masked(bridge)


async def test_a_grpc_status_is_masked():
    def refuse(call):
        raise e.PermissionDeniedError(f"{call.headers.get('authorization')} is over its quota")

    async with running(witness, authenticate=refuse) as agent, running(agent.url, dialect="grpc", **OWN) as bridge:
        await check_is_masked(bridge)


async def test_a_challenge_is_masked():
    challenge = {"www-authenticate": f'Bearer error_description="{SECRET} is over its quota"'}
    async with scripted("0.3") as agent, running(agent.url, **OWN) as bridge:
        agent.gate = lambda request: web.Response(status=403, headers=challenge) if request.method == "POST" else None
        await check_is_masked(bridge)

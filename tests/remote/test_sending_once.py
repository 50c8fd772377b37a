"""A stream that has begun shows that the send may have run, even if none of its events could be read."""

import json

import pytest
from aiohttp import web

from a2a_grpc import errors as e
from a2a_grpc_bridge import connect
from tests.support.scripted import ERROR_INFO, old_task, scripted

UNAUTHENTICATED = e.UnauthenticatedError("the token has expired")
ERRORS = {
    "no method": {"code": -32601, "message": "Method not found"},
    "no streaming": {"code": -32004, "message": "the model cannot stream"},
    "no credentials": {
        "code": UNAUTHENTICATED.code,
        "message": UNAUTHENTICATED.message,
        "data": [ERROR_INFO | {"domain": UNAUTHENTICATED.domain, "reason": UNAUTHENTICATED.reason}],
    },
}


class Tokens:
    def __init__(self):
        self.number = 0

    def __call__(self):
        return {"authorization": f"Bearer {self.number}"}

    def drop(self, refused):
        self.number += 1


def not_found(body):
    code = -32001 if body["method"] == "tasks/get" else -32601
    return web.json_response({"jsonrpc": "2.0", "id": body["id"], "error": {"code": code, "message": "no"}})


def sse(body, *events):
    text = "".join(f"data: {json.dumps({'jsonrpc': '2.0', 'id': body['id']} | event)}\n\n" for event in events)
    return web.Response(text=text, content_type="text/event-stream")


@pytest.mark.parametrize("error", ERRORS)
async def test_a_send_is_not_repeated_for_an_error_that_follows_skipped_events(error):
    sends = []

    async def think_and_fail(request, body):
        if not body["method"].startswith("message/"):
            return not_found(body)
        sends.append(body["method"])
        return sse(body, {"result": {"kind": "thought", "text": "calling a tool"}}, {"error": ERRORS[error]})

    async with scripted("0.3") as agent:
        agent.answer_with = think_and_fail
        async with connect(agent.url, credentials=Tokens()) as client:
            for count in (1, 2):
                with pytest.raises(e.A2AError):
                    await client.send("hello")
                assert sends == ["message/stream"] * count


async def test_a_method_that_is_missed_in_the_middle_of_a_stream_is_not_the_agents_own():
    methods = []

    async def call_a_tool(request, body):
        methods.append(body["method"])
        if body["method"] != "message/stream":
            return not_found(body)
        return sse(body, {"result": old_task("working")}, {"error": ERRORS["no method"]})

    async with scripted("0.3") as agent:
        agent.answer_with = call_a_tool
        async with connect(agent.url) as client:
            for _ in range(2):
                with pytest.raises(e.A2AError, match="Method not found") as raised:
                    await client.send("hello")
                assert raised.value.metadata["taskId"] == "t1"
    assert [method for method in methods if method.startswith("message/")] == ["message/stream"] * 2

"""A unary call over HTTP ends with its caller, on our listener and under another server."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from fastapi import FastAPI
from yarl import URL

from a2a_grpc import agent
from a2a_grpc import types as t
from a2a_grpc_bridge import asgi_app
from tests.support.calls import client, eventually, running, texts
from tests.support.operating import metric, under_uvicorn
from tests.support.scripted import old_task, scripted

MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}


def raw(verb, path, body=None):
    data = json.dumps(body) if body else ""
    head = f"{verb} {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: {len(data)}"
    return f"{head}\r\n\r\n{data}".encode()


@asynccontextmanager
async def bridge_to(url, host):
    if host == "our listener":
        async with running(url) as server:
            yield server
        return
    a2a = asgi_app(url, grace=0)
    outer = FastAPI(lifespan=a2a.lifespan)
    outer.middleware("http")(lambda request, onward: onward(request))
    outer.mount("", a2a)
    async with under_uvicorn(outer if host == "middleware" else a2a) as address:
        yield SimpleNamespace(url=address)


@asynccontextmanager
async def abandoned(server, request):
    _, writer = await asyncio.open_connection("127.0.0.1", URL(server.url).port)
    writer.write(request)
    try:
        yield
    finally:
        writer.close()


def counted(server, operation):
    return eventually(lambda: metric(server, "a2a_calls_total", operation=operation, status="CANCELLED"))


GETS = {
    "rest": raw("GET", "/tasks/hung"),
    "rest-0.3": raw("GET", "/v1/tasks/hung"),
    "jsonrpc": raw("POST", "/", {"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "hung"}}),
    "pipelined": raw("GET", "/tasks/hung") + raw("GET", "/healthz"),
}


@pytest.mark.parametrize(
    ("host", "way"), [*(("our listener", way) for way in GETS), ("uvicorn", "rest"), ("middleware", "jsonrpc")]
)
@pytest.mark.slow
async def test_a_read_of_a_hung_agent_ends_with_its_caller(host, way, caplog):
    reached, dropped = asyncio.Event(), asyncio.Event()
    async with scripted("0.3") as hung:
        usual = hung.methods["tasks/get"]

        async def get(params):
            if params["id"] != "hung":
                return usual(params)
            reached.set()
            try:
                await asyncio.Future()
            finally:
                dropped.set()

        hung.methods["tasks/get"] = get
        async with bridge_to(hung.url, host) as server:
            async with abandoned(server, GETS[way]):
                await eventually(reached.is_set)
            await eventually(dropped.is_set)
            assert await counted(server, "GetTask") == 1
    assert "Traceback" not in caplog.text


async def test_polling_for_a_blocking_send_ends_with_its_caller():
    async with scripted("0.3") as slow:
        slow.card["capabilities"] = {}
        slow.tasks["t1"] = old_task("working")
        slow.methods["message/send"] = lambda params: old_task("working")

        def polls():
            return sum(call.params["id"] == "t1" for call in slow.calls("tasks/get"))

        async with running(slow.url) as server:
            async with abandoned(server, raw("POST", "/message:send", {"message": MESSAGE})):
                await eventually(polls)
            await counted(server, "SendMessage")
            await asyncio.sleep(0.2)  # For a poll that was on its way.
            before = polls()
            await asyncio.sleep(1.5)
            assert polls() == before


async def test_a_turn_outlives_its_caller_and_a_caller_that_stays_is_answered():
    started, finish = [], asyncio.Event()

    @agent()
    async def patient(turn):
        started.append(turn.task_id)
        await finish.wait()
        return "done"

    async with running(patient) as server, client(server, "http+json") as calls:
        staying = asyncio.create_task(calls.send("hi"))
        async with abandoned(server, raw("POST", "/message:send", {"message": MESSAGE})):
            await eventually(lambda: len(started) == 2)
        assert await counted(server, "SendMessage") == 1
        finish.set()
        assert texts(await staying) == ["done"]

        async def both_completed():
            return (await calls.list(status=t.TASK_STATE_COMPLETED)).total_size == 2

        await eventually(both_completed)

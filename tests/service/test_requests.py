"""A caller's own request is as it was after any call."""

from contextlib import asynccontextmanager

import pytest

from a2a_grpc import Call
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc.testing import LocalAgent
from a2a_grpc_bridge import connect
from tests.support.calls import collect, request, running


@asynccontextmanager
async def service_of(door):
    if door == "local":
        async with LocalAgent(demo) as agent:
            yield agent.service
    else:
        async with running(demo) as server, connect(server.url, transports=door) as remote:
            yield remote.service


@pytest.mark.parametrize("door", ["local", "GRPC", "JSONRPC"])
async def test_the_same_request_can_be_sent_twice(door):
    sent = request("hello", message_id="m", history_length=1)
    listing = t.ListTasksRequest(page_size=0)
    async with service_of(door) as service:
        first = await service.send_message(sent, Call())
        second = await collect(service.send_streaming_message(sent, Call()))
        await service.list_tasks(listing, Call())
    assert first.task.id != second[0].task.id
    assert (sent, listing) == (request("hello", message_id="m", history_length=1), t.ListTasksRequest(page_size=0))

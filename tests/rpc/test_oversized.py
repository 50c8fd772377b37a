"""gRPC libraries refuse a large message in words of their own. None of them may pass for a busy agent."""

from contextlib import asynccontextmanager

import grpc
import pytest

from a2a_grpc import Call
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.transport import SERVICES
from a2a_grpc.transport.client import GrpcClient

LIMIT = 100_000


@asynccontextmanager
async def client_of(get_task, compression=None):
    methods = {"GetTask": grpc.unary_unary_rpc_method_handler(get_task)}
    handler = grpc.method_handlers_generic_handler(SERVICES["1.0"], methods)
    server = grpc.aio.server(handlers=[handler], compression=compression)
    client = GrpcClient(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", max_message_size=LIMIT)
    await server.start()
    try:
        yield client
    finally:
        await client.close()
        await server.stop(0)


async def refusal_of(client):
    with pytest.raises(e.ResourceExhaustedError) as caught:
        await client.get_task(t.GetTaskRequest(id="a"), Call())
    return caught.value


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
async def test_a_reply_past_the_limit_names_it_even_if_it_came_compressed(compression):
    async def get_task(request, context):
        return t.Task(id="x" * 10 * LIMIT).SerializeToString()

    async with client_of(get_task, compression) as client:
        error = await refusal_of(client)
    assert error.metadata == {"limit": "max_message_size"}
    assert error.symptom is None


@pytest.mark.parametrize(
    ("words", "symptom"),
    [
        ("grpc: received message larger than max (5000000 vs. 4194304)", None),
        ("grpc: received message after decompression larger than max 4194304", None),
        ("Received message larger than max (5000000 vs 4194304)", None),
        ("Received message that decompresses to a size larger than 4194304", None),
        ("gRPC message exceeds maximum size 4194304: 5000000", None),
        ("Received message exceeds the maximum configured message size.", None),
        ("too many calls", e.Symptom.BUSY),
    ],
)
async def test_an_agent_that_finds_a_request_too_large_is_not_taken_for_busy(words, symptom):
    async def get_task(request, context):
        await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, words)

    async with client_of(get_task) as client:
        assert (await refusal_of(client)).symptom is symptom

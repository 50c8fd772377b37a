"""`sdk_bridge URL`: gRPC in front of a JSON-RPC agent, written the shortest way on the official SDK.

It has no validation and no error mapping, so a complete bridge on the SDK would cost more.
"""

import sys
from collections.abc import AsyncIterator
from typing import Any

import httpx
import uvloop
from a2a.client.transports.jsonrpc import JsonRpcTransport
from a2a.types import a2a_pb2, a2a_pb2_grpc

from benchmarks.peers import grpc_server, listen


class Bridge(a2a_pb2_grpc.A2AServiceServicer):
    def __init__(self, upstream: JsonRpcTransport) -> None:
        self.upstream = upstream

    async def SendMessage(self, request: Any, context: Any) -> Any:
        return await self.upstream.send_message(request)

    async def SendStreamingMessage(self, request: Any, context: Any) -> AsyncIterator[Any]:
        async for event in self.upstream.send_message_streaming(request):
            yield event


async def main(url: str) -> None:
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
    async with httpx.AsyncClient(headers={"A2A-Version": "1.0"}, limits=limits, timeout=120, trust_env=False) as client:
        server = grpc_server()
        a2a_pb2_grpc.add_A2AServiceServicer_to_server(
            Bridge(JsonRpcTransport(client, a2a_pb2.AgentCard(), url)), server
        )
        await listen(server)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))

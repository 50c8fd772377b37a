"""The servers that ours is compared with. Each listens on free loopback ports and prints them."""

import logging
import os
import socket
from typing import Any

import grpc
import uvicorn

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"  # The SDK reads it at import.
logging.disable(logging.CRITICAL)


def grpc_server() -> grpc.aio.Server:
    return grpc.aio.server(options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", 64 * 2**20)])


async def listen(server: grpc.aio.Server, app: Any = None) -> None:
    """Serves gRPC, and the ASGI app if there is one, until the process is ended."""
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    if app is None:
        print(f"gRPC  127.0.0.1:{port}\nHTTP  none", flush=True)
        await server.wait_for_termination()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"gRPC  127.0.0.1:{port}\nHTTP  http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        config = uvicorn.Config(app, http="httptools", lifespan="off", access_log=False, log_level="critical")
        await uvicorn.Server(config).serve([listener])

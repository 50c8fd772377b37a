"""Puts an assembly on its ports, and takes it down gracefully."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

from a2a_grpc.errors import SetupError
from a2a_grpc.memory import return_memory_after_bursts
from a2a_grpc.transport.server import GrpcServer
from a2a_grpc_bridge.app.assembly import Assembly, Parts
from a2a_grpc_bridge.app.plan import Plan
from a2a_grpc_bridge.hosts import is_loopback, reachable
from a2a_grpc_bridge.security.exposure import check_exposure
from a2a_grpc_bridge.security.tls import LiveTls, ServerTls, server_tls
from a2a_grpc_bridge.server.listener import HttpListener, bind, http2_connection
from a2a_grpc_bridge.server.publishing import Publisher
from a2a_grpc_bridge.server.terms import Terms
from a2a_grpc_bridge.settings import Settings

logger = logging.getLogger("a2a_grpc")


@dataclass(frozen=True)
class Server:
    url: str
    """Of the card, JSON-RPC, HTTP+JSON, Connect and gRPC-Web."""
    grpc: str
    """As `host:port`. With `grpc="off"` it is the HTTP port's if that has `http2`, and else empty."""


@dataclass(frozen=True)
class Listening:
    server: Server
    parts: Parts
    tls: LiveTls | None


def check_listeners(plan: Plan) -> ServerTls | None:
    """The part of a plan that only a server with its own ports needs. It opens none."""
    settings = plan.settings
    check_exposure(settings, plan.authenticator is not None)
    if settings.http2:
        http2_connection()
    elif settings.public_grpc and not settings.grpc_port:
        raise SetupError("public_grpc names gRPC, which is off: give http2 too, or leave it out")
    if not settings.tls_cert:
        return None
    return server_tls(settings.tls_cert, settings.tls_key, settings.tls_client_ca, settings.http2)


def _grpc_is_hidden(settings: Settings) -> bool:
    """Whether those who read the card at its public address could not reach the gRPC port."""
    remote = settings.public_url and not is_loopback(urlsplit(settings.public_url).hostname or "")
    return bool(remote) and not settings.public_grpc and is_loopback(settings.grpc.rpartition(":")[0])


def _bind(address: str, option: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    return bind(host, int(port), option)


def _with_port(address: str, port: int) -> str:
    return f"{address.rpartition(':')[0]}:{port}"


async def _start_grpcio(parts: Parts, settings: Settings, tls: LiveTls | None, stack: AsyncExitStack) -> str:
    server = GrpcServer(parts.methods, settings.limits, settings.max_connection_age)
    port = await server.start(settings.grpc, tls.grpc_credentials() if tls else None)
    address = _with_port(settings.grpc, port)
    stack.push_async_callback(server.stop, 1)
    if _grpc_is_hidden(settings):
        logger.warning("the card leaves out gRPC, which listens on loopback: set public_grpc as well as public_url")
    else:
        parts.publisher.grpc_address = address
    return address


def _share_http_port(publisher: Publisher, settings: Settings) -> str:
    if urlsplit(settings.public_url or "").path.strip("/") and not settings.public_grpc:
        logger.warning("the card leaves out gRPC, which cannot be served below the path of public_url: set public_grpc")
    else:
        publisher.grpc_shares_port = True
    return publisher.http_address


@asynccontextmanager
async def listen(assembly: Assembly) -> AsyncIterator[Listening]:
    settings = assembly.plan.settings
    files = check_listeners(assembly.plan)
    tls = LiveTls.starting_with(files) if files else None
    async with AsyncExitStack() as stack:
        listening = stack.enter_context(_bind(settings.http, "--http"))
        if settings.grpc_port:
            # gRPC would only log the cause, and would settle for one of a name's addresses.
            _bind(settings.grpc_port, "--grpc").close()
        assembly.open_audit(stack)
        opened = await stack.enter_async_context(AsyncExitStack())
        parts = await assembly.open(opened)
        stack.callback(asyncio.create_task(return_memory_after_bursts(settings.limits.budget)).cancel)
        publisher = parts.publisher
        publisher.http_address = _with_port(settings.http, listening.getsockname()[1])
        grpc_address = ""
        if settings.grpc_port:
            grpc_address = await _start_grpcio(parts, settings, tls, stack)
        elif settings.http2:
            grpc_address = _share_http_port(publisher, settings)
        terms = Terms(
            app=parts.http,
            limits=settings.limits,
            http2=settings.http2,
            max_connection_age=settings.max_connection_age,
        )
        http = HttpListener(terms, tls)
        await http.start(listening)
        stack.push_async_callback(http.stop)
        stack.callback(parts.methods.health.close)
        # The listeners stay open while turns finish, so that their callers hear how they ended.
        stack.push_async_callback(opened.aclose)
        assembly.announce()
        url = f"{'https' if tls else 'http'}://{reachable(publisher.http_address, 'localhost')}"
        yield Listening(Server(url, reachable(grpc_address, "localhost")), parts, tls)

"""Puts an application on its ports, and takes it down gracefully."""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

import grpc

from a2a_grpc.errors import SetupError
from a2a_grpc.memory import return_memory_after_bursts, share_one_heap
from a2a_grpc.open_files import raise_open_files
from a2a_grpc.transport.server import GrpcServer
from a2a_grpc_bridge.app.application import Application
from a2a_grpc_bridge.app.assembly import Assembly, Parts
from a2a_grpc_bridge.hosts import is_loopback, reachable
from a2a_grpc_bridge.observe.logs import configure_logging
from a2a_grpc_bridge.security.exposure import check_exposure
from a2a_grpc_bridge.security.tls import server_tls
from a2a_grpc_bridge.server.listener import HttpListener, bind, http2_connection
from a2a_grpc_bridge.server.publishing import Publisher
from a2a_grpc_bridge.server.terms import Terms
from a2a_grpc_bridge.settings import Settings, load_settings, misspelled_variables

logger = logging.getLogger("a2a_grpc")
T = TypeVar("T")


@dataclass(frozen=True)
class Server:
    url: str
    """Of the card, JSON-RPC, HTTP+JSON, Connect and gRPC-Web."""
    grpc: str
    """As `host:port`. With `grpc="off"` it is the HTTP port's if that has `http2`, and else empty."""


def _prepare(agent: Any, options: dict[str, Any]) -> tuple[Any, Settings]:
    if isinstance(agent, str):
        return None, load_settings(**options | {"upstream": agent})
    return agent, load_settings(**options)


def asgi_app(agent: Any, **options: Any) -> Application:
    """An agent's HTTP side, to run under any ASGI server or to mount in Starlette or FastAPI.

    `agent` is an `@agent`, an a2a-sdk executor, or the address of an agent to bridge. The options are the
    command line's, with underscores.
    """
    return Application(Assembly(*_prepare(agent, options)))


def _grpc_is_hidden(settings: Settings) -> bool:
    """Whether those who read the card at its public address could not reach the gRPC port."""
    remote = settings.public_url and not is_loopback(urlsplit(settings.public_url).hostname or "")
    return bool(remote) and not settings.public_grpc and is_loopback(settings.grpc.rpartition(":")[0])


def serving(agent: Any, **options: Any) -> AbstractAsyncContextManager[Server]:
    """Serves an agent on gRPC and HTTP for the length of an `async with`. Arguments are as for `asgi_app`."""
    return _listening(*_prepare(agent, options))


def _check_ports(settings: Settings) -> None:
    if settings.http2:
        http2_connection()
    elif settings.public_grpc and not settings.grpc_port:
        raise SetupError("public_grpc names gRPC, which is off: give http2 too, or leave it out")


def _bind(address: str, option: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    return bind(host, int(port), option)


def _with_port(address: str, port: int) -> str:
    return f"{address.rpartition(':')[0]}:{port}"


async def _start_grpcio(
    parts: Parts, settings: Settings, tls: grpc.ServerCredentials | None, stack: AsyncExitStack
) -> str:
    server = GrpcServer(parts.methods, settings.limits, settings.max_connection_age)
    address = _with_port(settings.grpc, await server.start(settings.grpc, tls))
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
async def _listening(agent: Any, settings: Settings) -> AsyncIterator[Server]:
    assembly = Assembly(agent, settings)
    check_exposure(settings, assembly.authenticates)
    _check_ports(settings)
    tls = grpc_tls = None
    if settings.tls_cert:
        tls, grpc_tls = server_tls(settings.tls_cert, settings.tls_key, settings.tls_client_ca)
    async with AsyncExitStack() as stack:
        listening = stack.enter_context(_bind(settings.http, "--http"))
        if settings.grpc_port:
            # gRPC would only log the cause, and would settle for one of a name's addresses.
            _bind(settings.grpc_port, "--grpc").close()
        opened = await stack.enter_async_context(AsyncExitStack())
        parts = await assembly.open(opened)
        stack.callback(asyncio.create_task(return_memory_after_bursts(settings.limits.budget)).cancel)
        publisher = parts.publisher
        publisher.http_address = _with_port(settings.http, listening.getsockname()[1])
        grpc_address = ""
        if settings.grpc_port:
            grpc_address = await _start_grpcio(parts, settings, grpc_tls, stack)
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
        url = f"{'https' if tls else 'http'}://{reachable(publisher.http_address, 'localhost')}"
        yield Server(url, reachable(grpc_address, "localhost"))


def run(main: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, on uvloop where there is one."""
    try:
        import uvloop
    except ModuleNotFoundError:
        return asyncio.run(main)
    return uvloop.run(main)


def serve(agent: Any, *, on_ready: Callable[[Server], object] = lambda server: None, **options: Any) -> None:
    """Serves an agent until SIGTERM or Ctrl-C. Arguments are as for `asgi_app`."""
    serve_until_stopped(*_prepare(agent, options), on_ready)


def serve_until_stopped(agent: Any, settings: Settings, on_ready: Callable[[Server], object]) -> None:
    configure_logging(settings.log_level, settings.log_format, force="log_format" in settings.model_fields_set)
    for doubt in misspelled_variables():
        logger.warning("%s", doubt)
    if agent is None:  # An executor may have busy threads of its own, which would wait for each other.
        share_one_heap()

    async def main() -> None:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()

        def begin_stopping() -> None:
            stop.set()
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C does not wait.

        with suppress(NotImplementedError, RuntimeError, ValueError):  # Windows, or not the main thread.
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, begin_stopping)
        async with _listening(agent, settings) as server:
            raise_open_files(settings.limits)  # Its warning must not come before a mistake's one line.
            gc.freeze()  # What is loaded by now lives for good, and need not be scanned again.
            gc.set_threshold(20_000)  # At the default of 700, the objects of calls in flight are scanned over and over.
            on_ready(server)
            await stop.wait()
            logger.info("stopping; running turns have %g s to finish", settings.grace)

    run(main())

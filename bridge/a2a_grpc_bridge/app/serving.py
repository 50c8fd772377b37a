"""Puts an application on its two ports, and takes it down gracefully."""

import asyncio
import gc
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from a2a_grpc.errors import SetupError
from a2a_grpc.transport.server import GrpcServer
from a2a_grpc_bridge.app.application import Application
from a2a_grpc_bridge.app.cards import reachable
from a2a_grpc_bridge.hosts import is_loopback
from a2a_grpc_bridge.logs import configure_logging
from a2a_grpc_bridge.security.tls import server_tls
from a2a_grpc_bridge.server.listener import HttpListener, bind
from a2a_grpc_bridge.settings import Settings, load_settings

T = TypeVar("T")


@dataclass(frozen=True)
class Server:
    url: str
    """Of the card, JSON-RPC and HTTP+JSON."""
    grpc: str
    """As `host:port`."""


def _prepare(agent: Any, options: dict[str, Any]) -> tuple[Application, Settings]:
    if isinstance(agent, str):
        agent, options = None, options | {"upstream": agent}
    settings = load_settings(**options)
    return Application(agent, settings), settings


def asgi_app(agent: Any, **options: Any) -> Application:
    """An agent's HTTP side, to run under any ASGI server or to mount in Starlette or FastAPI.

    `agent` is an `@agent`, an a2a-sdk executor, or the address of an agent to bridge. The options are the
    command line's, with underscores.
    """
    return _prepare(agent, options)[0]


def _check_exposure(settings: Settings, authenticates: bool) -> None:
    if (settings.tls_key or settings.tls_client_ca) and not settings.tls_cert:
        raise SetupError("tls_key and tls_client_ca need tls_cert")
    for address in (settings.grpc, settings.http):
        lacks = {
            "TLS (give --tls-cert, or --allow-plaintext)": settings.tls_cert or settings.allow_plaintext,
            "authentication (give --api-keys, or --allow-anonymous)": authenticates or settings.allow_anonymous,
        }
        if not is_loopback(address.rpartition(":")[0]) and not all(lacks.values()):
            missing = " and no ".join(what for what, settled in lacks.items() if not settled)
            raise SetupError(f"{address} can be reached from other machines, and has no {missing}")


@asynccontextmanager
async def serving(agent: Any, **options: Any) -> AsyncIterator[Server]:
    """Serves an agent on gRPC and HTTP for the length of an `async with`. Arguments are as for `asgi_app`."""
    app, settings = _prepare(agent, options)
    _check_exposure(settings, app._authenticator is not None)
    tls, grpc_tls = (
        server_tls(settings.tls_cert, settings.tls_key, settings.tls_client_ca) if settings.tls_cert else (None, None)
    )
    (http_host, _, http_port), (grpc_host, _, grpc_port) = (
        settings.http.rpartition(":"),
        settings.grpc.rpartition(":"),
    )
    async with AsyncExitStack() as stack:
        listening = stack.enter_context(bind(http_host, int(http_port), "--http"))
        # gRPC would only log the cause, and would settle for one of a name's addresses.
        bind(grpc_host, int(grpc_port), "--grpc").close()
        await stack.enter_async_context(app)
        publisher, upstreams = app._publisher, app._backend.upstreams
        grpc = GrpcServer(
            app._service,
            settings.limits,
            identify=app._identify,
            card=publisher.card,
            file_bytes=settings.file_bytes,
        )
        publisher.grpc_address = f"{grpc_host}:{await grpc.start(settings.grpc, grpc_tls)}"
        stack.push_async_callback(grpc.stop, 1)
        publisher.http_address = f"{http_host}:{listening.getsockname()[1]}"
        http = HttpListener(app, tls, settings.request_timeout)
        await http.start(listening)
        stack.push_async_callback(http.stop)
        changed = asyncio.Event()

        async def report_health() -> None:
            while True:
                changed.clear()
                for name in {"", *upstreams}:
                    await grpc.set_serving(app._ready(name), name or None)
                await changed.wait()

        for upstream in upstreams.values():
            upstream.on_ready = changed.set
        stack.callback(asyncio.create_task(report_health()).cancel)
        # The listeners stay open while turns finish, so that their callers hear how they ended.
        stack.push_async_exit(app)
        stack.callback(changed.set)
        url = f"{'https' if tls else 'http'}://{reachable(publisher.http_address, 'localhost')}"
        yield Server(url, reachable(publisher.grpc_address, "localhost"))


def run(main: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, on uvloop where there is one."""
    try:
        import uvloop
    except ModuleNotFoundError:
        return asyncio.run(main)
    return uvloop.run(main)


def serve(agent: Any, *, on_ready: Callable[[Server], object] = lambda server: None, **options: Any) -> None:
    """Serves an agent until SIGTERM or Ctrl-C. Arguments are as for `asgi_app`."""
    settings = load_settings(**options)
    configure_logging(settings.log_level, settings.log_format)

    async def main() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def begin_stopping() -> None:
            stop.set()
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C does not wait.

        with suppress(NotImplementedError, RuntimeError, ValueError):  # Windows, or not the main thread.
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, begin_stopping)
        async with serving(agent, **options) as server:
            gc.freeze()  # What is loaded by now lives for good, and need not be scanned again.
            on_ready(server)
            await stop.wait()

    run(main())

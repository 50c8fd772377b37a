"""Puts an application on its two ports, and takes it down gracefully."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from a2a_grpc.errors import SetupError
from a2a_grpc.transport.server import GrpcServer
from a2a_grpc_bridge.app.application import Application
from a2a_grpc_bridge.app.publishing import reachable
from a2a_grpc_bridge.hosts import is_loopback
from a2a_grpc_bridge.observe.logs import configure_logging
from a2a_grpc_bridge.security.tls import server_tls
from a2a_grpc_bridge.server.listener import HttpListener, bind
from a2a_grpc_bridge.settings import Settings, load_settings, misspelled_variables

logger = logging.getLogger("a2a_grpc")
T = TypeVar("T")


@dataclass(frozen=True)
class Server:
    url: str
    """Of the card, JSON-RPC and HTTP+JSON."""
    grpc: str
    """As `host:port`."""


def _prepare(agent: Any, options: dict[str, Any]) -> tuple[Any, Settings]:
    if isinstance(agent, str):
        agent, options = None, options | {"upstream": agent}
    return agent, load_settings(**options)


def asgi_app(agent: Any, **options: Any) -> Application:
    """An agent's HTTP side, to run under any ASGI server or to mount in Starlette or FastAPI.

    `agent` is an `@agent`, an a2a-sdk executor, or the address of an agent to bridge. The options are the
    command line's, with underscores.
    """
    return Application(*_prepare(agent, options))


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


def _grpc_is_hidden(settings: Settings) -> bool:
    """Whether those who read the card at its public address could not reach the gRPC port."""
    remote = settings.public_url and not is_loopback(urlsplit(settings.public_url).hostname or "")
    return bool(remote) and not settings.public_grpc and is_loopback(settings.grpc.rpartition(":")[0])


def serving(agent: Any, **options: Any) -> AbstractAsyncContextManager[Server]:
    """Serves an agent on gRPC and HTTP for the length of an `async with`. Arguments are as for `asgi_app`."""
    return _listening(*_prepare(agent, options))


@asynccontextmanager
async def _listening(agent: Any, settings: Settings) -> AsyncIterator[Server]:
    app = Application(agent, settings)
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
            on_unread=app._service.unread,
            card=publisher.card,
            file_bytes=settings.file_bytes,
        )
        grpc_address = f"{grpc_host}:{await grpc.start(settings.grpc, grpc_tls)}"
        stack.push_async_callback(grpc.stop, 1)
        if _grpc_is_hidden(settings):
            logger.warning("the card leaves out gRPC, which listens on loopback: set public_grpc as well as public_url")
        else:
            publisher.grpc_address = grpc_address
        publisher.http_address = f"{http_host}:{listening.getsockname()[1]}"
        changed = asyncio.Event()

        async def report_health() -> None:
            changed.clear()
            for name in {"", *upstreams}:
                await grpc.set_serving(app._ready(name), name or None)

        async def follow_health() -> None:
            while await changed.wait():
                await report_health()

        async def drain() -> None:
            # The listeners stay open while turns finish, so that their callers hear how they ended.
            app._running = False
            await report_health()
            await app.__aexit__()

        for upstream in upstreams.values():
            upstream.on_ready = changed.set
        await report_health()
        stack.callback(asyncio.create_task(follow_health()).cancel)
        http = HttpListener(app, tls, settings.request_timeout)
        await http.start(listening)
        stack.push_async_callback(http.stop)
        stack.push_async_callback(drain)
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

    async def main() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def begin_stopping() -> None:
            stop.set()
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C does not wait.

        with suppress(NotImplementedError, RuntimeError, ValueError):  # Windows, or not the main thread.
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, begin_stopping)
        async with _listening(agent, settings) as server:
            gc.freeze()  # What is loaded by now lives for good, and need not be scanned again.
            gc.set_threshold(20_000)  # At the default of 700, the objects of calls in flight are scanned over and over.
            on_ready(server)
            await stop.wait()
            logger.info("stopping; running turns have %g s to finish", settings.grace)

    run(main())

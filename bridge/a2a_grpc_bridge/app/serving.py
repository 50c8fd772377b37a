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

from a2a_grpc.open_files import raise_open_files
from a2a_grpc.transport.server import GrpcServer
from a2a_grpc_bridge.app.application import Application
from a2a_grpc_bridge.app.assembly import Assembly
from a2a_grpc_bridge.hosts import is_loopback, reachable
from a2a_grpc_bridge.observe.logs import configure_logging
from a2a_grpc_bridge.security.exposure import check_exposure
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


@asynccontextmanager
async def _listening(agent: Any, settings: Settings) -> AsyncIterator[Server]:
    assembly = Assembly(agent, settings)
    check_exposure(settings, assembly.authenticates)
    tls = grpc_tls = None
    if settings.tls_cert:
        tls, grpc_tls = server_tls(settings.tls_cert, settings.tls_key, settings.tls_client_ca)
    http_host, _, http_port = settings.http.rpartition(":")
    grpc_host, _, grpc_port = settings.grpc.rpartition(":")
    async with AsyncExitStack() as stack:
        listening = stack.enter_context(bind(http_host, int(http_port), "--http"))
        # gRPC would only log the cause, and would settle for one of a name's addresses.
        bind(grpc_host, int(grpc_port), "--grpc").close()
        opened = await stack.enter_async_context(AsyncExitStack())
        parts = await assembly.open(opened)
        publisher = parts.publisher
        readiness = parts.readiness
        grpc = GrpcServer(
            parts.service,
            settings.limits,
            identify=parts.identify,
            on_unread=parts.service.unread,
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

        async def drain() -> None:
            # The listeners stay open while turns finish, so that their callers hear how they ended.
            readiness.stop()
            await readiness.tell(grpc.set_serving)
            await opened.aclose()

        await readiness.tell(grpc.set_serving)
        stack.callback(asyncio.create_task(readiness.keep_telling(grpc.set_serving)).cancel)
        http = HttpListener(parts.http, tls, settings.request_timeout)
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
    raise_open_files(settings.limits)
    for doubt in misspelled_variables():
        logger.warning("%s", doubt)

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
            gc.freeze()  # What is loaded by now lives for good, and need not be scanned again.
            gc.set_threshold(20_000)  # At the default of 700, the objects of calls in flight are scanned over and over.
            on_ready(server)
            await stop.wait()
            logger.info("stopping; running turns have %g s to finish", settings.grace)

    run(main())

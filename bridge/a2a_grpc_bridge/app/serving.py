"""The ways to serve an agent: inside another app, for the length of a block, or as the whole process."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar, Unpack

from a2a_grpc.memory import share_one_heap
from a2a_grpc.open_files import raise_open_files
from a2a_grpc.store import check_store
from a2a_grpc_bridge.app.application import Application
from a2a_grpc_bridge.app.assembly import Assembly
from a2a_grpc_bridge.app.listening import Server, check_listeners, listen
from a2a_grpc_bridge.app.options import Options
from a2a_grpc_bridge.app.reloading import Reloader
from a2a_grpc_bridge.observe.logs import configure_logging
from a2a_grpc_bridge.settings import Settings, load_settings, misspelled_variables

__all__ = ["Server", "asgi_app", "check", "run", "serve", "serve_until_stopped", "serving"]

logger = logging.getLogger("a2a_grpc")
T = TypeVar("T")


def _settings(agent: Any, options: Mapping[str, Any]) -> Settings:
    upstream = {"upstream": agent} if isinstance(agent, str) else {}
    return load_settings(**{**options, **upstream})


def _served(agent: Any) -> Any:
    return None if isinstance(agent, str) else agent


def asgi_app(agent: Any, **options: Unpack[Options]) -> Application:
    """An agent's HTTP side, to run under any ASGI server or to mount in Starlette or FastAPI.

    `agent` is an `@agent`, an a2a-sdk executor, or the address of an agent to bridge. The options are the
    command line's, with underscores.
    """
    return Application(Assembly(_served(agent), _settings(agent, options)))


def serving(agent: Any, **options: Unpack[Options]) -> AbstractAsyncContextManager[Server]:
    """Serves an agent on gRPC and HTTP for the length of an `async with`. Arguments are as for `asgi_app`.

    Leaving the block gives running turns their `grace`. Signals are the program's own business: to drain on SIGTERM,
    have its handler end the block, or use `serve`.
    """
    return _serving(_served(agent), _settings(agent, options))


@asynccontextmanager
async def _serving(agent: Any, settings: Settings) -> AsyncIterator[Server]:
    async with listen(Assembly(agent, settings)) as listening:
        yield listening.server


def serve(
    agent: Any, *, on_ready: Callable[[Server], object] = lambda server: None, **options: Unpack[Options]
) -> None:
    """Serves an agent until SIGTERM or Ctrl-C, and reloads on SIGHUP. Arguments are as for `asgi_app`."""
    read_settings = partial(_settings, agent, options)
    serve_until_stopped(_served(agent), read_settings(), on_ready, read_settings)


def run(main: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, on uvloop where there is one."""
    try:
        import uvloop
    except ModuleNotFoundError:
        return asyncio.run(main)
    return uvloop.run(main)


def _start_logging(settings: Settings) -> None:
    configure_logging(settings.log_level, settings.log_format, force="log_format" in settings.model_fields_set)
    for doubt in misspelled_variables(settings):
        logger.warning("%s", doubt)


def check(agent: Any, settings: Settings) -> None:
    """Raises what a start would, short of listening, calling an agent or opening the store. Logs its warnings."""
    _start_logging(settings)
    plan = Assembly(agent, settings).plan
    check_listeners(plan)
    if settings.store:
        check_store(settings.store)
    for doubt in plan.doubts:
        logger.warning("%s", doubt)


def serve_until_stopped(
    agent: Any, settings: Settings, on_ready: Callable[[Server], object], read_again: Callable[[], Settings]
) -> None:
    """`read_again` is the call that gave the settings."""
    _start_logging(settings)
    if agent is None:  # An executor may have busy threads of its own, which would wait for each other.
        share_one_heap()

    async def main() -> None:
        stop = asyncio.Event()
        reload = asyncio.Event()
        _handle_signals(stop, reload)
        async with listen(Assembly(agent, settings)) as listening:
            raise_open_files(settings.limits)  # Its warning must not come before a mistake's one line.
            gc.freeze()  # What is loaded by now lives for good, and need not be scanned again.
            gc.set_threshold(20_000)  # At the default of 700, the objects of calls in flight are scanned over and over.
            reloading = asyncio.create_task(Reloader(listening, read_again).keep_reloading(reload))
            try:
                on_ready(listening.server)
                await stop.wait()
            finally:
                reloading.cancel()
            logger.info("stopping; running turns have %g s to finish", listening.parts.plan.settings.grace)

    run(main())


def _handle_signals(stop: asyncio.Event, reload: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()

    def begin_stopping() -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C does not wait.

    with suppress(NotImplementedError, RuntimeError, ValueError):  # Windows, or not the main thread.
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, begin_stopping)
        loop.add_signal_handler(signal.SIGHUP, reload.set)

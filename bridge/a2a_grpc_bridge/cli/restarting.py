"""`serve --reload`: the server runs in a child process, which is replaced whenever its source is saved."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import cache_from_source
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from watchfiles import Change, watch

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.observe.logs import configure_logging
from a2a_grpc_bridge.server.listener import bind
from a2a_grpc_bridge.settings import Settings

logger = logging.getLogger("a2a_grpc")
_GRACE = 1.0
# After its grace a server still has to store endings and leave its lifespan. One that takes longer is stuck.
_CLOSING_SECONDS = 5
_TICK_MILLISECONDS = 100
_NOT_THE_USERS = frozenset({"site-packages", "node_modules"})


class Sources:
    """The files that a server is made from. Whatever else changes may be its own work, such as its store."""

    def __init__(self, folders: Iterable[Path], files: Iterable[Path]) -> None:
        self._folders = {folder.resolve() for folder in folders}
        self._files = {file.resolve() for file in (*files, Path(".env"))}

    @property
    def roots(self) -> list[Path]:
        apart = [file for file in self._files if self._folders.isdisjoint(file.parents)]
        return [path for path in (*self._folders, *apart) if path.exists()]

    def includes(self, _: Change, name: str) -> bool:
        path = Path(name)
        if path in self._files:
            return True
        if path.suffix != ".py":
            return False
        places = [path.relative_to(folder) for folder in self._folders if path.is_relative_to(folder)]
        return any(map(_is_the_users, places))


def _is_the_users(place: Path) -> bool:
    return not any(step.startswith(".") or step in _NOT_THE_USERS for step in place.parts)


def _grace(settings: Settings) -> float:
    return settings.grace if "grace" in settings.model_fields_set else _GRACE


def lasting_options(settings: Settings) -> dict[str, Any]:
    """What every child is told: the ports chosen for port 0, and a short grace unless the user gave one."""
    options: dict[str, Any] = {"grace": _grace(settings)}
    held: list[socket.socket] = []  # Until both are chosen, so that they differ.
    for name, address in (("http", settings.http), ("grpc", settings.grpc)):
        host, _, port = address.rpartition(":")
        if port == "0":
            held.append(bind(host, 0, f"--{name}"))
            options[name] = f"{host}:{held[-1].getsockname()[1]}"
    for listener in held:
        listener.close()
    return options


class _Supervisor:
    def __init__(self, serve: Callable[[], None], settings: Settings) -> None:
        self.stopping = threading.Event()
        self._patience = _grace(settings) + _CLOSING_SECONDS
        self._arguments = (serve, settings.log_format, self._patience)
        self._has_terminal = os.isatty(0)
        self._child: BaseProcess | None = None

    def start(self) -> None:
        child = multiprocessing.get_context("spawn").Process(target=_be_child, args=self._arguments)
        child.start()
        self._child = child

    def stop(self) -> None:
        if self._child:
            self._child.terminate()
            self._child.join(self._patience)
            self._child.kill()
            self._child.join()
            self._child = None

    def notice_exit(self) -> None:
        if self._child and not self._child.is_alive():
            self._child = None
            logger.warning("the server is down; it starts again at the next save")

    def on_signal(self, *_: object) -> None:
        if self.stopping.is_set() and self._child:  # A second Ctrl-C does not wait.
            self._child.kill()
        self.stopping.set()

    def on_hangup(self, *_: object) -> None:
        """It asks the server to read its configuration again, unless it comes from a terminal that has closed."""
        if self._has_terminal and not os.isatty(0):
            self.stopping.set()
        elif self._child and self._child.pid:
            os.kill(self._child.pid, signal.SIGHUP)


def supervise(serve: Callable[[], None], sources: Sources, settings: Settings) -> None:
    """Runs `serve`, which must pickle, until SIGTERM or Ctrl-C."""
    supervisor = _Supervisor(serve, settings)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, supervisor.on_signal)
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, supervisor.on_hangup)
    configure_logging(settings.log_level, settings.log_format, force=True)
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    ticks = watch(
        *sources.roots,
        watch_filter=sources.includes,
        stop_event=supervisor.stopping,
        rust_timeout=_TICK_MILLISECONDS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    try:
        supervisor.start()
        for changes in ticks:
            if not changes:
                supervisor.notice_exit()
                continue
            saved = sorted({name for _, name in changes})
            logger.info("%s changed; restarting", os.path.relpath(saved[0]))
            supervisor.stop()
            _forget_bytecode(saved)
            if not supervisor.stopping.is_set():
                supervisor.start()
    finally:
        supervisor.stop()


def _forget_bytecode(names: Iterable[str]) -> None:
    """Python would miss an edit that keeps a file's size and falls in the same second as the one before."""
    for name in names:
        with suppress(OSError):
            os.remove(cache_from_source(name))


def _be_child(serve: Callable[[], None], log_format: str, patience: float) -> None:
    threading.Thread(target=_follow_parent, args=(patience,), daemon=True).start()
    with suppress(OSError):
        sys.stdin = os.fdopen(0, closefd=False)  # multiprocessing takes it away, and `breakpoint()` needs it.
    try:
        serve()
    except SetupError as error:
        configure_logging("error", log_format, force=True)
        logger.error("%s", error)
    except KeyboardInterrupt:
        pass  # It came before the server could handle it.


def _follow_parent(patience: float) -> None:
    """A parent that is killed cannot stop its child, so the child stops itself."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(patience)
    os._exit(1)

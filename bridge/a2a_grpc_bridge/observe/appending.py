"""Appends lines to a file from a thread of its own, so that a slow disk or a blocked pipe never holds a call up."""

import logging
import math
import os
import select
import stat
import threading
import time
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from a2a_grpc.errors import SetupError
from a2a_grpc.limits import MIB

logger = logging.getLogger("a2a_grpc")
STANDARD_OUTPUT = Path("-")
MAX_BACKLOG = 32 * MIB
STALL_SECONDS = 5.0
"""A file that takes nothing for so long has failed."""
_PRIVATE = 0o600
_STDOUT_DESCRIPTOR = 1
# Without O_NONBLOCK, opening a named pipe that nobody reads would never return. Windows has neither name.
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NONBLOCK", 0)
_PIPE_BUF = getattr(select, "PIPE_BUF", 512)
# Lines that come in this time share one write. Each write takes the interpreter from the calls twice.
_GATHER_SECONDS = 0.05
_FULL_PIPE_SECONDS = 0.01
_RETRY_SECONDS = 0.2


class _Stage(Enum):
    OPEN = auto()
    DRAINING = auto()
    CLOSED = auto()


class _File(NamedTuple):
    descriptor: int
    most_at_once: int
    """A pipe may have other writers, and keeps only a short write in one piece."""


def _cannot_write(path: Path, cause: str | None) -> SetupError:
    return SetupError(f"audit_log: cannot write to {path}: {cause}")


def _open(path: Path) -> _File:
    try:
        descriptor = os.dup(_STDOUT_DESCRIPTOR) if path == STANDARD_OUTPUT else os.open(path, _FLAGS, _PRIVATE)
    except OSError as error:
        raise _cannot_write(path, error.strerror) from None
    is_regular = stat.S_ISREG(os.fstat(descriptor).st_mode)
    return _File(descriptor, MIB if is_regular else _PIPE_BUF)


def check_appendable(path: Path) -> None:
    """Raises what opening it would, and creates nothing."""
    if path == STANDARD_OUTPUT:
        return
    if os.path.isdir(path):
        raise _cannot_write(path, "Is a directory")
    if not os.path.isdir(path.parent):
        raise _cannot_write(path, "No such file or directory")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise _cannot_write(path, "Permission denied")


def _ends_within_a_line(path: Path) -> bool:
    """As a process leaves it that was stopped while the disk was full."""
    if path != STANDARD_OUTPUT and os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read() != b"\n"
    return False


def _whole_lines(data: bytearray, most: int) -> bytearray:
    """As many as fit in `most` bytes, and at least one."""
    end = data.rfind(b"\n", 0, most)
    if end < 0:
        end = data.index(b"\n")
    return data[: end + 1]


class Appender:
    """Holds the lines that cannot be written yet, up to `MAX_BACKLOG`, and keeps trying."""

    def __init__(self, path: Path) -> None:
        self._file = _open(path)
        self._next_file: _File | None = None
        self._backlog = bytearray(b"\n" if _ends_within_a_line(path) else b"")
        self._begun = 0
        """How much of the backlog's first line is in the file."""
        self._stalls_at = math.inf
        self._has_failed = False
        self._stage = _Stage.OPEN
        self._lock = threading.Lock()
        self._has_work = threading.Event()
        self._thread = threading.Thread(target=self._run, name="audit", daemon=True)
        self._thread.start()

    def is_failing(self) -> bool:
        self._look_for_stall()
        return self._has_failed

    def _look_for_stall(self) -> None:
        """The thread cannot tell, as it may be stuck in the write."""
        if time.monotonic() > self._stalls_at:
            self._note_failure(f"it has taken nothing for {STALL_SECONDS:g} s")

    def append(self, lines: bytes, may_overflow: bool = False) -> bool:
        """False if there is no room for them."""
        with self._lock:
            waiting = len(self._backlog)
            if waiting >= MAX_BACKLOG and not may_overflow:
                return False
            self._backlog += lines
        if waiting:
            self._look_for_stall()
        else:
            self._has_work.set()
        return True

    def reopen(self, path: Path) -> None:
        """What is still unwritten goes to the new file."""
        opened = _open(path)
        with self._lock:
            unused = self._next_file
            self._next_file = opened
        if unused:
            os.close(unused.descriptor)
        self._has_work.set()

    def close(self) -> int:
        """Blocks until all is written, or the file has stalled. Returns how many lines were not written."""
        self._stage = _Stage.DRAINING
        self._has_work.set()
        left = None
        while self._thread.is_alive() and left != len(self._backlog):
            left = len(self._backlog)
            self._thread.join(STALL_SECONDS)
        self._stage = _Stage.CLOSED
        with self._lock:
            return self._backlog.count(b"\n")

    def _is_over(self) -> bool:
        return self._stage is _Stage.CLOSED or (self._stage is _Stage.DRAINING and not self._backlog)

    def _run(self) -> None:
        while not self._is_over():
            if not self._backlog:
                self._has_work.wait()
                self._has_work.clear()
            self._take_next_file()
            try:
                self._write()
            except BlockingIOError:
                time.sleep(_FULL_PIPE_SECONDS)
            except OSError as error:
                self._note_failure(error.strerror)
                time.sleep(_RETRY_SECONDS)
        self._take_next_file()
        os.close(self._file.descriptor)

    def _take_next_file(self) -> None:
        with self._lock:
            opened = self._next_file
            self._next_file = None
        if opened is None:
            return
        if not os.path.sameopenfile(opened.descriptor, self._file.descriptor):
            self._begun = 0
        os.close(self._file.descriptor)
        self._file = opened

    def _write(self) -> None:
        if not self._backlog:
            return
        with self._lock:
            lines = _whole_lines(self._backlog, self._file.most_at_once)
            is_all = len(lines) == len(self._backlog)
        self._stalls_at = min(self._stalls_at, time.monotonic() + STALL_SECONDS)
        written = self._begun + os.write(self._file.descriptor, lines[self._begun :])
        self._stalls_at = math.inf
        finished = lines.rfind(b"\n", 0, written) + 1
        self._begun = written - finished
        with self._lock:
            del self._backlog[:finished]
        if self._has_failed and finished:
            self._has_failed = False
            logger.info("the audit log is being written again")
        if is_all:
            time.sleep(_GATHER_SECONDS)

    def _note_failure(self, cause: str | None) -> None:
        if not self._has_failed:
            self._has_failed = True
            logger.error("the audit log cannot be written: %s. Calls go on, and their lines wait", cause)

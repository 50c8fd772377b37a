"""Appends lines to a file from a thread of its own, so that a slow disk or a blocked pipe never holds a call up."""

import logging
import os
import select
import stat
import threading
import time
from pathlib import Path

from a2a_grpc.errors import SetupError
from a2a_grpc.limits import MIB

logger = logging.getLogger("a2a_grpc")
STANDARD_OUTPUT = Path("-")
MAX_BACKLOG = 32 * MIB
_PRIVATE = 0o600
_STDOUT_DESCRIPTOR = 1
# Lines that come in this time share one write.
_GATHER_SECONDS = 0.01
_RETRY_SECONDS = 0.2


def open_to_append(path: Path) -> int:
    try:
        if path == STANDARD_OUTPUT:
            return os.dup(_STDOUT_DESCRIPTOR)
        # Without O_NONBLOCK, this would wait for ever on a named pipe that nobody reads.
        return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, _PRIVATE)
    except OSError as error:
        raise SetupError(f"audit_log: cannot write to {path}: {error.strerror}") from None


def check_appendable(path: Path) -> None:
    """Raises what `open_to_append` would, and creates nothing."""
    if path == STANDARD_OUTPUT:
        return
    if path.is_dir():
        problem = "Is a directory"
    elif not path.parent.is_dir():
        problem = "No such file or directory"
    elif not os.access(path if path.exists() else path.parent, os.W_OK):
        problem = "Permission denied"
    else:
        return
    raise SetupError(f"audit_log: cannot write to {path}: {problem}")


def _atomic_size(descriptor: int) -> int:
    """A pipe may have other writers, and keeps only a short write in one piece."""
    return MIB if stat.S_ISREG(os.fstat(descriptor).st_mode) else select.PIPE_BUF


def _whole_lines(data: bytearray, most: int) -> bytes:
    """As many as fit in `most` bytes, and at least one."""
    end = data.rfind(b"\n", 0, most)
    if end < 0:
        end = data.index(b"\n")
    return bytes(data[: end + 1])


class Appender:
    """Holds the lines that cannot be written yet, up to `MAX_BACKLOG`, and keeps trying."""

    def __init__(self, descriptor: int) -> None:
        self.failing = False
        self._descriptor = descriptor
        self._next_descriptor: int | None = None
        self._backlog = bytearray()
        self._begun = 0
        """How much of the backlog's first line is in the file."""
        self._lock = threading.Lock()
        self._has_work = threading.Event()
        self._give_up_at: float | None = None
        self._thread = threading.Thread(target=self._run, name="audit", daemon=True)
        self._thread.start()

    def append(self, line: bytes) -> bool:
        """False if there is no room for it."""
        with self._lock:
            waiting = len(self._backlog)
            if waiting >= MAX_BACKLOG:
                return False
            self._backlog += line
        if not waiting:
            self._has_work.set()
        return True

    def switch_to(self, descriptor: int) -> None:
        """What is still unwritten goes to the new file."""
        with self._lock:
            unused = self._next_descriptor
            self._next_descriptor = descriptor
        if unused is not None:
            os.close(unused)
        self._has_work.set()

    def close(self, patience: float) -> int:
        """Blocks until all is written, or nothing has been for `patience` seconds. Returns how many lines were not."""
        self._give_up_at = time.monotonic() + patience
        self._has_work.set()
        while self._thread.is_alive():
            waiting = len(self._backlog)
            self._thread.join(max(self._give_up_at - time.monotonic(), 0))
            if len(self._backlog) == waiting:
                break
            self._give_up_at = time.monotonic() + patience
        with self._lock:
            return self._backlog.count(b"\n")

    def _is_over(self) -> bool:
        return self._give_up_at is not None and (not self._backlog or time.monotonic() > self._give_up_at)

    def _run(self) -> None:
        while not self._is_over():
            if not self._backlog:
                self._has_work.wait()
                self._has_work.clear()
            self._take_new_file()
            try:
                self._write()
            except BlockingIOError:
                time.sleep(_GATHER_SECONDS)
            except OSError as error:
                self._note_failure(error)
                time.sleep(_RETRY_SECONDS)
        self._take_new_file()
        os.close(self._descriptor)

    def _take_new_file(self) -> None:
        with self._lock:
            descriptor = self._next_descriptor
            self._next_descriptor = None
        if descriptor is None:
            return
        if not os.path.sameopenfile(descriptor, self._descriptor):
            self._begun = 0
        os.close(self._descriptor)
        self._descriptor = descriptor

    def _write(self) -> None:
        if not self._backlog:
            return
        most = _atomic_size(self._descriptor)
        with self._lock:
            lines = _whole_lines(self._backlog, most)
            is_all = len(lines) == len(self._backlog)
        written = self._begun + os.write(self._descriptor, lines[self._begun :])
        finished = lines.rfind(b"\n", 0, written) + 1
        self._begun = written - finished
        with self._lock:
            del self._backlog[:finished]
        if self.failing and finished:
            self.failing = False
            logger.info("the audit log is being written again")
        if is_all:
            time.sleep(_GATHER_SECONDS)

    def _note_failure(self, error: OSError) -> None:
        if not self.failing:
            self.failing = True
            logger.error("the audit log cannot be written: %s. Calls go on, and their lines wait", error.strerror)

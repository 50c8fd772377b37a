"""On a terminal, shows a task's progress and latest text on stderr while a command waits, and then erases them."""

import sys
import time
from typing import Any, Self

from a2a_grpc_bridge.cli.calling.output import readable
from a2a_grpc_bridge.client.results import Result

_KEPT_CHARACTERS = 4000
_SPINNER = "|/-\\"


class Progress:
    def __init__(self) -> None:
        self._live: Any = None
        self._on_terminal = sys.stderr.isatty() and sys.stdout.isatty()
        self._began = time.monotonic()
        self._status = ""
        self._tail = ""

    def show(self, result: Result, more: str | None = None) -> None:
        """`more` is the text that is new. Without it, the result's own is shown."""
        if not (self._on_terminal and result.task):
            return
        self._status = ": ".join(filter(None, (result.state, " ".join(result.status_text[:500].split()))))
        self._tail = (result.text if more is None else self._tail + more)[-_KEPT_CHARACTERS:]
        if self._live is None:
            from rich.console import Console
            from rich.live import Live

            self._live = Live(self, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._live.start()

    def __rich_console__(self, console: Any, options: Any) -> Any:
        from rich.text import Text

        elapsed = time.monotonic() - self._began
        if self._tail:
            yield from Text(readable(self._tail)).wrap(console, options.max_width)[-max(console.height - 5, 1) :]
        line = f"{_SPINNER[int(elapsed * 4) % 4]} {elapsed:.0f}s {readable(self._status)}"
        yield Text(line, style="cyan", no_wrap=True, overflow="ellipsis")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

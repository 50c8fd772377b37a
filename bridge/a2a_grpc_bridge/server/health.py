"""Whether the server should be sent calls, for `/readyz` and gRPC health."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Protocol


class Agent(Protocol):
    @property
    def ready(self) -> bool: ...


Report = Callable[[bool, str | None], None]
"""Hears the health of one agent by its name, or of the whole server under None."""


class Readiness:
    def __init__(self, upstreams: Mapping[str, Agent], store_answers: Callable[[], bool]) -> None:
        self._upstreams = upstreams
        self._store_answers = store_answers
        self._stopping = False
        self._changed = asyncio.Event()

    def is_ready(self, name: str = "") -> bool:
        """With no name, a bridge for many agents is ready while any of them is."""
        if self._stopping or not self._store_answers():
            return False
        if name:
            return self._upstreams[name].ready
        return not self._upstreams or any(upstream.ready for upstream in self._upstreams.values())

    def note_change(self) -> None:
        """To be called when an agent or the store comes or goes."""
        self._changed.set()

    def stop(self) -> None:
        self._stopping = True
        self.note_change()

    def tell(self, report: Report) -> None:
        self._changed.clear()
        for name in {"", *self._upstreams}:
            report(self.is_ready(name), name or None)

    async def keep_telling(self, report: Report) -> None:
        while await self._changed.wait():
            self.tell(report)

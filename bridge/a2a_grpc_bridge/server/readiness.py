"""Whether the server should be sent calls, for `/readyz` and gRPC health."""

import asyncio
from collections.abc import Callable

from a2a_grpc.transport.health import Health
from a2a_grpc_bridge.roster import Member, Roster


def _answers(member: Member) -> bool:
    return member.upstream is None or member.upstream.ready


class Readiness:
    def __init__(self, roster: Roster, store_answers: Callable[[], bool]) -> None:
        self._roster = roster
        self._store_answers = store_answers
        self._stopping = False
        self._changed = asyncio.Event()
        self._told: set[str] = set()
        roster.watch(self.note_change)

    def is_ready(self, name: str = "") -> bool:
        """With no name, a bridge for many agents is ready while any of them is."""
        if self._stopping or not self._store_answers():
            return False
        if name:
            return name in self._roster and _answers(self._roster[name])
        return any(map(_answers, self._roster.values()))

    def note_change(self) -> None:
        """To be called when an agent or the store comes or goes."""
        self._changed.set()

    def stop(self) -> None:
        self._stopping = True
        self.note_change()

    def tell(self, health: Health) -> None:
        """A removed agent is not serving while it drains, and then unknown."""
        self._changed.clear()
        present = {"", *self._roster.reachable}
        for name in present:
            health.set_serving(self.is_ready(name), name or None)
        for name in self._told - present:
            health.forget(name)
        self._told = present

    async def keep_telling(self, health: Health) -> None:
        while await self._changed.wait():
            self.tell(health)

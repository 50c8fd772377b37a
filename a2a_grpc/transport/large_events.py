"""Large events on their way to readers. Each is encoded once, however many streams send it, and draws on the budget."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from a2a_grpc.budget import Budget, Hold, Stage
from a2a_grpc.transport.wire import Wire

# The event and its bytes. Each stream adds one more, which its listener keeps until the reader has taken it.
_SHARED_COPIES = 2


@dataclass(slots=True)
class _Outgoing:
    event: object
    """Kept, so that its id names nothing else meanwhile."""
    data: bytes
    holds: dict[Hold, None] = field(default_factory=dict)
    """The first also answers for the shared copies."""


class LargeEvents:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._leaving: dict[tuple[int, Hashable], _Outgoing] = {}

    def encoded(self, event: object, form: Hashable) -> bytes | None:
        """The bytes of this very event, if another stream is sending it in the same form."""
        outgoing = self._leaving.get((id(event), form)) if self._leaving else None
        return outgoing.data if outgoing else None

    async def send(self, wire: Wire, event: object, form: Hashable, data: bytes, account: str, owed: bool) -> None:
        """An event that is `owed` tells of work that has been done, so it is not refused."""
        key = (id(event), form)
        outgoing = self._leaving.setdefault(key, _Outgoing(event, data))
        shared = _SHARED_COPIES * len(data)
        hold = self._budget.hold(account, Stage.REPLY)
        in_memory = 0 if outgoing.holds else shared
        outgoing.holds[hold] = None
        try:
            if owed:
                hold.add(in_memory + len(data))
            else:
                await hold.reserve(in_memory + len(data), in_memory=in_memory)
            await wire.write(data)
        finally:
            was_first = next(iter(outgoing.holds)) is hold
            del outgoing.holds[hold]
            hold.release()
            if not outgoing.holds:
                del self._leaving[key]
            elif was_first:
                next(iter(outgoing.holds)).add(shared)

"""A call that is made for someone else, and what its request and replies draw on the budget.

Room for a reply is given back as the reply is handed on, and whoever keeps it counts it from there. So that room never
waits for a reader or a turn, either of which may be waiting for it.
"""

from dataclasses import dataclass
from typing import Protocol

from a2a_grpc.budget import SMALL, Budget, Hold, Stage
from a2a_grpc.service import Call


class Reader(Protocol):
    """Whoever takes a stream's events, if they are read ahead of it."""

    @property
    def is_waiting(self) -> bool:
        """It has taken all that came before, and waits for more."""

    async def until_waiting(self) -> None: ...


class Passage:
    """The room that one call to an agent takes. With no budget it counts nothing."""

    __slots__ = ("_budget", "_patient", "_reader", "_reply", "_request", "account")

    def __init__(
        self, budget: Budget | None, account: str, patient: bool = False, reader: Reader | None = None
    ) -> None:
        """A `patient` call's reply tells of work that is done, so only the call's own limits end its wait for room."""
        self.account = account
        self._budget = budget
        self._patient = patient
        self._reader = reader
        self._request: Hold | None = None
        self._reply: Hold | None = None

    def carry(self, size: int) -> None:
        """Counts the written form of the request. The request itself was let in, so this is not refused."""
        if size >= SMALL and self._budget:
            self._request = self._request or self._budget.hold(self.account, Stage.REQUEST)
            self._request.resize(size)

    async def make_room(self, size: int) -> None:
        """Waits until the reply that is arriving is wanted, and may take `size` bytes in all."""
        if self._budget is None:
            return
        if self._reader:
            await self._reader.until_waiting()
        reply = self._reply or self._budget.hold(self.account, Stage.UPSTREAM)
        self._reply = reply
        if size > reply.size:
            await reply.reserve(size - reply.size, patient=self._patient)

    @property
    def may_read_ahead(self) -> bool:
        """Whether an event of unknown size may be asked for before it is wanted: while nothing large is in flight."""
        return self._budget is None or not self._budget.held

    async def park(self, size: int) -> None:
        """Counts an event that was read ahead, until it is wanted."""
        budget = self._budget
        if budget is None or self._reader is None or self._reader.is_waiting:
            return
        if budget.held > budget.size:
            raise budget.refusal()
        with budget.hold(self.account, Stage.UPSTREAM) as parked:
            parked.add(size)
            await self._reader.until_waiting()

    def hand_over(self) -> None:
        if self._reply:
            self._reply.release()

    def close(self) -> None:
        if self._reply:
            self._reply.release()
        if self._request:
            self._request.release()


@dataclass(slots=True, kw_only=True)
class Onward(Call):
    passage: Passage


_UNCOUNTED = Passage(None, "")


def passage_of(call: Call) -> Passage:
    return call.passage if isinstance(call, Onward) else _UNCOUNTED

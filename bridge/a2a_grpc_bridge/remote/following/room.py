"""What following one task draws on the budget."""

import asyncio

from a2a_grpc.budget import SMALL, Hold, Stage
from a2a_grpc.limits import Limits


class Room:
    """It is taken in steps of `SMALL`, so that most events do not ask the budget at all."""

    __slots__ = ("_hold", "_limits", "account", "steps", "waits")

    def __init__(self, limits: Limits, account: str) -> None:
        self.account = account
        self.steps = 0
        self.waits = True
        """False where a turn or a flight waits for room for the same events. Two such waits could block each other."""
        self._limits = limits
        self._hold: Hold | None = None

    def _own_hold(self) -> Hold:
        self._hold = self._hold or self._limits.budget.hold(self.account, Stage.TASK)
        return self._hold

    def count(self, size: int) -> None:
        """Counts `size` bytes in all, whether or not there is room."""
        self.steps = size // SMALL
        if self.steps or self._hold:
            self._own_hold().resize(self.steps * SMALL)

    async def fit(self, size: int, *, patient: bool) -> None:
        """The same, once there is room. Work that has been accepted is `patient`, and waits as long as a turn may."""
        more = (size // SMALL - self.steps) * SMALL
        if more > 0 and self.waits:
            try:
                async with asyncio.timeout(self._limits.turn_timeout):
                    await self._own_hold().reserve(more, in_memory=more, patient=patient)
            except TimeoutError:
                raise self._limits.budget.refusal() from None
        self.count(size)

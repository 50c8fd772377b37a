"""What a task that is in memory draws on the budget."""

import sys

from a2a_grpc.budget import SMALL, Budget, Hold, Stage

# A log keeps its events and their fold.
_COPIES = 2
# Room is taken ahead of need, so that most events do not ask the budget at all.
_STEP = SMALL // _COPIES
_UNUSED = sys.maxsize


class Footprint:
    """A log counts once, however many turns and readers use it, and for as long as any of them does."""

    __slots__ = ("_account", "_budget", "_extra", "_hold", "covered", "users")

    def __init__(self) -> None:
        self.users = 0
        self.covered = _UNUSED
        """The size up to which the log may grow without asking."""
        self._hold: Hold | None = None
        """Most logs stay small, and never make one."""
        self._extra = 0

    @property
    def is_large(self) -> bool:
        return bool(self._hold and self._hold.size)

    def enter(self, budget: Budget, account: str, size: int) -> None:
        """Adds a user. The first one's account pays."""
        self.users += 1
        if self.users == 1:
            self._budget = budget
            self._account = account
            self._hold = None
            self.covered = _STEP
            if size > _STEP:
                self.cover(size)

    def leave(self) -> None:
        self.users -= 1
        if not self.users:
            if self._hold:
                self._hold.release()
            self.covered = _UNUSED
            self._extra = 0

    def _held(self) -> Hold:
        self._hold = self._hold or self._budget.hold(self._account, Stage.TASK)
        return self._hold

    def _missing(self, size: int) -> int:
        return _COPIES * (size + _STEP) + self._extra - self._held().size

    def cover(self, size: int) -> None:
        """Counts a size that the log has reached already."""
        self._held().add(max(self._missing(size), 0))
        self.covered = size + _STEP

    async def make_room(self, size: int, in_memory: int) -> None:
        """Waits until the log may reach a size. This is for a turn, so `turn_timeout` bounds the wait."""
        await self._reserve(self._missing(size), in_memory)
        if self.users:
            self.covered = max(self.covered, size + _STEP)

    async def make_room_beside(self, size: int) -> None:
        """The same as `keep_beside`, once there is room."""
        await self._reserve(size, in_memory=0)
        if self.users:
            self._extra += size

    async def _reserve(self, size: int, in_memory: int) -> None:
        hold = self._held()
        try:
            await hold.reserve(max(size, 0), in_memory=in_memory if in_memory >= SMALL else 0, patient=True)
        finally:
            # An executor may leave a writer behind, which outlives the log's last user.
            if not self.users or hold is not self._hold:
                hold.release()

    def keep_beside(self, size: int) -> None:
        """Counts what a user keeps beside the log, such as a turn's request."""
        self._extra += size
        self._held().add(size)

    def drop_beside(self, size: int) -> None:
        self._extra -= size
        self._held().release(size)

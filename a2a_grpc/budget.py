"""The one budget for the bytes that a server has in flight.

Whatever keeps a large value in memory across an `await` says so in a `Hold`, in the name of the caller for whom it
does it. A hold counts every copy that it keeps.

    with limits.budget.hold(account_of(call), Stage.REPLY) as hold:
        await hold.reserve(size)
        ...

- **Small things are free.** A hold of under `SMALL` bytes never waits, and hot paths make none. The limits on turns
  and streams bound how many there are.
- **A caller's share** is half of what the other callers leave. No caller counts for more than half of the budget
  against the others, so one alone can never keep another waiting.
- **In each `Stage`, one hold of each caller may pass the share.** So a value that is larger than the budget still gets
  through, by itself; of many holds that grow side by side, one can always finish; and no reply waits for its request.
- **Every wait is bounded**, and ends in `ResourceExhaustedError` with a time to retry. Waiting callers are served in
  rotation.
- **Work may wait in a later stage** than those in which it holds bytes, and never in a second hold of the same stage:
  it grows the first. A reply to work that is done is not refused. It is `add`ed, and its caller's next work waits.
- **Handing over.** Released bytes are offered to waiters only in the loop's next round. So one part may release a
  value, and the next take it up before it awaits, with nobody slipping in between.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Self

from a2a_grpc.errors import ResourceExhaustedError, retry_info

SMALL = 64 * 1024
WAIT_SECONDS = 30
RETRY_SECONDS = 1
# Bytes that are already in memory may wait for room up to this part of the budget, and half of that for one caller.
_LOBBY_PART = 4
# The part of the budget past which it is crowded.
_CROWDED_PART = 4


class Stage(Enum):
    """Where bytes are on their way through the server."""

    REQUEST = auto()
    """A caller's request. It is new work, so it passes the share only while all else of that caller's is within it."""
    RECALL = auto()
    """A stored task that a request brings into memory. It is new work too, but does not wait for requests."""
    UPSTREAM = auto()
    """What is being read from another agent or the store, before it joins a task."""
    TASK = auto()
    """A task that is in memory for a turn or a reader."""
    REPLY = auto()
    """What is on its way out: a reply, an event or a webhook's body."""


def busy(limit: str, value: float, what: str, retry: float = RETRY_SECONDS) -> ResourceExhaustedError:
    """The refusal for a limit that will pass by itself, which says when to try again."""
    error = ResourceExhaustedError.past(limit, value, what)
    error.details.append(retry_info(retry))
    return error


@dataclass(slots=True, eq=False)
class _Waiter:
    hold: "Hold"
    size: int
    granted: asyncio.Future[None]


@dataclass(slots=True)
class _Account:
    held: int = 0
    in_lobby: Counter[Stage] = field(default_factory=Counter)
    """Bytes that wait for room, and are in memory meanwhile."""
    by_stage: Counter[Stage] = field(default_factory=Counter)
    seniors: "dict[Stage, Hold]" = field(default_factory=dict)
    """The holds that may pass the share."""
    waiters: dict[_Waiter, None] = field(default_factory=dict)

    def ahead_of(self, hold: "Hold") -> int:
        """The bytes that must be within the share before a hold may pass it."""
        if hold.stage is Stage.REQUEST:
            return self.held - hold.size
        if hold.stage is Stage.RECALL:
            return self.held - self.by_stage[Stage.REQUEST] - hold.size
        if hold.stage is Stage.UPSTREAM:
            return self.by_stage[Stage.REPLY]  # Or replies that are owed, and never read, could pile up.
        if hold.stage is Stage.REPLY:
            return self.by_stage[Stage.REPLY] - hold.size
        return 0  # Work under way makes room only by going on.


def _waiting_beside(hold: "Hold", in_lobby: Counter[Stage]) -> int:
    """A turn's events may fill more of the lobby than the rest, so they must not push out the turn's own reader."""
    return in_lobby.total() - (0 if hold.stage is Stage.TASK else in_lobby[Stage.TASK])


class Budget:
    def __init__(self, size: int) -> None:
        self.size = size
        self.held = 0
        """All that is held now, for metrics and tests."""
        self.released = 0
        """All that has ever been given back."""
        self.on_crowded: Callable[[], None] = lambda: None
        """Called whenever more is taken of a budget that is crowded."""
        self._half = size // 2
        self._counted = 0
        """The same, but with no caller counting for more than half of the budget."""
        self._in_lobby: Counter[Stage] = Counter()
        self._accounts: dict[str, _Account] = {}
        self._waiting: dict[str, _Account] = {}
        """In the order in which they are served next."""
        self._offer_due = False

    def hold(self, account: str, stage: Stage = Stage.REPLY) -> "Hold":
        """An empty hold. `account` is `guard.account_of(call)`, or another name for whom the work is done."""
        return Hold(self, account, stage)

    @property
    def is_crowded(self) -> bool:
        return self.held > self.size // _CROWDED_PART

    def refusal(self) -> ResourceExhaustedError:
        return busy("max_buffered_bytes", self.size, "too many bytes are in flight")

    def _account(self, name: str) -> _Account:
        if name not in self._accounts:
            self._accounts[name] = _Account()
        return self._accounts[name]

    def _tidy(self, name: str) -> None:
        account = self._accounts[name]
        if not account.waiters:
            self._waiting.pop(name, None)
            if not account.held:
                del self._accounts[name]

    def _change(self, hold: "Hold", size: int) -> None:
        account = self._account(hold.account)
        self._counted -= min(account.held, self._half)
        account.held += size
        self._counted += min(account.held, self._half)
        self.held += size
        hold.size += size
        account.by_stage[hold.stage] += size
        if hold.size < SMALL and account.seniors.get(hold.stage) is hold:
            del account.seniors[hold.stage]
        self._tidy(hold.account)
        if size > 0 and self.is_crowded:
            self.on_crowded()
        if size < 0:
            self.released -= size
            if self._waiting and not self._offer_due:
                self._offer_due = True
                asyncio.get_running_loop().call_soon(self._offer)

    def _try(self, hold: "Hold", size: int) -> bool:
        account = self._accounts.get(hold.account) or _Account()
        left_by_others = self.size - self._counted + min(account.held, self._half)
        share = left_by_others // 2
        if hold.size + size < SMALL or account.held + size <= share:
            self._change(hold, size)
            return True
        senior = account.seniors.get(hold.stage)
        may_pass = senior is hold or (senior is None and account.ahead_of(hold) <= share)
        if not may_pass or min(hold.size + size, self._half) > left_by_others:
            return False
        self._change(hold, size)
        self._accounts[hold.account].seniors[hold.stage] = hold
        return True

    def _offer(self) -> None:
        """Grants what fits, one waiter of each caller at a time."""
        self._offer_due = False
        queues = {name: iter(list(account.waiters)) for name, account in self._waiting.items()}
        while queues:
            for name, queue in list(queues.items()):
                for waiter in queue:
                    if not waiter.granted.done() and self._try(waiter.hold, waiter.size):
                        waiter.granted.set_result(None)
                        self._waiting[name] = self._waiting.pop(name)
                        break
                else:
                    del queues[name]

    def _lobby_has_room(self, hold: "Hold", size: int) -> bool:
        # A refused request is simply sent again, but a refused event fails its task, so events may fill more.
        lobby = self.size if hold.stage is Stage.TASK else self.size // _LOBBY_PART
        account = self._accounts.get(hold.account)
        own = _waiting_beside(hold, account.in_lobby) if account else 0
        everyones = _waiting_beside(hold, self._in_lobby)
        if own:
            return own + size <= lobby // 2 and everyones + size <= lobby
        return everyones < lobby

    async def _wait(self, hold: "Hold", size: int, in_memory: int, seconds: float | None) -> None:
        if in_memory and not self._lobby_has_room(hold, in_memory):
            raise self.refusal()
        account = self._account(hold.account)
        waiter = _Waiter(hold, size, asyncio.get_running_loop().create_future())
        account.waiters[waiter] = None
        self._waiting[hold.account] = account
        account.in_lobby[hold.stage] += in_memory
        self._in_lobby[hold.stage] += in_memory
        try:
            async with asyncio.timeout(seconds):
                await waiter.granted
        except TimeoutError:
            if waiter.granted.cancelled():
                raise self.refusal() from None
        finally:
            account.in_lobby[hold.stage] -= in_memory
            self._in_lobby[hold.stage] -= in_memory
            del account.waiters[waiter]
            self._tidy(hold.account)


class Hold:
    """Bytes that one piece of work keeps. Leaving `with` releases them."""

    __slots__ = ("_budget", "account", "size", "stage")

    def __init__(self, budget: Budget, account: str, stage: Stage) -> None:
        self._budget = budget
        self.account = account
        self.stage = stage
        self.size = 0

    def take(self, size: int) -> bool:
        """Takes `size` more bytes if there is room now."""
        return self._budget._try(self, size)

    async def reserve(self, size: int, *, in_memory: int = 0, patient: bool = False) -> None:
        """Takes `size` more bytes, waiting for room for up to `WAIT_SECONDS`. Best called before they are made.

        `in_memory` is how many of them exist already. Only so many of those may wait, and the rest are refused at once.
        A `patient` wait has no limit, and is for work that has a limit of its own or keeps nothing meanwhile.
        """
        if not self.take(size):
            await self._budget._wait(self, size, in_memory, None if patient else WAIT_SECONDS)

    def add(self, size: int) -> None:
        """Counts bytes that cannot be refused, whether or not there is room."""
        self._budget._change(self, size)

    def resize(self, size: int) -> None:
        """Replaces an estimate with the size that the bytes turned out to have."""
        self._budget._change(self, size - self.size)

    def release(self, size: int | None = None) -> None:
        """Gives back some of the bytes, or all. The hold can be used again."""
        if self.size:
            self._budget._change(self, -(self.size if size is None else min(size, self.size)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

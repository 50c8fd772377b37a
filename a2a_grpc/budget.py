"""The one budget for the bytes that a server has in flight.

Whatever keeps a large value in memory across an `await` says so in a `Hold`, in the name of the caller for whom it
does it. A hold counts every copy that it keeps.

    with limits.budget.hold(account_of(call)) as hold:
        await hold.reserve(size)
        ...

- **Small things are free.** A hold of under `SMALL` bytes never waits, and hot paths make none. The limits on turns
  and streams bound how many there are.
- **A caller's share** is half of what the other callers leave. No caller counts for more than half of the budget
  against the others, so one alone can never keep another waiting.
- **One hold of each caller may pass the share.** So a value that is larger than the budget still gets through, by
  itself, and of many holds that grow side by side, one can always finish and make room for the rest.
- **Every wait is bounded**, and ends in `ResourceExhaustedError` with a time to retry. Waiting callers are served in
  rotation.
- **Never wait in one hold while keeping another** for the same work: grow the first, or release it. A reply to work
  that is done is not refused; it is `add`ed, and its caller's next large request waits for it.
- **Handing over.** Released bytes are offered to waiters only in the loop's next round. So one part may release a
  value, and the next take it up before it awaits, with nobody slipping in between.
"""

import asyncio
from dataclasses import dataclass, field
from typing import Self

from a2a_grpc.errors import ResourceExhaustedError, retry_info

SMALL = 64 * 1024
WAIT_SECONDS = 30
RETRY_SECONDS = 1
# Bytes that are already in memory may wait for room up to this part of the budget, and half of that for one caller.
_LOBBY_PART = 4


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
    in_lobby: int = 0
    """Bytes that wait for room, and are in memory meanwhile."""
    senior: "Hold | None" = None
    """The one hold that may pass the share."""
    waiters: dict[_Waiter, None] = field(default_factory=dict)


class Budget:
    def __init__(self, size: int) -> None:
        self.size = size
        self.held = 0
        """All that is held now, for metrics and tests."""
        self._half = size // 2
        self._counted = 0
        """The same, but with no caller counting for more than half of the budget."""
        self._in_lobby = 0
        self._accounts: dict[str, _Account] = {}
        self._waiting: dict[str, _Account] = {}
        """In the order in which they are served next."""
        self._offer_due = False

    def hold(self, account: str) -> "Hold":
        """An empty hold. `account` is `guard.account_of(call)`, or another name for whom the work is done."""
        return Hold(self, account)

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
        if not hold.size and account.senior is hold:
            account.senior = None
        self._tidy(hold.account)
        if size < 0 and self._waiting and not self._offer_due:
            self._offer_due = True
            asyncio.get_running_loop().call_soon(self._offer)

    def _try(self, hold: "Hold", size: int) -> bool:
        account = self._account(hold.account)
        left = self.size - self._counted + min(account.held, self._half)
        wanted = account.held + size
        if hold.size + size >= SMALL and wanted > left // 2:
            rest_is_within_share = account.held - hold.size <= left // 2
            may_lead = account.senior is hold or (account.senior is None and rest_is_within_share)
            if not may_lead or min(wanted, self._half) > left:
                self._tidy(hold.account)
                return False
            account.senior = hold
        self._change(hold, size)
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

    def _lobby_has_room(self, name: str, size: int) -> bool:
        lobby = self.size // _LOBBY_PART
        account = self._accounts.get(name)
        if account and account.in_lobby:
            return account.in_lobby + size <= lobby // 2 and self._in_lobby + size <= lobby
        return self._in_lobby < lobby

    async def _wait(self, hold: "Hold", size: int, in_memory: int, seconds: float | None) -> None:
        if in_memory and not self._lobby_has_room(hold.account, in_memory):
            raise self.refusal()
        account = self._account(hold.account)
        waiter = _Waiter(hold, size, asyncio.get_running_loop().create_future())
        account.waiters[waiter] = None
        self._waiting[hold.account] = account
        account.in_lobby += in_memory
        self._in_lobby += in_memory
        try:
            async with asyncio.timeout(seconds):
                await waiter.granted
        except TimeoutError:
            if waiter.granted.cancelled():
                raise self.refusal() from None
        finally:
            account.in_lobby -= in_memory
            self._in_lobby -= in_memory
            del account.waiters[waiter]
            self._tidy(hold.account)


class Hold:
    """Bytes that one piece of work keeps. Leaving `with` releases them."""

    __slots__ = ("_budget", "account", "size")

    def __init__(self, budget: Budget, account: str) -> None:
        self._budget = budget
        self.account = account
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

    def release(self, size: int | None = None) -> None:
        """Gives back some of the bytes, or all. The hold can be used again."""
        if self.size:
            self._budget._change(self, -(self.size if size is None else min(size, self.size)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

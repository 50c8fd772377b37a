"""What all the agents of one bridge share, so that no limit is multiplied by their number."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from a2a_grpc.budget import Budget, busy
from a2a_grpc.limits import Limits
from a2a_grpc_bridge.remote.remembered import Shelf

# The part of `max_buffered_bytes` that may be remembered, beside what is in flight.
SHELF_PART = 8
# For so long after another caller was seen, nobody is alone.
_COMPANY_SECONDS = 600


def _count_down(counts: Counter[str], account: str) -> None:
    counts[account] -= 1
    if not counts[account]:
        del counts[account]


class Turns:
    """Each caller's turns, where there is no engine to count them. With no store to queue in, excess is refused."""

    def __init__(self) -> None:
        self._flights: Counter[str] = Counter()
        self._all_flights = 0
        self._open: Counter[str] = Counter()
        """Sends that their callers wait for, and flights that have outlived theirs."""
        self._latest: str | None = None
        self._company_until = -math.inf

    def take_off(self, account: str, limits: Limits) -> None:
        if self._latest not in (None, account):
            self._company_until = time.monotonic() + _COMPANY_SECONDS
        self._latest = account
        if self._all_flights >= limits.max_turns:
            raise busy("max_turns", limits.max_turns, "too many turns are under way")
        _check(self._flights[account], limits.turns_of_one_caller(alone=time.monotonic() >= self._company_until))
        self._flights[account] += 1
        self._all_flights += 1

    def outlive_caller(self, account: str) -> None:
        self._open[account] += 1

    def land(self, account: str, *, outlived_caller: bool) -> None:
        self._all_flights -= 1
        _count_down(self._flights, account)
        if outlived_caller:
            _count_down(self._open, account)

    @contextmanager
    def sending(self, account: str, most: int) -> Iterator[None]:
        _check(self._open[account], most)
        self._open[account] += 1
        try:
            yield
        finally:
            _count_down(self._open, account)


class Uncounted(Turns):
    """For an agent with limits of its own, whose turns take none of the other agents' places."""

    def take_off(self, account: str, limits: Limits) -> None:
        pass

    def outlive_caller(self, account: str) -> None:
        pass

    def land(self, account: str, *, outlived_caller: bool) -> None:
        pass


def _check(under_way: int, most: int) -> None:
    if under_way >= most:
        raise busy("max_turns_per_caller", most, "too many of this caller's turns are under way")


class Commons:
    def __init__(self, budget: Budget) -> None:
        self.turns = Turns()
        self.shelf = Shelf(budget.size // SHELF_PART)


_by_budget: WeakKeyDictionary[Budget, Commons] = WeakKeyDictionary()


def commons_of(limits: Limits) -> Commons:
    """Agents that draw on one budget belong to one bridge."""
    budget = limits.budget
    if budget not in _by_budget:
        _by_budget[budget] = Commons(budget)
    return _by_budget[budget]

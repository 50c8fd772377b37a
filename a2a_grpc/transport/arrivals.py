"""Requests that are still coming in: none may take too long, and together they may not take too much memory.

grpcio hands over a message only when it is whole, so the budget cannot be asked first. Holding room for the largest
message would let a few idle callers keep all others out. So requests arrive freely, and while there are enough of them
to matter, the process's own size shows what they have cost.
"""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from a2a_grpc.errors import A2AError, ResourceExhaustedError
from a2a_grpc.limits import Limits
from a2a_grpc.memory import WORTH_RETURNING, resident_bytes, return_freed_memory

_WATCH_SECONDS = 0.02
# The part of the budget by which the process may grow, beside the budget, while one request arrives.
_SLACK_PART = 4


@dataclass(slots=True)
class _Arrival:
    account: str
    due: float
    size_before: int | None = None
    """The process's size before this request came. The watch sets it."""
    refusal: A2AError | None = None


class Arrivals:
    def __init__(self, limits: Limits) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeout = limits.request_timeout
        self._budget = limits.budget
        self._slack = limits.budget.size // _SLACK_PART
        self._harmless = max(self._slack // limits.max_message_size, 2)
        """So many may arrive at once, whatever their size."""
        self._arriving: dict[asyncio.Task[Any], _Arrival] = {}
        self._crowded = asyncio.Event()
        self._last_size = self._unexplained_bytes()

    async def read(self, context: Any, account: str, timed: bool = True) -> object:
        task = asyncio.current_task(self._loop)
        assert task
        arrival = _Arrival(account, time.monotonic() + self._timeout if timed else math.inf)
        self._arriving[task] = arrival
        if len(self._arriving) > self._harmless:
            self._crowded.set()
        try:
            data = await context.read()
        except asyncio.CancelledError:
            if arrival.refusal is None or task.uncancel():
                raise
            raise arrival.refusal from None
        finally:
            self._arriving.pop(task, None)
        if isinstance(data, bytes) and len(data) >= WORTH_RETURNING:
            return_freed_memory()  # grpcio has just put it together from two copies in small pieces.
        return data

    def _refuse(self, task: asyncio.Task[Any], refusal: A2AError) -> None:
        self._arriving.pop(task).refusal = refusal
        task.cancel()

    async def watch(self) -> None:
        await asyncio.gather(self._watch_time(), self._watch_memory())

    async def _watch_time(self) -> None:
        """One sweep is much cheaper than a timer for each call."""
        while True:
            await asyncio.sleep(min(self._timeout, 1))
            if not self._crowded.is_set():
                self._last_size = self._unexplained_bytes()
            now = time.monotonic()
            for task in [task for task, arrival in self._arriving.items() if arrival.due < now]:
                what = "the request came too slowly"
                self._refuse(task, ResourceExhaustedError.past("request_timeout", self._timeout, what))

    def _unexplained_bytes(self) -> int:
        resident = resident_bytes()
        return resident - self._budget.held if resident else 0

    async def _watch_memory(self) -> None:
        while True:
            await self._crowded.wait()
            # Growth is also measured from the start of the crowd, or requests that replace each other could add up.
            ceiling = self._last_size + self._budget.size
            while len(self._arriving) > self._harmless:
                self._look(ceiling)
                await asyncio.sleep(_WATCH_SECONDS)
            self._crowded.clear()

    def _look(self, ceiling: int) -> None:
        """Thins the crowd if it has cost too much."""
        size = self._unexplained_bytes()
        # Those that have come since the last look are at the end. Most are small, and gone by the next.
        newcomers = 0
        for arrival in reversed(self._arriving.values()):
            if arrival.size_before is not None:
                break
            arrival.size_before = min(size, self._last_size)
            newcomers += 1
        self._last_size = size
        oldest = next(iter(self._arriving.values()))
        assert oldest.size_before is not None
        if size > min(ceiling, oldest.size_before + self._slack):
            self._thin(len(self._arriving) - newcomers)

    def _thin(self, lingering: int) -> None:
        """Of the oldest so many, keeps each caller's first before anybody's second."""
        places: Counter[str] = Counter()
        ranks = {}
        for task, arrival in list(self._arriving.items())[:lingering]:
            places[arrival.account] += 1
            ranks[task] = places[arrival.account]
        for task in sorted(ranks, key=ranks.__getitem__)[self._harmless :]:
            self._refuse(task, self._budget.refusal())

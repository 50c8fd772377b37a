"""Which turns run and which wait, shared out among callers."""

import asyncio
import math
import time
from dataclasses import dataclass, field
from itertools import islice

from a2a_grpc.budget import busy
from a2a_grpc.limits import Limits

# For so long after another caller was seen, nobody is alone.
COMPANY_SECONDS = 600
# Of so many callers at the head of the rotation, the one with the fewest running turns goes first.
_CANDIDATES = 8


@dataclass(slots=True, eq=False)
class Place:
    """One turn's place, in a slot or in the queue."""

    account: str
    called: asyncio.Future[None] | None = None
    """For a turn that has had to queue. It is done when the turn may run."""


@dataclass(slots=True)
class _Share:
    running: int = 0
    queue: dict[Place, None] = field(default_factory=dict)
    parked: set[Place] = field(default_factory=set)
    """Turns that wait for something other than a slot. They count as queued, and are passed over."""


class Slots:
    def __init__(self, limits: Limits) -> None:
        self._running = 0
        self._queued = 0
        self._shares: dict[str, _Share] = {}
        self._rotation: dict[str, _Share] = {}
        """Callers with a queued turn that could run, in the order in which they are served."""
        self._latest: str | None = None
        self._company_until = -math.inf
        self.set_limits(limits)

    def set_limits(self, limits: Limits) -> None:
        self._limits = limits
        self._least_share = limits.turns_of_one_caller(alone=False)
        self._rotation |= {account: share for account, share in self._shares.items() if share.queue}
        self._serve()

    def _most_running(self) -> int:
        return self._limits.turns_of_one_caller(alone=time.monotonic() >= self._company_until)

    def _may_run(self, share: _Share | None) -> bool:
        if self._running >= self._limits.max_turns:
            return False
        if share is None:
            return True
        return not share.queue and (share.running < self._least_share or share.running < self._most_running())

    def check_room(self, account: str, parked: bool = False) -> None:
        """Refuses a turn that could neither run nor queue."""
        if account != self._latest:
            if self._latest is not None:
                self._company_until = time.monotonic() + COMPANY_SECONDS
            self._latest = account
        share = self._shares.get(account)
        if parked or not self._may_run(share):
            callers = len(self._shares) if share else len(self._shares) + 1
            self._check_queue(share or _Share(), callers)

    def _check_queue(self, share: _Share, callers: int) -> None:
        limits = self._limits
        queued = len(share.queue) + len(share.parked)
        if limits.max_turns_per_caller:
            own_limit = limits.max_turns_per_caller
            own_places = max(math.ceil(limits.max_queued_turns * own_limit / limits.max_turns), own_limit)
            at_own_limit = share.running >= own_limit
            if queued >= own_places or (at_own_limit and not limits.max_queued_turns):
                raise busy("max_turns_per_caller", own_limit, "this caller's part of the queue is full")
        if self._queued < limits.max_queued_turns:
            return
        # A queued turn is a stored task, and cannot be pushed out. So the queue stretches for those who have less.
        if queued < limits.max_queued_turns // callers and self._queued < 2 * limits.max_queued_turns:
            return
        what = f"{self._running} turns are running (max_turns) and the queue is full"
        if self._running < limits.max_turns and share.parked:
            what = "the queue is full of turns that wait for their contexts"
        raise busy("max_queued_turns", limits.max_queued_turns, what)

    def enter(self, account: str, parked: bool = False) -> Place:
        place = Place(account)
        self._seat(place, parked)
        return place

    def park(self, place: Place) -> None:
        """Gives up a turn's slot, or its place in the rotation, until `unpark`."""
        self.leave(place)
        self._seat(place, parked=True)

    def unpark(self, place: Place) -> None:
        if place in self._shares[place.account].parked:
            self.leave(place)
            self._seat(place, parked=False)

    def _seat(self, place: Place, parked: bool) -> None:
        account = place.account
        share = self._shares.get(account)
        may_run = self._may_run(share)
        if share is None:
            share = _Share()
            self._shares[account] = share
        place.called = None
        if parked:
            share.parked.add(place)
            self._queued += 1
        elif may_run:
            share.running += 1
            self._running += 1
        else:
            place.called = asyncio.get_running_loop().create_future()
            share.queue[place] = None
            self._queued += 1
            self._rotation.setdefault(account, share)
            self._serve()

    def leave(self, place: Place) -> None:
        account = place.account
        share = self._shares[account]
        if place in share.queue:
            del share.queue[place]
            self._queued -= 1
        elif place in share.parked:
            share.parked.remove(place)
            self._queued -= 1
        else:
            share.running -= 1
            self._running -= 1
            if share.queue:
                self._requeue(account, share)
        if not share.queue:
            self._rotation.pop(account, None)
            if not (share.running or share.parked):
                del self._shares[account]
        if self._rotation:
            self._serve()

    def _requeue(self, account: str, share: _Share) -> None:
        self._rotation.pop(account, None)
        if share.queue:
            self._rotation[account] = share

    def _serve(self) -> None:
        while self._rotation and self._running < self._limits.max_turns:
            account, share = min(islice(self._rotation.items(), _CANDIDATES), key=lambda item: item[1].running)
            if share.running >= self._most_running():
                del self._rotation[account]  # It comes back when one of its turns ends.
                continue
            place = next(iter(share.queue))
            del share.queue[place]
            self._queued -= 1
            share.running += 1
            self._running += 1
            self._requeue(account, share)
            if place.called and not place.called.done():
                place.called.set_result(None)

"""Sends that are followed in a task of their own, and not in their caller's.

Some agents lose the work when their stream is dropped, hide a task while it runs, or resubscribe with gaps.
So the reply is read to its end whoever is listening, and later readers share it.
"""

import asyncio
import copy
import logging
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from weakref import WeakValueDictionary

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.budget import SMALL
from a2a_grpc.limits import Limits
from a2a_grpc.service import Stream
from a2a_grpc.task.fold import Fold
from a2a_grpc.weight import weigh
from a2a_grpc_bridge.remote.commons import Turns, commons_of
from a2a_grpc_bridge.remote.following.follower import Follower
from a2a_grpc_bridge.remote.following.policy import within
from a2a_grpc_bridge.remote.following.room import Room
from a2a_grpc_bridge.remote.repairs.recall import Key

logger = logging.getLogger("a2a_grpc")
# What Python needs to keep one event.
_EVENT_BYTES = 50


class Flight:
    """`outlives_caller` says whether the reply is still worth reading once every reader has left."""

    def __init__(
        self,
        follower: Follower,
        request: t.SendMessageRequest,
        room: Room,
        turns: Turns,
        outlives_caller: Callable[[], bool],
        on_start: Callable[[], None],
    ) -> None:
        self.follower = follower
        self.has_landed = False
        self._error: e.A2AError | None = None
        self._events: list[bytes] = []
        self._fold = Fold(t.Task())
        self._folded = 0
        self._readers = 0
        self._request = request
        self._room = room
        self._weight = 0
        """Of the events, their fold, and the request once its caller no longer answers for that."""
        self._turns = turns
        self._has_outlived_caller = False
        follower.room.waits = False
        self._changed = asyncio.Event()
        self._outlives_caller = outlives_caller
        follower.is_wanted = lambda: self._readers > 0
        self.running = asyncio.create_task(self._run(on_start))

    async def _run(self, on_start: Callable[[], None]) -> None:
        try:
            async with aclosing(self.follower.events()) as events:
                async for event in events:
                    self._events.append(event.SerializeToString())
                    self._weight += len(self._events[-1]) + _EVENT_BYTES
                    if len(self._events) == 1:
                        on_start()
                    self._changed.set()
                    self._changed.clear()
                    if self._weight // SMALL > self._room.steps:
                        await self._room.fit(self._weight, patient=True)
        except e.A2AError as error:
            self.land(error)
        except Exception:
            logger.exception("following the agent failed")
            self.land(e.InternalError("the bridge failed; its log has the details"))
        finally:
            self.land(None)
            self._leave_room()

    def _leave_room(self) -> None:
        if self.has_landed and not self._readers:
            self._room.count(0)

    def _keep(self, weight: int) -> None:
        self._weight += weight
        self._room.count(self._weight)

    def land(self, error: e.A2AError | None) -> None:
        if not self.has_landed:
            self.has_landed = True
            self._turns.land(self._room.account, outlived_caller=self._has_outlived_caller)
            self._error = error and copy.copy(error)  # Without its traceback and causes, whose frames hold the flight.
            self.follower.is_wanted = lambda: False  # Or the two would keep each other, and the events, alive.
            self._changed.set()

    def task(self) -> t.Task:
        """The task so far. Events are folded only when this is asked for, and then once."""
        weight = 0
        for data in self._events[self._folded :]:
            self._fold.apply(t.StreamResponse.FromString(data))
            weight += weigh(data, t.StreamResponse)
        self._keep(weight)
        self._folded = len(self._events)
        return self._fold.copy()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        self._readers += 1
        try:
            yield
        finally:
            self._readers -= 1
            if not (self._readers or self.has_landed):
                self._on_last_reader_gone()
            self._leave_room()

    def _on_last_reader_gone(self) -> None:
        if not (self.follower.holds_work and self._outlives_caller()):
            self.land(None)
            self.running.cancel()
        elif not self._has_outlived_caller:
            self._has_outlived_caller = True
            self._turns.outlive_caller(self._room.account)
            self._keep(weigh(self._request.SerializeToString(), t.SendMessageRequest))

    def _raise_error(self) -> None:
        if self._error:
            raise copy.copy(self._error)  # One instance would gather every reader's traceback.

    async def read(self, deadline: float | None = None, *, joining: bool = False) -> Stream:
        """Every event from the first or, for one who is `joining`, the task so far and then the rest."""
        with self._reading():
            position = len(self._events) if joining else 0
            if joining:
                yield t.StreamResponse(task=self.task())
            while position < len(self._events) or not self.has_landed:
                if position == len(self._events):
                    await within(deadline, self._changed.wait())
                    continue
                position += 1
                yield t.StreamResponse.FromString(self._events[position - 1])
            self._raise_error()

    async def outcome(self) -> t.SendMessageResponse:
        """Waits for the end of the turn."""
        with self._reading():
            while not self.has_landed:
                await self._changed.wait()
            self._raise_error()
            return self._response()

    def _response(self) -> t.SendMessageResponse:
        narrator = self.follower.narrator
        if not narrator.started:
            return t.SendMessageResponse(message=t.StreamResponse.FromString(self._events[0]).message)
        ledger = narrator.ledger
        whole = narrator.whole
        # The agent's own copy has the history that it kept, so GetTask will agree with it.
        if whole and whole.status.state == ledger.state and len(whole.artifacts) >= len(ledger.trails):
            response = t.SendMessageResponse(task=whole)
            if not whole.status.HasField("message"):
                response.task.status.CopyFrom(ledger.status)
            return response
        return t.SendMessageResponse(task=self.task())


class Flights:
    """Those that are under way to one agent."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._named: WeakValueDictionary[Key, Flight] = WeakValueDictionary()
        self._running: dict[asyncio.Task[None], Flight] = {}
        self._turns = commons_of(limits).turns
        self._alarms: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    def count_in(self, turns: Turns, limits: Limits) -> None:
        """For the flights to come."""
        self._turns = turns
        self._limits = limits

    async def outlast(self) -> None:
        """Returns when those that are under way now have ended."""
        if self._running:
            await asyncio.wait(self._running)

    def launch(
        self,
        follower: Follower,
        request: t.SendMessageRequest,
        key_of: Callable[[str], Key],
        outlives_caller: Callable[[], bool],
    ) -> Flight:
        account = follower.room.account
        self._turns.take_off(account, self._limits)

        def on_start() -> None:
            running = asyncio.current_task()
            assert running
            if follower.narrator.started:
                self._named[key_of(follower.task_id)] = self._running[running]
                self._wake(follower.task_id)

        flight = Flight(follower, request, Room(self._limits, account), self._turns, outlives_caller, on_start)
        self._running[flight.running] = flight
        flight.running.add_done_callback(self._on_done)
        return flight

    def _on_done(self, running: asyncio.Task[None]) -> None:
        del self._running[running]
        with suppress(asyncio.CancelledError):
            running.result()  # The task lets go of its error, whose traceback holds the flight that holds the task.

    def find(self, key: Key) -> Flight | None:
        flight = self._named.get(key)
        return None if flight is None or flight.has_landed else flight

    def tell(self, key: Key, task: t.Task) -> None:
        """Passes on a change that the agent's own streams may never mention."""
        if flight := self.find(key):
            flight.follower.show(t.Task.FromString(task.SerializeToString()))
        self._wake(task.id)

    async def pause(self, task_id: str, seconds: float) -> None:
        """Sleeps, unless a turn of the task begins here or it is canceled."""
        alarm = self._alarms.setdefault(task_id, asyncio.Event())
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await alarm.wait()

    def _wake(self, task_id: str) -> None:
        if alarm := self._alarms.pop(task_id, None):
            alarm.set()

    async def close(self, grace: float) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=grace)
        for running, flight in self._running.items():
            flight.land(e.UnavailableError("the bridge is shutting down"))
            running.cancel()

"""One caller's business with an agent, and the best knowledge of a task that can be had for it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.guard import account_of
from a2a_grpc.limits import Limits
from a2a_grpc_bridge.remote.capabilities import check_offered
from a2a_grpc_bridge.remote.commons import commons_of
from a2a_grpc_bridge.remote.credentials.rules import HeaderRules
from a2a_grpc_bridge.remote.following.answers import surface
from a2a_grpc_bridge.remote.following.follower import Follower
from a2a_grpc_bridge.remote.following.ledger import Ledger
from a2a_grpc_bridge.remote.following.mending import mend_task
from a2a_grpc_bridge.remote.following.policy import Policy
from a2a_grpc_bridge.remote.following.room import Room
from a2a_grpc_bridge.remote.habits import Habits
from a2a_grpc_bridge.remote.line import Line
from a2a_grpc_bridge.remote.locating import Locator
from a2a_grpc_bridge.remote.remembered import Remembered
from a2a_grpc_bridge.remote.repairs.flights import Flight, Flights
from a2a_grpc_bridge.remote.repairs.recall import Key, Recall

MAX_UNSEEN_TURNS = 1000
"""For each caller and agent."""


class TurnStart(NamedTuple):
    began: float
    peer: str


class Errands:
    """What all the calls to one agent share."""

    def __init__(self, locator: Locator, headers: HeaderRules, line: Line, limits: Limits) -> None:
        self.headers = headers
        self.line = line
        self.limits = limits
        self.flights = Flights(limits)
        self.recall = Recall(commons_of(limits).shelf)
        self.unseen: Remembered[Key, TurnStart] = Remembered(commons_of(limits).shelf, MAX_UNSEEN_TURNS)
        """Turns that were still running when their sends ended."""
        self.cancels: dict[Key, asyncio.Event] = {}
        """Those that the agent has yet to answer."""
        self.answers_begin_with_task = False
        self.keeps_history = True
        """Until a read of a whole task shows none."""
        self._locator = locator

    async def begin(self, operation: s.AnyOperation, request: Any, call: s.Call) -> "Errand":
        check_offered(await self._locator.known(call), operation, request)
        return Errand(self, request.tenant, call)


class Errand:
    """It is the `Remote` that a follower asks."""

    def __init__(self, shared: Errands, tenant: str, call: s.Call) -> None:
        self.shared = shared
        self.line = shared.line
        self.tenant = tenant
        self.call = call
        self.own_flight: asyncio.Task[None] | None = None
        self._own_cancel: asyncio.Event | None = None

    @property
    def habits(self) -> Habits:
        return self.line.habits

    @property
    def work_needs_stream(self) -> bool:
        return self.line.found.generation.work_needs_stream

    @property
    def may_hide_answers(self) -> bool:
        """A trusted agent streams its artifacts, so only its history could hold an answer that we have not seen."""
        return self.shared.keeps_history or not self.habits.trusted

    @cached_property
    def caller(self) -> str:
        return self.shared.headers.fingerprint(self.call) or self.call.caller.name

    @cached_property
    def _lasting(self) -> s.Call:
        """For a follower's own requests, which it bounds itself."""
        return replace(self.call, deadline=None)

    def room(self) -> Room:
        return Room(self.shared.limits, account_of(self.call))

    def key(self, task_id: str) -> Key:
        return self.caller, self.tenant, task_id

    def flight(self, task_id: str) -> Flight | None:
        """Another call's send to this task that is still under way."""
        flight = self.shared.flights.find(self.key(task_id))
        return None if flight is None or flight.running is self.own_flight else flight

    def join(self, task_id: str, policy: Policy, known: t.Task | None = None) -> Follower:
        limit = self.shared.limits.max_task_size
        return Follower(self, policy, task_id, limit=limit, deadline=self.call.deadline, known=known)

    async def _get(self, task_id: str, call: s.Call) -> t.Task:
        # No history length is passed on: some agents cut what they have stored.
        request = t.GetTaskRequest(tenant=self.tenant, id=task_id)
        return mend_task(await self.line.unary(s.GET, request, call))

    async def current(self, task_id: str, call: s.Call | None = None) -> t.Task:
        """The agent's copy of a task, or ours where the agent hides it, has dropped it, or lags behind itself."""
        call = call or self.call
        habits = self.habits
        if habits.trusted:
            return surface(await self._get(task_id, call), habits)
        key = self.key(task_id)
        try:
            task = await self._get(task_id, call)
        except e.TaskNotFoundError:
            if flight := self.flight(task_id):
                return flight.task()
            cancel = self.shared.cancels.get(key)
            if cancel and cancel is not self._own_cancel:
                await cancel.wait()
            if forgotten := self.shared.recall.forgotten_task(key):
                return forgotten
            raise
        flight = self.flight(task_id)
        if flight and flight.follower.narrator.is_stale(task):
            return flight.task()
        self.shared.recall.correct(key, task)
        return surface(task, habits)

    async def read(self, task_id: str) -> t.Task:
        task = await self.current(task_id, self._lasting)
        # What the caller of an immediate send was never told is owed to whoever waits for that task.
        ending = self.shared.recall.get(self.key(task_id))
        if ending and ending.unheard and ending.status.state == task.status.state:
            raise e.InternalError(ending.unheard, metadata={"taskId": task_id})
        return task

    def rejoin(self, task_id: str) -> s.Stream | None:
        habits = self.habits
        if habits.trusted and habits.streams:
            request = t.SubscribeToTaskRequest(tenant=self.tenant, id=task_id)
            return self.line.stream(s.SUBSCRIBE, request, self.call)
        # Other agents' resubscriptions skip events, repeat them, or change the task. Our own stream does not.
        flight = self.flight(task_id)
        return flight.read(joining=True) if flight else None

    async def pause(self, task_id: str, seconds: float) -> None:
        await self.shared.flights.pause(task_id, seconds)

    def remember(self, ledger: Ledger, unheard: e.A2AError | None) -> None:
        if not self.habits.trusted:
            self.shared.recall.note(self.key(ledger.task_id), ledger, unheard)

    @contextmanager
    def canceling(self, task_id: str) -> Iterator[None]:
        """Meanwhile others' reads that find no task wait, as the agent may drop it before a cancel is sure."""
        key = self.key(task_id)
        answered = asyncio.Event()
        self._own_cancel = answered
        self.shared.cancels[key] = answered
        try:
            yield
        finally:
            answered.set()
            if self.shared.cancels.get(key) is answered:
                del self.shared.cancels[key]

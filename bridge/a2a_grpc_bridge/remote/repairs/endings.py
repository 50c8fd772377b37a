"""Reports the end of each turn once, to whichever call first sees it. With a store, the engine does this."""

import time
from collections.abc import Callable
from typing import NamedTuple

from a2a_grpc.guard import account_of
from a2a_grpc.task.outcome import Outcome
from a2a_grpc.task.states import STOPPED, State
from a2a_grpc_bridge.remote.remembered import Remembered, Shelf
from a2a_grpc_bridge.remote.repairs.errand import Errand
from a2a_grpc_bridge.remote.repairs.recall import Key

MAX_UNSEEN_TURNS = 1000
"""For each caller and agent: turns that were still running when their send ended."""


class _Start(NamedTuple):
    began: float
    peer: str


class Endings:
    def __init__(self, shelf: Shelf, report: Callable[[Outcome], None]) -> None:
        self._running: Remembered[Key, _Start] = Remembered(shelf, MAX_UNSEEN_TURNS)
        self._report = report

    def sent(self, errand: Errand, task_id: str, state: State, began: float) -> None:
        """A send has ended, and left its task in this state."""
        if state in STOPPED:
            if self._running:
                self._running.forget(errand.key(task_id))
            self._tell(errand, task_id, state, began, errand.call.peer)
        elif task_id:
            key = errand.key(task_id)
            self._running.put(key, _Start(began, errand.call.peer), sum(map(len, key)), account_of(errand.call))

    def seen(self, errand: Errand, task_id: str, state: State) -> None:
        """Another call has read the task's state."""
        if not (self._running and state in STOPPED):
            return
        key = errand.key(task_id)
        start = self._running.get(key)
        if start:
            self._running.forget(key)
            self._tell(errand, task_id, state, start.began, start.peer)

    def _tell(self, errand: Errand, task_id: str, state: State, began: float, peer: str) -> None:
        call = errand.call
        outcome = Outcome(
            state=state,
            seconds=time.monotonic() - began,
            task_id=task_id,
            agent=call.agent,
            caller=call.caller.name,
            scheme=call.caller.scheme,
            peer=peer,
        )
        self._report(outcome)

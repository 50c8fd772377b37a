"""Reports the end of each turn once, to whichever call first sees it. With a store, the engine does this."""

import time
from collections.abc import Callable

from a2a_grpc.guard import account_of
from a2a_grpc.task.outcome import Outcome
from a2a_grpc.task.states import STOPPED, State
from a2a_grpc_bridge.remote.repairs.errand import Errand, TurnStart


class Endings:
    def __init__(self, report: Callable[[Outcome], None]) -> None:
        self._report = report

    def sent(self, errand: Errand, task_id: str, state: State, began: float) -> None:
        """A send has ended, and left its task in this state."""
        unseen = errand.shared.unseen
        if state in STOPPED:
            if unseen:
                unseen.forget(errand.key(task_id))
            self._tell(errand, task_id, state, began, errand.call.peer)
        elif task_id:
            key = errand.key(task_id)
            unseen.put(key, TurnStart(began, errand.call.peer), sum(map(len, key)), account_of(errand.call))

    def seen(self, errand: Errand, task_id: str, state: State) -> None:
        """Another call has read the task's state."""
        unseen = errand.shared.unseen
        if not (unseen and state in STOPPED):
            return
        key = errand.key(task_id)
        start = unseen.get(key)
        if start:
            unseen.forget(key)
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

"""Cancels a task as 1.0 says: the answer is the canceled task or a refusal, and it comes in good time."""

import asyncio
from contextlib import suppress

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.task.states import FINISHED, check_cancelable
from a2a_grpc_bridge.remote.following.ledger import Ledger
from a2a_grpc_bridge.remote.following.mending import mend_task
from a2a_grpc_bridge.remote.following.policy import Policy
from a2a_grpc_bridge.remote.repairs.errand import Errand

CANCEL_SECONDS = 5.0
# Some agents answer nothing while a stream is open. Ours is dropped when a cancel has taken this long.
_LET_GO_SECONDS = 1.0
_CONFIRMING = Policy(patience=CANCEL_SECONDS, until=FINISHED, rests=FINISHED, rejoins=False)


def _refusal(task_id: str, why: str) -> e.A2AError:
    return e.TaskNotCancelableError(why, metadata={"taskId": task_id})


async def cancel(errand: Errand, request: t.CancelTaskRequest, *, check_first: bool = True) -> t.Task:
    """With `check_first`, an agent that is not trusted is kept from canceling a task that has finished."""
    task_id = request.id
    answer = await errand.line.unary(s.CANCEL, request, errand.call) if errand.habits.trusted else None
    letting_go = asyncio.get_running_loop().call_later(_LET_GO_SECONDS, _let_go, errand, task_id)
    try:
        with errand.canceling(task_id):
            async with asyncio.timeout(CANCEL_SECONDS):
                task = await _confirm(errand, answer or await _ask(errand, request, check_first))
            _announce(errand, task)
    except TimeoutError:
        raise _refusal(task_id, f"the agent had not canceled the task after {CANCEL_SECONDS:g} s") from None
    finally:
        letting_go.cancel()
    if task.status.state != t.TASK_STATE_CANCELED:
        check_cancelable(task_id, task.status.state)
    return task


def _let_go(errand: Errand, task_id: str) -> None:
    if flight := errand.flight(task_id):
        errand.habits.noticed.add("it did not answer a cancel while our stream was open, so that was dropped")
        flight.follower.let_go()


async def _ask(errand: Errand, request: t.CancelTaskRequest, check_first: bool) -> t.Task:
    if check_first and errand.habits.reads:
        with suppress(e.MethodNotFoundError):
            check_cancelable(request.id, (await errand.current(request.id)).status.state)
    try:
        task: t.Task = await errand.line.unary(s.CANCEL, request, errand.call)
    except e.TaskNotFoundError:
        if not errand.habits.reads:
            raise
        raise _refusal(request.id, "this agent cannot cancel a task while it runs") from None
    task.id = task.id or request.id
    return task


async def _confirm(errand: Errand, task: t.Task) -> t.Task:
    """Some agents answer a cancel before it is done."""
    if task.status.state in FINISHED:
        return mend_task(task)
    follower = errand.join(task.id, _CONFIRMING)
    try:
        async for _ in follower.events():
            pass
    except e.TaskNotFoundError:  # It took the cancel, and then dropped the task.
        task.status.CopyFrom(t.TaskStatus(state=t.TASK_STATE_CANCELED))
        return mend_task(task)
    assert follower.narrator.whole
    return follower.narrator.whole


def _announce(errand: Errand, task: t.Task) -> None:
    errand.remember(Ledger.of(task), None)
    errand.shared.flights.tell(errand.key(task.id), task)

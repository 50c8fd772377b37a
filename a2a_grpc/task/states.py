"""A task's states, and the only place that says which moves between them are legal.

A task is running (the agent has the next move), waiting (the caller has) or finished. It never goes
back to SUBMITTED, and nothing follows a finished state, so it ends exactly once.
"""

from typing import TypeAlias

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError, TaskNotCancelableError, UnsupportedOperationError

State: TypeAlias = t.TaskState.ValueType

RUNNING = frozenset({t.TASK_STATE_SUBMITTED, t.TASK_STATE_WORKING})
WAITING = frozenset({t.TASK_STATE_INPUT_REQUIRED, t.TASK_STATE_AUTH_REQUIRED})
FINISHED = frozenset({t.TASK_STATE_COMPLETED, t.TASK_STATE_FAILED, t.TASK_STATE_CANCELED, t.TASK_STATE_REJECTED})
STOPPED = WAITING | FINISHED
BEGUN = STOPPED | {t.TASK_STATE_WORKING}
"""The agent has taken the task up."""

_MOVES: dict[State, frozenset[State]] = {
    t.TASK_STATE_SUBMITTED: BEGUN | {t.TASK_STATE_SUBMITTED},
    t.TASK_STATE_WORKING: BEGUN,
    **dict.fromkeys(WAITING, BEGUN),
    **dict.fromkeys(FINISHED, frozenset()),
}


def state_name(state: State) -> str:
    if state not in t.TaskState.values():
        return "unknown"
    return t.TaskState.Name(state).removeprefix("TASK_STATE_").lower().replace("_", "-")


def may_move(old: State, new: State) -> bool:
    """A state that we do not know, which only another agent can report, counts as SUBMITTED."""
    return new in _MOVES.get(old, _MOVES[t.TASK_STATE_SUBMITTED])


def check_move(old: State, new: State) -> None:
    if not may_move(old, new):
        raise RuntimeError(f"a task that is {state_name(old)} cannot become {state_name(new)}")


def nearest_move(old: State, wanted: State) -> State:
    """For sources that let a task go back to SUBMITTED, or name no state: it is then working, or stays as it is."""
    if wanted in BEGUN:
        return wanted
    return t.TASK_STATE_SUBMITTED if may_move(old, t.TASK_STATE_SUBMITTED) else t.TASK_STATE_WORKING


def check_context(task: t.Task, message: t.Message) -> None:
    if message.context_id not in ("", task.context_id):
        raise InvalidParamsError.at("message.contextId", "differs from the task's; leave it out")


def check_answerable(task: t.Task, message: t.Message) -> None:
    check_context(task, message)
    state = task.status.state
    if state not in WAITING:
        advice = "wait until it asks for input" if state in RUNNING else "begin a new task in its context"
        raise UnsupportedOperationError(f"the task is {state_name(state)}; {advice}", metadata={"taskId": task.id})


def check_cancelable(task_id: str, state: State) -> None:
    if not may_move(state, t.TASK_STATE_CANCELED):
        raise TaskNotCancelableError(f"the task is already {state_name(state)}", metadata={"taskId": task_id})


def check_subscribable(state: State) -> None:
    if state in FINISHED:
        raise UnsupportedOperationError(f"the task is already {state_name(state)}; use GetTask")

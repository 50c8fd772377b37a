"""All that differs between those who follow a task: how far, how long, and what giving up means."""

import asyncio
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeVar

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.task.states import STOPPED, State

T = TypeVar("T")
# A task that waits for authorization may carry on by itself, so it is left to the agent to end that stream.
END_OF_TURN = STOPPED - {t.TASK_STATE_AUTH_REQUIRED}


@dataclass(frozen=True, kw_only=True)
class Policy:
    patience: float
    """Seconds that the agent may be out of reach. With 0, the first break is final."""
    until: frozenset[State] = STOPPED
    """The states at which following ends."""
    rests: frozenset[State] = STOPPED
    """More states at which it ends, but only once the agent has closed its stream."""
    turn_timeout: float | None = None
    """Seconds that the task may run. None where the caller, or the engine, sets that bound."""
    read_timeout: float = 15.0
    silence: float = 10.0
    """Seconds in which a task must show life after a break that may have killed it."""
    rejoins: bool = True
    """Otherwise it only polls, and so ends with the agent's own copy of the task."""
    thorough: bool = False
    """Spend reads to be sure, even on a trusted agent: before an answer, and after an empty ending."""
    reports_break: bool = False
    """When a broken stream cannot be recovered, raise what broke it, and not why the recovery failed."""


class SilentError(e.InternalError):
    """The task has shown no life since its stream broke."""


class NotTakenError(e.UnavailableError):
    """The reply to an answer was lost, and the task shows that the answer never arrived."""


class ClosedError(e.UnavailableError):
    """We have let go of the agent ourselves, so there is no use in trying again."""


def may_pass(error: e.A2AError) -> bool:
    """Whether a read that failed in this way is worth another try."""
    if isinstance(error, ClosedError):
        return False
    unreachable = isinstance(error, e.UnavailableError | e.DeadlineExceededError)
    return unreachable or error.symptom in (e.Symptom.CUT, e.Symptom.BUSY)


def overdue(turn_timeout: float) -> e.DeadlineExceededError:
    what = f"the agent did not finish: the limit turn_timeout is {turn_timeout:g} s"
    return e.DeadlineExceededError(what, metadata={"limit": "turn_timeout"})


def out_of_time() -> e.DeadlineExceededError:
    return e.DeadlineExceededError("the time ran out while waiting for the agent")


async def within(deadline: float | None, awaitable: Awaitable[T]) -> T:
    if deadline is None:
        return await awaitable
    try:
        async with asyncio.timeout(deadline - time.monotonic()):
            return await awaitable
    except TimeoutError:
        raise out_of_time() from None

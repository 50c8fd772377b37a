"""Runs turns and sees that each one ends: by itself, by a cancel, by the watchdog or by a restart."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar

from a2a_grpc import types as t
from a2a_grpc.engine.agent import Executor
from a2a_grpc.engine.log import Logs, TaskLog
from a2a_grpc.engine.run import Ending, Run
from a2a_grpc.engine.slots import Place, Slots
from a2a_grpc.engine.turn import Turn, run_of
from a2a_grpc.errors import (
    A2AError,
    ContentTypeNotSupportedError,
    InvalidParamsError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnavailableError,
)
from a2a_grpc.limits import Limits
from a2a_grpc.store.base import Conflict, Key
from a2a_grpc.task.events import agent_message, status_event
from a2a_grpc.task.states import FINISHED, RUNNING, State, check_cancelable

logger = logging.getLogger("a2a_grpc")
TASK_ID = ContextVar("task_id", default="")
"""Lets an executor's own log lines name their task."""
_COMPLETION = Ending(t.TASK_STATE_COMPLETED)
# Errors whose text is meant for the caller, and how each ends a task that is already open.
_SPOKEN: dict[type[BaseException], State] = {
    PermissionDeniedError: t.TASK_STATE_REJECTED,
    InvalidParamsError: t.TASK_STATE_REJECTED,
    ContentTypeNotSupportedError: t.TASK_STATE_REJECTED,
    ResourceExhaustedError: t.TASK_STATE_FAILED,
}


class Replied(Exception):
    """Closes the log of a task that was never opened, because a plain Message answered the call."""

    def __init__(self, message: t.Message) -> None:
        super().__init__(message)
        self.message = message


async def _leave_when_stored(run: Run) -> None:
    """A slow store keeps a finished turn's bytes in memory, so they count until it has them."""
    try:
        with suppress(Exception):  # Its readers have been told.
            await run.log.reach(run.log.version)
    finally:
        run.leave()


class Runner:
    def __init__(self, logs: Logs, limits: Limits) -> None:
        self._logs = logs
        self._limits = limits
        self._slots = Slots(limits)
        self._turns: dict[asyncio.Task[None], tuple[Run, Place]] = {}
        self._storing: set[asyncio.Task[None]] = set()
        self._started: dict[Run, float] = {}
        self._closing = False

    def check_room(self, account: str) -> None:
        if self._closing:
            raise UnavailableError("the server is shutting down")
        self._slots.check_room(account)

    def start(self, turn: Turn, executor: Executor, *, contested: bool, lazy: bool = False, weight: int = 0) -> None:
        """A `contested` turn is one that another process may begin too, so it waits to have won its write.

        `weight` is the memory that its request takes.
        """
        run = run_of(turn)
        log = run.log
        run.enter(weight)
        place = self._slots.enter(run.account)
        task = asyncio.get_running_loop().create_task(self._run(turn, executor, place, contested, lazy))
        run.runner = task
        log.begin_turn(task)
        self._turns[task] = (run, place)
        task.add_done_callback(self._ended)
        if contested or not lazy:
            log.publish()  # Queued behind the executor's first step, so a quick turn is one write.

    def _ended(self, task: asyncio.Task[None]) -> None:
        """Not part of `_run`, which never begins for a turn that is canceled at once."""
        run, place = self._turns.pop(task)
        self._slots.leave(place)
        log = run.log
        if log.visible < log.version and log.is_stored and log.footprint.is_large:
            storing = asyncio.create_task(_leave_when_stored(run))
            self._storing.add(storing)
            storing.add_done_callback(self._storing.discard)
        else:
            run.leave()
        if task.cancelled():
            with suppress(asyncio.CancelledError):
                task.result()  # The task lets go of the error, whose traceback holds the turn that holds the task.

    async def _run(self, turn: Turn, executor: Executor, place: Place, contested: bool, lazy: bool) -> None:
        run = run_of(turn)
        log = run.log
        TASK_ID.set(turn.task_id)
        try:
            if contested:
                await log.reach(log.version)
            if place.called:
                if lazy:
                    log.publish()
                await place.called
            self._started[run] = time.monotonic()
            if log.fold.state == t.TASK_STATE_SUBMITTED and not lazy:
                log.append(status_event(log.fold.task, t.TASK_STATE_WORKING))
            result = await executor(turn)
            if result is not None:
                await turn.add_artifact(result)
            if run.is_current:
                await self._conclude(run)
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            if run.is_current:
                self._crash(run, error)
        finally:
            self._started.pop(run, None)
            if run.is_current:
                log.end_turn()

    async def _conclude(self, run: Run) -> None:
        log = run.log
        reply = run.reply
        if reply and not run.is_stored:
            log.close(Replied(reply))
        elif log.fold.state in RUNNING or (run.ending and log.fold.state not in FINISHED):
            ending = run.ending or _COMPLETION
            event = status_event(log.fold.task, ending.state, ending.message)
            if ending.message:
                await run.write(event)
                if reply:
                    run.reply = event.status_update.status.message
            else:
                log.append(event)

    def _crash(self, run: Run, error: BaseException) -> None:
        log = run.log
        run.reply = None
        if isinstance(error, A2AError) and run.may_reply and not run.is_stored:
            log.close(error)  # No task has been opened, so the call itself is refused.
            return
        state = next((ending for kind, ending in _SPOKEN.items() if isinstance(error, kind)), None)
        if state:
            reason = str(error)
        else:
            logger.error("the executor failed", exc_info=error, extra={"task_id": run.fold.task_id})
            state = t.TASK_STATE_FAILED
            reason = "The agent failed; the server's log has the details."
        if log.fold.state not in FINISHED:
            log.append(status_event(log.fold.task, state, agent_message(reason)))

    def fail(self, log: TaskLog, reason: str) -> None:
        log.stop_runner()
        if log.fold.state in RUNNING and not log.error:
            logger.warning("task failed: %s", reason, extra={"task_id": log.key[1]})
            log.append(status_event(log.fold.task, t.TASK_STATE_FAILED, agent_message(reason)))

    async def cancel(self, key: Key) -> TaskLog:
        log = await self._logs.open(key)
        while True:
            with suppress(Conflict):
                if log.fold.state in FINISHED:
                    await log.reach(log.version)  # A refusal must not tell of an ending that is not stored.
                check_cancelable(key[1], log.fold.state)
                log.stop_runner()
                log.append(status_event(log.fold.task, t.TASK_STATE_CANCELED))
                await log.reach(log.version)
                return log
            log = await self._logs.seize(key)  # A busy runner elsewhere would win every round.

    def fail_overdue(self) -> None:
        limit = self._limits.turn_timeout
        while self._started:
            run, started = next(iter(self._started.items()))
            if time.monotonic() - started < limit:
                return
            del self._started[run]
            if run.is_current:
                self.fail(run.log, f"The turn ran too long: the limit turn_timeout is {limit:g} s.")

    async def close(self, grace: float, resumable: Callable[[TaskLog], bool]) -> None:
        """Lets turns finish for a while, then fails those that the next process could not pick up."""
        self._closing = True
        logs = [run.log for run, _ in self._turns.values()]
        if self._turns:
            await asyncio.wait(self._turns, timeout=grace)
        for log in logs:
            if log.has_runner and resumable(log):
                log.stop_runner()
            elif log.has_runner:
                self.fail(log, "The server shut down before the task finished.")
        await self._logs.settle()
        if self._turns:
            await asyncio.wait(self._turns, timeout=2)  # Time for executors' `finally` blocks.

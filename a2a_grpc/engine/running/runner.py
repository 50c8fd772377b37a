"""Runs turns and sees that each one ends: by itself, by a cancel, by the watchdog or by a restart."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from a2a_grpc import types as t
from a2a_grpc.engine.agent import Agent, Executor
from a2a_grpc.engine.logs.registry import Logs
from a2a_grpc.engine.logs.replies import Replied, record_reply, reply_event
from a2a_grpc.engine.logs.task_log import TaskLog
from a2a_grpc.engine.rules import Rules
from a2a_grpc.engine.running.ordering import Ordering
from a2a_grpc.engine.running.run import Ending, Run
from a2a_grpc.engine.running.slots import Place, Slots
from a2a_grpc.engine.turn import Turn, content_in, run_of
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
from a2a_grpc.task.failures import Failure
from a2a_grpc.task.states import FINISHED, RUNNING, check_cancelable

logger = logging.getLogger("a2a_grpc")
TASK_ID = ContextVar("task_id", default="")
"""Lets an executor's own log lines name their task."""
OnError = Callable[[str, BaseException], None]
"""Is told the task's id and the exception of each turn that ends with one."""
_COMPLETION = Ending(t.TASK_STATE_COMPLETED)
# Errors whose text is meant for the caller, and which reject a task that is already open.
_REFUSALS = (PermissionDeniedError, InvalidParamsError, ContentTypeNotSupportedError)
_CLEAN_UP_SECONDS = 2
"""For executors' `finally` blocks, at a shutdown."""


async def _leave_when_stored(run: Run) -> None:
    """A slow store keeps a finished turn's bytes in memory, so they count until it has them."""
    try:
        with suppress(Exception):  # Its readers have been told.
            await run.log.reach(run.log.version)
    finally:
        run.leave()


class Runner:
    def __init__(self, agent: Agent, logs: Logs, limits: Limits, resources: Any, on_error: OnError | None) -> None:
        self._agent = agent
        self._logs = logs
        self._resources = resources
        self._on_error = on_error
        self._ordering = Ordering(logs) if agent.ordered else None
        self._shared_slots = Slots(limits)
        self._own_slots: dict[str, Slots] = {}
        self.turn_timeout = limits.turn_timeout
        self._own_timeouts: dict[str, float] = {}
        self._started: defaultdict[str, dict[Run, float]] = defaultdict(dict)
        """Each agent's turns that have begun, earliest first."""
        self._turns: dict[asyncio.Task[None], tuple[Run, Slots, Place]] = {}
        self._storing: set[asyncio.Task[None]] = set()
        self._closing = False

    def set_rules(self, server: Rules, agents: Mapping[str, Rules]) -> None:
        """A turn that is under way keeps its place in the slots that it entered."""
        if server.limits:
            self._shared_slots.set_limits(server.limits)
        self.turn_timeout = server.own_turn_timeout or self.turn_timeout
        self._own_timeouts = {name: rules.own_turn_timeout for name, rules in agents.items() if rules.own_turn_timeout}
        earlier = self._own_slots
        self._own_slots = {}
        for name, rules in agents.items():
            if rules.limits:
                self._own_slots[name] = earlier.get(name) or Slots(rules.limits)
                self._own_slots[name].set_limits(rules.limits)

    def check_room(self, agent: str, account: str, owner: str, context_id: str) -> None:
        if self._closing:
            raise UnavailableError("the server is shutting down")
        must_wait = self._ordering is not None and self._ordering.is_busy(owner, context_id)
        self._own_slots.get(agent, self._shared_slots).check_room(account, must_wait)

    def start(self, turn: Turn, executor: Executor, *, contested: bool, lazy: bool = False, weight: int = 0) -> None:
        """A `contested` turn is one that another process may begin too, so it waits to have won its write.

        `weight` is the memory that its request takes.
        """
        run = run_of(turn)
        log = run.log
        run.enter(weight, self._resources)
        slots = self._own_slots.get(run.agent, self._shared_slots)
        must_wait = False
        if self._ordering:
            contested = True  # Its place among its context's turns is in the store.
            must_wait = self._ordering.is_busy(run.owner, run.fold.context_id)
            self._ordering.enter(run)
        place = slots.enter(run.account, must_wait)
        task = asyncio.get_running_loop().create_task(self._run(turn, executor, slots, place, contested, lazy))
        run.runner = task
        log.begin_turn(task, turn.call.peer)
        self._turns[task] = (run, slots, place)
        task.add_done_callback(self._ended)
        if contested or not lazy:
            log.publish()  # Queued behind the executor's first step, so a quick turn is one write.

    def _ended(self, task: asyncio.Task[None]) -> None:
        """Not part of `_run`, which never begins for a turn that is canceled at once."""
        run, slots, place = self._turns.pop(task)
        slots.leave(place)
        if self._ordering:
            self._ordering.leave(run)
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

    async def _run(
        self, turn: Turn, executor: Executor, slots: Slots, place: Place, contested: bool, lazy: bool
    ) -> None:
        run = run_of(turn)
        log = run.log
        TASK_ID.set(turn.task_id)
        try:
            if contested or place.called:
                await self._get_ready(run, slots, place, contested)
            self._started[run.agent][run] = time.monotonic()
            if log.fold.state == t.TASK_STATE_SUBMITTED and not lazy:
                log.append(status_event(log.fold, t.TASK_STATE_WORKING))
            result = content_in(turn, await executor(turn))
            if result is not None:
                await turn.add_artifact(result)
            if run.is_current:
                await self._conclude(run, lazy)
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            if run.is_current:
                self._crash(run, error)
        finally:
            self._started[run.agent].pop(run, None)
            if run.is_current:
                log.end_turn()

    async def _get_ready(self, run: Run, slots: Slots, place: Place, contested: bool) -> None:
        """Waits for the task's lease, its context and a slot, in that order."""
        log = run.log
        log.publish()
        try:
            if contested:
                await log.reach(log.version)
            if self._ordering:
                await self._ordering.take_turn(run, on_waiting=partial(slots.park, place))
                slots.unpark(place)
            if place.called:
                await place.called
            await run.restore(counts_tries=self._agent.resume)
        except UnavailableError as error:
            self._logs.strand(log, error)
            raise

    async def _conclude(self, run: Run, lazy: bool) -> None:
        log = run.log
        reply = run.reply
        if reply and not run.is_stored:
            # A lazy agent's reply leaves nothing however late it comes, unless there is something to keep.
            record = None if lazy and not log.has_context_value else record_reply(self._logs, log, reply)
            log.close(Replied(reply, record))
        elif reply:
            event = reply_event(log.fold, reply)
            await run.write(event)
            run.reply = event.status_update.status.message
        elif log.fold.state in RUNNING or (run.ending and log.fold.state not in FINISHED):
            ending = run.ending or _COMPLETION
            event = status_event(log.fold, ending.state, ending.message)
            if ending.message:
                await run.write(event)
            else:
                log.append(event)

    def _crash(self, run: Run, error: BaseException) -> None:
        log = run.log
        run.reply = None
        if self._on_error:
            self._on_error(run.fold.task_id, error)
        if isinstance(error, A2AError) and run.may_reply and not run.is_stored:
            log.close(error)  # No task has been opened, so the call itself is refused.
        elif isinstance(error, ResourceExhaustedError):
            log.fail(Failure.LIMIT_EXCEEDED, error)
        elif not isinstance(error, _REFUSALS):
            logger.error("the executor failed", exc_info=error, extra={"task_id": run.fold.task_id})
            log.fail(Failure.EXECUTOR_CRASHED)
        elif log.fold.state not in FINISHED:
            log.append(status_event(log.fold, t.TASK_STATE_REJECTED, agent_message(str(error))))

    def fail(self, log: TaskLog, failure: Failure, detail: object = None) -> None:
        """Stops a task's turn, and fails the task if it is running."""
        log.stop_runner()
        if log.fold.state in RUNNING and not log.error:
            logger.warning("task failed: %s", failure.explain(detail), extra={"task_id": log.key[1]})
            log.fail(failure, detail)

    async def cancel(self, key: Key) -> TaskLog:
        log = await self._logs.open(key)
        while True:
            with suppress(Conflict):
                if log.fold.state in FINISHED:
                    await log.reach(log.version)  # A refusal must not tell of an ending that is not stored.
                check_cancelable(key[1], log.fold.state)
                log.stop_runner()
                log.append(status_event(log.fold, t.TASK_STATE_CANCELED))
                await log.reach(log.version)
                return log
            log = await self._logs.seize(key)  # A busy runner elsewhere would win every round.

    def fail_overdue(self) -> None:
        for agent, turns in list(self._started.items()):
            limit = self._own_timeouts.get(agent, self.turn_timeout)
            while turns:
                run, started = next(iter(turns.items()))
                if time.monotonic() - started < limit:
                    break
                del turns[run]
                if run.is_current:
                    self.fail(run.log, Failure.TURN_TIMEOUT, limit)
            if not turns:
                del self._started[agent]

    async def drain(self, agent: str) -> None:
        """Waits for the turns that an agent has now."""
        turns = [task for task, (run, _, _) in self._turns.items() if run.agent == agent]
        if turns:
            await asyncio.wait(turns)

    async def close(self, grace: float) -> None:
        """Lets turns finish for a while, then fails those that the next process could not pick up."""
        self._closing = True
        if self._turns:
            await asyncio.wait(self._turns, timeout=grace)
        for run, _, _ in list(self._turns.values()):
            if not run.is_current:
                continue
            if self._logs.store.durable and self._agent.resumer(run.notes):
                run.hand_over()
            else:
                self.fail(run.log, Failure.SHUTDOWN)
        await self._logs.settle()
        if self._turns:
            await asyncio.wait(self._turns, timeout=_CLEAN_UP_SECONDS)

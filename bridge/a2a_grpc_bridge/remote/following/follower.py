"""Runs the state machine of `moves.py`: one method for each phase, which returns what it found."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import ClassVar

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.budget import SMALL
from a2a_grpc.service import Stream
from a2a_grpc.task.states import STOPPED, WAITING
from a2a_grpc_bridge.remote.following.chunks import Diverged, MayRepeat
from a2a_grpc_bridge.remote.following.clock import Clock
from a2a_grpc_bridge.remote.following.inbox import Inbox
from a2a_grpc_bridge.remote.following.moves import ENDS, MOVES, Phase, Signal
from a2a_grpc_bridge.remote.following.narrator import Narrator
from a2a_grpc_bridge.remote.following.policy import NotTakenError, Policy, may_pass, within
from a2a_grpc_bridge.remote.following.sources import Remote, Send
from a2a_grpc_bridge.remote.http.peer import NotSentError
from a2a_grpc_bridge.remote.tracebacks import without_frames

logger = logging.getLogger("a2a_grpc")
# Seconds that a stream which stays open is given to add to a turn that has stopped.
_LINGER = 0.25
_LINGER_FOR_ANSWER = 1.0
_LONGEST_LINGER = 10.0
# The same after a Message with no task: after the first or a closing empty one, and amid the pieces of an answer.
_LINGER_AFTER_REPLY = 3.0
_LINGER_AMID_REPLY = 30.0


def _holds(task: t.Task, message: t.Message) -> bool:
    return any(earlier.message_id == message.message_id for earlier in task.history)


class Follower:
    """Follows a send, or joins a task by its id. Whatever happens, `events` has each change once and one ending."""

    def __init__(
        self,
        remote: Remote,
        policy: Policy,
        start: Send | str,
        *,
        limit: int,
        deadline: float | None = None,
        known: t.Task | None = None,
    ) -> None:
        self._remote = remote
        self._policy = policy
        self._send = None if isinstance(start, str) else start
        self._start = start
        self.before = self._send.before if self._send else None
        sent = self._send.message if self._send else None
        self.narrator = Narrator(remote.habits, limit, policy.until, sent=sent, before=self.before, known=known)
        self.clock = Clock(policy, deadline)
        self.room = remote.room()
        self.room.waits = known is None  # A reader that keeps the task waits for room itself.
        self.is_wanted: Callable[[], bool] = lambda: True
        self._phase = Phase.STREAMING if self._send else Phase.REJOINING
        self._resumable = known is not None and self._send is None
        self._rejoins = policy.rejoins
        self._inbox: Inbox | None = None
        self._on_reply = self._send is not None
        self._reading: t.Task | None = None
        self._lookup: asyncio.Task[None] | None = None

    @property
    def task_id(self) -> str:
        if self.narrator.started:
            return self.narrator.ledger.task_id
        return self._start if isinstance(self._start, str) else self._start.task_id

    @property
    def holds_work(self) -> bool:
        """Whether leaving now might kill the agent's work, or lose the only word of its death."""
        return self.narrator.started and (self._on_reply or self.clock.is_suspicious)

    def show(self, task: t.Task) -> None:
        """Passes on a snapshot of a change that the stream may never mention."""
        if self._inbox:
            self._inbox.put(task)

    def let_go(self) -> None:
        """Drops the stream, and carries on without it."""
        if self._inbox and self.narrator.started:
            self._inbox.close()

    async def events(self) -> Stream:
        narrator = self.narrator
        failure = None
        if self._send:
            self._inbox = Inbox(self._send.events())
        try:
            while self._phase not in ENDS:
                try:
                    signal = await self._STEPS[self._phase](self)
                    if narrator.weight() // SMALL != self.room.steps and signal is not Signal.OVER:
                        await self.room.fit(narrator.weight(), patient=self._send is not None)
                except e.A2AError as error:
                    failure = without_frames(error)
                    signal = Signal.FAILED
                self._phase = MOVES[self._phase, signal]
                if self._send and narrator.started and self._phase in ENDS:
                    self._remote.remember(narrator.ledger, None if self.is_wanted() else failure)
                told = narrator.told
                told.reverse()
                while told:
                    yield told.pop()
            if failure:
                raise failure
        finally:
            failure = None  # An error and the frames of its traceback would keep each other alive.
            self.clock.cause = None
            self.room.count(0)
            self._leave_stream()

    def _leave_stream(self) -> None:
        if self._inbox:
            self._inbox.close()
        if self._lookup:
            self._lookup.cancel()
        self._lookup = None  # A canceled task keeps its frames, and they would keep the follower.
        self._inbox = None
        self._on_reply = False

    def _standing(self) -> Signal:
        narrator = self.narrator
        if narrator.told:
            self.clock.progressed(narrator.ledger.state)
        stopped = narrator.ending is not None or narrator.ledger.state in self._policy.until
        return Signal.STOPPED if stopped else Signal.RUNNING

    def _drain(self, inbox: Inbox) -> None:
        """Takes what has arrived, as far as the end of the turn."""
        narrator = self.narrator
        while inbox.items and not self._is_settled():
            item = inbox.items.popleft()
            if isinstance(item, t.StreamResponse):
                try:
                    narrator.take(item)
                except e.InvalidAgentResponseError:
                    if narrator.ending is None:  # An ending stands, whatever nonsense follows it.
                        raise
            elif self._outranks_stream(item):
                narrator.take_snapshot(item)
                if narrator.ending or narrator.ledger.state in STOPPED:
                    self._leave_stream()  # What it still holds, the snapshot has told.
                    return

    def _is_settled(self) -> bool:
        """The agent's own copy of a stopped task, with its answer, leaves nothing to wait for."""
        narrator = self.narrator
        if narrator.ending is None:
            return narrator.ledger.state in self._policy.until
        return narrator.whole is not None and narrator.is_answered

    def _outranks_stream(self, task: t.Task) -> bool:
        stale = self.narrator.is_stale(task) or self._is_earlier_run(task)
        if self._send and self._on_reply and not self._send.live:
            return not stale or (self.narrator.started and task.status.state in WAITING)
        return task.status.state in STOPPED and not stale

    def _is_earlier_run(self, task: t.Task) -> bool:
        """Some agents show the run that asked as completed, while another run works on the answer."""
        if self._send is None or not self._send.message.task_id or task.status.state != t.TASK_STATE_COMPLETED:
            return False
        return not task.artifacts and not _holds(task, self._send.message)

    async def _stream(self) -> Signal:
        inbox = self._inbox
        assert inbox
        if not await inbox.wait(self.clock.wait_for(self._quiet_seconds())):
            return self._on_quiet()
        try:
            self._drain(inbox)
        except Diverged:
            self._rejoins = False
            self._leave_stream()
            return Signal.CLOSED
        except MayRepeat:
            self._leave_stream()
            return Signal.CLOSED
        signal = self._standing()
        if signal is Signal.STOPPED or not inbox.closed:
            return signal
        on_reply = self._on_reply
        self._leave_stream()
        return self._on_break(inbox.take_error(), on_reply) if inbox.has_failed else self._on_close()

    def _quiet_seconds(self) -> float | None:
        """How long the stream may say nothing before something is done about it."""
        narrator = self.narrator
        if narrator.said and not narrator.started:
            first = t.Message.FromString(narrator.said[0])
            last = t.Message.FromString(narrator.said[-1])
            amid = bool(last.parts) if len(narrator.said) > 1 else not first.parts
            return _LINGER_AMID_REPLY if amid else _LINGER_AFTER_REPLY
        if narrator.aside or (self._on_reply and not self._remote.habits.trusted):
            return self.clock.quiet
        return None

    def _on_quiet(self) -> Signal:
        narrator = self.narrator
        self.clock.check()
        if narrator.said and not narrator.started:
            return self._on_close()
        narrator.release_aside()
        self.clock.stayed_quiet()
        idle = self._lookup is None or self._lookup.done()
        habits = self._remote.habits
        if idle and self.task_id and habits.reads and not habits.trusted:
            self._lookup = asyncio.create_task(self._look_up())
        return Signal.RUNNING

    async def _look_up(self) -> None:
        """Such an agent may leave its stream open after a cancel, or show progress only to reads."""
        with suppress(e.A2AError):
            self.show(await self._get())

    def _on_close(self) -> Signal:
        narrator = self.narrator
        if not narrator.started:
            if not narrator.said:
                raise e.InvalidAgentResponseError("the agent's stream ended before its first event")
            narrator.tell_reply()
            return Signal.OVER
        if narrator.ledger.state in self._policy.rests:
            narrator.release_aside()
            return Signal.OVER
        if narrator.ended_on_message:
            narrator.end_with_aside()
            return Signal.STOPPED
        return Signal.CLOSED

    def _on_break(self, error: Exception, on_reply: bool) -> Signal:
        narrator = self.narrator
        narrator.release_aside()
        if not isinstance(error, e.A2AError):
            raise error
        # A stream is ended when its token expires, and there may be a new one by now.
        passing = may_pass(error) or (narrator.started and isinstance(error, e.UnauthenticatedError))
        answering = self._send is not None and bool(self._send.message.task_id)
        may_have_arrived = answering and not isinstance(error, NotSentError) and error.symptom is not e.Symptom.BUSY
        if not (passing and (narrator.started or may_have_arrived)):
            raise error
        self.clock.broke(error)
        if on_reply and narrator.started and not self._remote.habits.trusted:
            self.clock.suspect()  # A dropped stream is how some agents report a crash.
        logger.info("the stream broke (%s); reconnecting", error.reason, extra={"task_id": self.task_id})
        return Signal.BROKE

    async def _poll(self) -> Signal:
        if not (self.is_wanted() or self.clock.is_suspicious):
            return Signal.OVER
        pause = self.clock.next_pause(waiting=self.narrator.ledger.state in WAITING)
        await self._remote.pause(self.task_id, pause)
        self.clock.check()
        return Signal.DUE

    async def _rejoin(self) -> Signal:
        source = self._remote.rejoin(self.task_id) if self._rejoins else None
        if source is None:
            return Signal.CLOSED
        inbox = Inbox(source)
        self._inbox = inbox
        await inbox.wait(self.clock.wait_for(self._policy.read_timeout))
        first = inbox.items[0] if inbox.items else None
        if not (isinstance(first, t.StreamResponse) and first.HasField("task")):
            self._leave_stream()  # The task may have finished, or streams may not get through where reads do.
            return Signal.CLOSED
        inbox.items.popleft()
        signal = self._take_reading(first.task)
        self.narrator.chunks.follow_on_from(self.narrator.ledger, first.task)
        if self._remote.habits.reads:  # Otherwise an ending that came between two subscriptions would be lost.
            self.narrator.chunks.watch_for_repeats(first.task)
        return signal

    async def _get(self) -> t.Task:
        seconds = self.clock.wait_for(self._policy.read_timeout) or 0
        try:
            return await within(time.monotonic() + seconds, self._remote.read(self.task_id))
        except e.DeadlineExceededError:
            self.clock.check()
            raise e.UnavailableError("the agent does not answer") from None

    async def _read(self) -> Signal:
        try:
            return self._take_reading(await self._get())
        except NotTakenError:
            raise
        except e.A2AError as error:
            return self._on_failed_read(error)

    def _take_reading(self, task: t.Task) -> Signal:
        narrator = self.narrator
        if self._send and not narrator.started and not self._shows_answer(task, self._send.message):
            raise NotTakenError(f"{self.clock.cause}; the task does not show the answer")
        news = len(narrator.told)
        narrator.take_snapshot(task)
        self._reading = task
        signal = self._standing()
        if signal is Signal.RUNNING:
            self.clock.reached(task, changed=len(narrator.told) > news)
        return signal

    def _shows_answer(self, task: t.Task, message: t.Message) -> bool:
        if task.status.state not in WAITING or _holds(task, message):
            return True
        return self.before is not None and self.before.status != task.status

    def _on_failed_read(self, error: e.A2AError) -> Signal:
        if isinstance(error, e.MethodNotFoundError):
            self.narrator.believe()
            if self._standing() is Signal.STOPPED:
                return Signal.STOPPED
        if not (may_pass(error) and (self.narrator.started or self._send or self._resumable)):
            raise self.clock.blame(error)
        self.clock.unreachable(error, explains_break=not self._remote.work_needs_stream)
        return Signal.BROKE

    async def _settle(self) -> Signal:
        narrator = self.narrator
        last_moment = time.monotonic() + _LONGEST_LINGER
        while self._inbox and self._on_reply and not self._is_settled() and time.monotonic() < last_moment:
            inbox = self._inbox
            await inbox.wait(_LINGER if narrator.is_answered else _LINGER_FOR_ANSWER)
            if not inbox.items:
                break
            self._drain(inbox)
            if narrator.ending is None:
                return Signal.RUNNING
        self._leave_stream()
        if narrator.ending and self._needs_second_look():
            with suppress(e.A2AError):
                narrator.take_second_look(await self._get())
        narrator.tell_ending()
        return Signal.OVER

    def _needs_second_look(self) -> bool:
        narrator = self.narrator
        just_read = narrator.whole is not None and narrator.whole is self._reading
        if just_read or not self._remote.habits.reads:
            return False
        if narrator.chunks.are_doubtful:
            return True
        return not narrator.is_answered and (self._policy.thorough or self._remote.may_hide_answers)

    _STEPS: ClassVar[dict[Phase, Callable[["Follower"], Awaitable[Signal]]]] = {
        Phase.STREAMING: _stream,
        Phase.POLLING: _poll,
        Phase.REJOINING: _rejoin,
        Phase.READING: _read,
        Phase.SETTLING: _settle,
    }

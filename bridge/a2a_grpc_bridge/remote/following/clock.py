"""Every bound on a follower's waiting, and the errors with which it gives up."""

import random
import time

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.task.states import WAITING, State, state_name
from a2a_grpc_bridge.remote.following.policy import Policy, SilentError, out_of_time, overdue

_FIRST_POLL = 0.01
_LONGEST_POLL = 1.0
_LONGEST_POLL_WHILE_WAITING = 4.0
_FIRST_RETRY = 0.1
_LONGEST_RETRY = 5.0
_FIRST_QUIET = 0.5
_LONGEST_QUIET = 4.0
# A task that never got to work has nothing slow to be in the middle of.
_SILENCE_BEFORE_WORK = 1.0


class Clock:
    def __init__(self, policy: Policy, deadline: float | None) -> None:
        self.cause: e.A2AError | None = None
        """What broke the stream, until the agent is reached again."""
        self.is_suspicious = False
        """The break may have killed the task, which has yet to show that it is alive."""
        self.quiet = _FIRST_QUIET
        """How long a stream may say nothing before the task is looked up."""
        self._policy = policy
        self._deadline = deadline
        self._turn_ends = self._turn_end()
        self._pause = _FIRST_POLL
        self._gives_up: float | None = None
        self._silent_since: float | None = None

    def _turn_end(self) -> float | None:
        timeout = self._policy.turn_timeout
        return None if timeout is None else time.monotonic() + timeout

    def check(self) -> None:
        now = time.monotonic()
        if self._deadline is not None and now >= self._deadline:
            raise out_of_time()
        if self._turn_ends is not None and now >= self._turn_ends:
            raise overdue(self._policy.turn_timeout or 0)

    def wait_for(self, seconds: float | None) -> float | None:
        """So many seconds, or fewer if the time is up before."""
        self.check()
        now = time.monotonic()
        bounds = [end - now for end in (self._deadline, self._turn_ends) if end is not None]
        return min(bounds if seconds is None else [seconds, *bounds], default=None)

    def progressed(self, state: State) -> None:
        self._pause = _FIRST_POLL
        if state in WAITING:
            self._turn_ends = None  # The next move is the caller's, who may take any time.
        elif self._turn_ends is None:
            self._turn_ends = self._turn_end()

    def stayed_quiet(self) -> None:
        self.quiet = min(self.quiet * 2, _LONGEST_QUIET)

    def next_pause(self, waiting: bool) -> float:
        if self._gives_up is None:
            pause = min(self._pause, _LONGEST_POLL_WHILE_WAITING if waiting else _LONGEST_POLL)
            self._pause = pause * 2
        else:
            # A quarter of the patience leaves time for a few attempts. The jitter parts callers who broke together.
            pause = min(max(self._pause, _FIRST_RETRY), _LONGEST_RETRY, self._policy.patience / 4)
            self._pause = pause * 2
            pause *= random.uniform(0.5, 1)
        return self.wait_for(pause) or 0

    def broke(self, error: e.A2AError) -> None:
        """Notes a failure that may pass, or raises when patience has run out."""
        patience = self._policy.patience
        now = time.monotonic()
        if not patience or (self._deadline is not None and now >= self._deadline):
            raise error
        self.cause = self.cause or error
        if self._gives_up is None:
            self._gives_up = now + patience
        elif now >= self._gives_up:
            raise self.blame(e.UnavailableError(f"{error}; gave up after {patience:g} s"))

    def unreachable(self, error: e.A2AError, explains_break: bool) -> None:
        self.check()
        self.broke(error)
        if explains_break:
            self.is_suspicious = False

    def blame(self, error: e.A2AError) -> e.A2AError:
        """The error to give up with, when recovery has failed with this one."""
        unrecoverable = isinstance(error, e.MethodNotFoundError)
        return self.cause if self.cause and (self._policy.reports_break or unrecoverable) else error

    def suspect(self) -> None:
        self.is_suspicious = True
        self._silent_since = None

    def reached(self, task: t.Task, changed: bool) -> None:
        """Notes a reading of a task that still runs. The first after a break shows only what came before it."""
        self.cause = None
        self._gives_up = None
        if not self.is_suspicious:
            return
        now = time.monotonic()
        state = task.status.state
        silence = _SILENCE_BEFORE_WORK if state == t.TASK_STATE_SUBMITTED else self._policy.silence
        if self._silent_since is None:
            self._silent_since = now
        elif changed:
            self.is_suspicious = False
        elif now - self._silent_since >= silence:
            what = f"the agent dropped the stream and left the task {state_name(state)}"
            raise SilentError(what, metadata={"taskId": task.id})

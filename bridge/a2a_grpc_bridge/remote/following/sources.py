"""What a follower starts from, and whom it asks. `repairs/` provides both."""

from typing import Protocol

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.service import Stream
from a2a_grpc_bridge.remote.following.ledger import Ledger
from a2a_grpc_bridge.remote.following.room import Room
from a2a_grpc_bridge.remote.habits import Habits


class Remote(Protocol):
    """What a follower may ask about tasks, on one caller's behalf."""

    @property
    def habits(self) -> Habits: ...

    @property
    def work_needs_stream(self) -> bool: ...

    @property
    def may_hide_answers(self) -> bool: ...

    def room(self) -> Room: ...

    async def read(self, task_id: str) -> t.Task: ...

    def rejoin(self, task_id: str) -> Stream | None:
        """A stream that begins with the task, where one can be relied on."""

    async def pause(self, task_id: str, seconds: float) -> None:
        """May return early, if there is news of the task."""

    def remember(self, ledger: Ledger, unheard: e.A2AError | None) -> None:
        """Hears how a turn ended, before its reader does. `unheard` is a failure that has no reader."""


class Send(Protocol):
    """A message that goes out when its events are first read."""

    message: t.Message
    before: t.Task | None
    live: bool
    """The reply brings updates as they happen. Otherwise it is one event, at any time."""

    @property
    def task_id(self) -> str:
        """If that is known beforehand."""

    def events(self) -> Stream: ...

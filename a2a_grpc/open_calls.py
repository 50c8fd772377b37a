"""Ends a call from outside, with an error of our choosing."""

import asyncio

from a2a_grpc.errors import A2AError
from a2a_grpc.service import AnyOperation, Call


class OpenCall:
    """A call that has been admitted. The task that made this runs it to its end.

    As with `asyncio.timeout`, that task is canceled and the cancellation is turned into the error. A stream whose
    reader has yet to ask for the next event is not canceled, and finds the error when it is asked.
    """

    __slots__ = ("_task", "_was_canceled", "call", "is_waiting", "refusal", "steps")

    def __init__(self, call: Call, steps: tuple[AnyOperation, ...]) -> None:
        self.call = call
        self.steps = steps
        """The operations whose scopes it needs."""
        self.is_waiting = True
        """For the service, and not for its reader."""
        self.refusal: A2AError | None = None
        self._task = asyncio.current_task()
        self._was_canceled = False

    def end(self, refusal: A2AError) -> None:
        if self.refusal is None:
            self.refusal = refusal
            if self.is_waiting and self._task:
                self._was_canceled = self._task.cancel()

    def close(self) -> None:
        """A canceled task keeps its error, whose traceback holds this and the request. So let go of the task."""
        self._task = None

    def raise_if_ended(self) -> None:
        """Raises the refusal, unless somebody else has canceled the task too."""
        if self.refusal is None:
            return
        if self._was_canceled and self._task and self._task.uncancel():
            return
        try:
            raise self.refusal from None
        finally:
            self.refusal = None  # Its traceback holds this.

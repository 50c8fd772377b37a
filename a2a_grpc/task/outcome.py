"""What is told of a turn when it ends, for metrics and the audit log."""

from dataclasses import dataclass

from a2a_grpc.task.states import State


@dataclass(slots=True)
class Outcome:
    state: State
    """In which the turn left its task."""
    seconds: float | None
    """From its message to its end. None if it did not begin in this process."""
    task_id: str
    context_id: str = ""
    failure: str = ""
    """Why the server itself ended the turn, as in "turn_timeout"."""
    agent: str = ""
    """Its name on a bridge of many."""
    caller: str = ""
    """The name of the task's owner."""
    scheme: str = ""
    peer: str = ""
    """Where the turn's message came from, if that is known."""

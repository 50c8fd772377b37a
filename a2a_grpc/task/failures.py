"""Why the server itself fails a task. Programs read the reason from metadata, so the names never change."""

from enum import StrEnum

from a2a_grpc import types as t
from a2a_grpc.task.events import agent_message, status_event
from a2a_grpc.task.fold import Fold

FAILURE_KEY = "a2a-grpc/failure"


class Failure(StrEnum):
    RESTART = "restart"
    SHUTDOWN = "shutdown"
    TURN_TIMEOUT = "turn_timeout"
    WAITING_TIMEOUT = "waiting_timeout"
    TOO_MANY_TRIES = "too_many_tries"
    EXECUTOR_CRASHED = "executor_crashed"
    LIMIT_EXCEEDED = "limit_exceeded"
    UNKNOWN_AGENT = "unknown_agent"
    UPSTREAM_FAILED = "upstream_failed"

    def explain(self, detail: object = None) -> str:
        return _EXPLANATIONS[self].format(detail)


_EXPLANATIONS = {
    Failure.RESTART: "The server that was running the task stopped, or could not store its progress.",
    Failure.SHUTDOWN: "The server shut down before the task finished.",
    Failure.TURN_TIMEOUT: "The turn ran too long: the limit turn_timeout is {:g} s.",
    Failure.WAITING_TIMEOUT: "Nobody answered in time: the limit waiting_timeout is {:g} s.",
    Failure.TOO_MANY_TRIES: "The turn was resumed {} times, and was cut short each time before it saved progress.",
    Failure.EXECUTOR_CRASHED: "The agent failed; the server's log has the details.",
    Failure.LIMIT_EXCEEDED: "{}",
    Failure.UNKNOWN_AGENT: "The server that was running the task stopped, and no other has its agent.",
    Failure.UPSTREAM_FAILED: "{}",
}


def failure_event(fold: Fold, failure: Failure, detail: object = None) -> t.StreamResponse:
    """The reason is on the update, from which the task takes it, and on the message, for those who keep only that."""
    message = agent_message(failure.explain(detail))
    message.metadata[FAILURE_KEY] = failure.value
    event = status_event(fold, t.TASK_STATE_FAILED, message)
    event.status_update.metadata[FAILURE_KEY] = failure.value
    return event

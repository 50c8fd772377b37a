"""Fills in, in place, what 1.0 requires of a task or a message and the agent left out."""

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidAgentResponseError
from a2a_grpc.values import digest


def mend_message(message: t.Message, seen: dict[str, int] | None = None) -> t.Message:
    if not message.role:
        message.role = t.ROLE_AGENT
    if not message.message_id:
        # Made from the content, so that every reading of the task agrees.
        name = digest(*(part.SerializeToString(deterministic=True) for part in message.parts))
        seen = {} if seen is None else seen
        seen[name] = seen.get(name, 0) + 1
        message.message_id = f"{name}-{seen[name]}"
    return message


def mend_status(status: t.TaskStatus, seen: dict[str, int] | None = None) -> None:
    if not status.HasField("message"):
        return
    if status.message.parts:
        mend_message(status.message, seen)
    else:
        status.ClearField("message")


def mend_task(task: t.Task) -> t.Task:
    if not task.id or not task.HasField("status"):
        raise InvalidAgentResponseError("the agent's reply holds no task with an id and a status")
    seen: dict[str, int] = {}
    for message in task.history:
        mend_message(message, seen)
    mend_status(task.status, seen)
    _mend_artifacts(task)
    return task


def _mend_artifacts(task: t.Task) -> None:
    """Some agents store each chunk as an artifact of its own, under one id."""
    whole: dict[str, t.Artifact] = {}
    for index, artifact in enumerate(task.artifacts):
        if not artifact.artifact_id:
            artifact.artifact_id = f"artifact-{index}"
        first = whole.setdefault(artifact.artifact_id, artifact)
        if first is not artifact:
            first.parts.extend(artifact.parts)
    if len(whole) < len(task.artifacts):
        joined = t.Task(artifacts=whole.values())
        task.ClearField("artifacts")
        task.MergeFrom(joined)

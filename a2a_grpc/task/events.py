"""Builds a task's messages and events, and trims a task for its reader."""

import time

from a2a_grpc import types as t
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.states import State
from a2a_grpc.values import fill_part, new_id

REPLY_KEY = "a2a-grpc/reply"
"""In the metadata of a task whose last status message is a plain reply, which came after the task had been opened."""
# An event has one field, so its first byte says which kind it is, and more quickly than protobuf does.
MESSAGE_TAG = t.StreamResponse(message=t.Message()).SerializeToString()[0]
ARTIFACT_TAG = t.StreamResponse(artifact_update=t.TaskArtifactUpdateEvent()).SerializeToString()[0]
STATUS_TAG = t.StreamResponse(status_update=t.TaskStatusUpdateEvent()).SerializeToString()[0]


def stamp(status: t.TaskStatus) -> None:
    """Stores order tasks by microseconds, so a timestamp is no finer."""
    seconds, micros = divmod(time.time_ns() // 1000, 1_000_000)
    timestamp = status.timestamp
    timestamp.seconds = seconds
    timestamp.nanos = micros * 1000


def agent_message(*content: object) -> t.Message:
    """A message from the agent. A `Message` given as the only content is used as it is."""
    message = t.Message()
    if len(content) == 1 and isinstance(content[0], t.Message):
        message.CopyFrom(content[0])
    else:
        for item in content:
            fill_part(message.parts.add(), item)
    if not message.parts:
        raise ValueError("a message needs at least one part")
    message.message_id = message.message_id or new_id()
    message.role = message.role or t.ROLE_AGENT
    return message


def status_event(fold: Fold, state: State, message: t.Message | None = None) -> t.StreamResponse:
    event = t.StreamResponse()
    update = event.status_update
    update.task_id = fold.task_id
    update.context_id = fold.context_id
    status = update.status
    status.state = state
    stamp(status)
    if message:
        status.message.CopyFrom(message)
        status.message.task_id = fold.task_id
        status.message.context_id = fold.context_id
    return event


def cut_history(task: t.Task, asked: t.SendMessageConfiguration | t.GetTaskRequest | t.ListTasksRequest) -> t.Task:
    """Applies the `history_length` of a request or configuration, in place."""
    if asked.HasField("history_length"):
        del task.history[: max(len(task.history) - asked.history_length, 0)]
    return task

"""The requests that the benchmark sends, and what a right reply to each is."""

import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from a2a_grpc import types as t

SERVICE = "lf.a2a.v1.A2AService"
TEXT = "hello, agent: please echo this"


class BenchmarkError(Exception):
    """A reply is wrong or a tool is missing, so no figure would mean anything."""


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise BenchmarkError(problem)


def message(content: str | t.Part, **fields: Any) -> t.SendMessageRequest:
    part = t.Part(text=content) if isinstance(content, str) else content
    return t.SendMessageRequest(
        message=t.Message(message_id=str(uuid.uuid4()), role=t.ROLE_USER, parts=[part], **fields)
    )


def chunk(index: int) -> str:
    return f"{index:015d} "


def check_echo(request: t.SendMessageRequest, reply: t.SendMessageResponse) -> None:
    expect(reply.task.status.state == t.TASK_STATE_COMPLETED, f"the task is not completed: {reply.task.status}")
    echoed = [list(artifact.parts) for artifact in reply.task.artifacts]
    expect(echoed == [list(request.message.parts)], "the artifact differs from the message")


def check_chunks(count: int, events: Sequence[t.StreamResponse]) -> None:
    expect(events and events[-1].status_update.status.state == t.TASK_STATE_COMPLETED, "the stream did not complete")
    artifacts: Iterable[t.Artifact] = (
        artifact for event in events for artifact in (*event.task.artifacts, event.artifact_update.artifact)
    )
    text = "".join(part.text for artifact in artifacts for part in artifact.parts)
    expect(text == "".join(map(chunk, range(count))), f"the stream does not hold its {count} chunks in order")

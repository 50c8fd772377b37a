"""Plain values out: views of what an agent sends back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidAgentResponseError
from a2a_grpc.models import Mismatch, read_as
from a2a_grpc.task.states import WAITING, state_name
from a2a_grpc.values import data_of, files_of, read_value, text_of

Model = TypeVar("Model")


class _Output:
    @property
    def parts(self) -> list[t.Part]:
        raise NotImplementedError

    @property
    def data(self) -> Any:
        """The first data part as plain Python, or None."""
        return data_of(self.parts)

    @property
    def files(self) -> list[t.Part]:
        """The parts that have `raw` bytes or a `url`."""
        return files_of(self.parts)


@dataclass(frozen=True, repr=False)
class Result(_Output):
    """A task, or the plain message with which an agent replied instead."""

    task: t.Task | None = None
    message: t.Message | None = None

    def __repr__(self) -> str:
        return f"Result(state={self.state!r}, task_id={self.task_id!r}, text={self.text[:80]!r})"

    @property
    def task_id(self) -> str:
        if self.task:
            return self.task.id
        return self.message.task_id if self.message else ""

    @property
    def context_id(self) -> str:
        source = self.task or self.message
        return source.context_id if source else ""

    @property
    def state(self) -> str:
        """Such as "working", "input-required" or "failed". A plain message counts as "completed"."""
        if self.task:
            return state_name(self.task.status.state)
        return "completed" if self.message else "unknown"

    @property
    def waiting(self) -> bool:
        """The task needs input or authorization; `status_text` says what."""
        return self.task is not None and self.task.status.state in WAITING

    @property
    def status_text(self) -> str:
        """What the agent says of the state: its question, its progress, or why it failed."""
        return text_of(self.task.status.message.parts) if self.task else ""

    @property
    def _artifacts(self) -> Sequence[t.Artifact]:
        return self.task.artifacts if self.task else ()

    @property
    def parts(self) -> list[t.Part]:
        """The parts of every artifact, or of the agent's reply if it made none."""
        return [*reply_in(self), *(part for artifact in self._artifacts for part in artifact.parts)]

    @property
    def text(self) -> str:
        """Each artifact's text, with its chunks joined, on a line of its own."""
        texts = [text_of(artifact.parts, "") for artifact in self._artifacts]
        return "\n".join(filter(None, (text_of(reply_in(self)), *texts)))

    def parse(self, model: type[Model]) -> Model:
        """The result as a pydantic model, or any type that pydantic validates.

        It is a skill's output, else the first data part, else JSON in the text. `InvalidAgentResponseError` says
        why there is none, or names every field that does not fit.
        """
        from pydantic import TypeAdapter

        try:
            return read_as(TypeAdapter(model), self._value(), "data")
        except Mismatch as error:
            raise InvalidAgentResponseError(f"the result does not fit: {error}", details=error.details) from None

    def _value(self) -> Any:
        data = [part for part in self.parts if part.HasField("data")]
        typed = [part for part in data if part.media_type.endswith("+json")]
        if data:
            return read_value((typed[-1] if typed else data[0]).data)
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError):
            said = self.status_text or self.text
            problem = f"there is no data to parse: the task is {self.state}"
            raise InvalidAgentResponseError(f"{problem}, and says {said[:200]!r}" if said else problem) from None


def reply_in(result: Result) -> Sequence[t.Part]:
    """An agent's plain reply. It is the last status message if the task was opened first."""
    task = result.task
    if task and not task.artifacts and task.status.state == t.TASK_STATE_COMPLETED:
        return task.status.message.parts
    return result.message.parts if result.message else ()


@dataclass(frozen=True)
class Update(_Output):
    """One event of a stream."""

    event: t.StreamResponse
    state: str
    """The task's state after the event."""
    chunks: Sequence[t.Artifact] = field(default=(), repr=False)
    """The artifacts that the event adds to, each with only its new parts."""
    _reply: Sequence[t.Part] = field(default=(), repr=False)

    @property
    def parts(self) -> list[t.Part]:
        """The output that is new: chunks of artifacts, or the agent's plain reply."""
        return [*self._reply, *(part for chunk in self.chunks for part in chunk.parts)]

    @property
    def text(self) -> str:
        return text_of(self._reply) + "".join(text_of(chunk.parts, "") for chunk in self.chunks)

    @property
    def status_text(self) -> str:
        """What the agent says in this event of its progress, or its question."""
        owner = self.event.task if self.event.HasField("task") else self.event.status_update
        return text_of(owner.status.message.parts)

"""Plain values in, plain values out: what a caller sends, and views of what comes back."""

import mimetypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError, ResourceExhaustedError
from a2a_grpc.task.states import WAITING, state_name
from a2a_grpc.values import FieldError, data_of, files_of, fill_part, fill_struct, new_id, text_of


class Sending(TypedDict, total=False):
    """The options of a send."""

    task_id: str
    context_id: str
    message_id: str
    metadata: Mapping[str, Any]
    configuration: t.SendMessageConfiguration
    timeout: float | None


def file_part(path: Path, limit: int) -> t.Part:
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise ResourceExhaustedError.past("max_message_size", limit, f"{path} is too large; send its URL")
    return t.Part(raw=data, filename=path.name.encode(errors="replace").decode(), media_type=media_type_of(path.name))


def media_type_of(name: str) -> str:
    kind, compression = mimetypes.guess_type(f"./{name}")  # Without the dot, a name could pass for a data: URL.
    return kind if kind and not compression else "application/octet-stream"


def make_request(content: Sequence[object], options: Sending, limit: int) -> t.SendMessageRequest:
    request = t.SendMessageRequest(configuration=options.get("configuration"))
    message = request.message
    if len(content) == 1 and isinstance(content[0], t.Message):
        message.CopyFrom(content[0])
        content = ()
    try:
        for index, item in enumerate(content):
            place = f"message.parts[{index}]"
            fill_part(message.parts.add(), file_part(item, limit) if isinstance(item, Path) else item, exact=True)
        if "metadata" in options:
            place = "metadata"
            fill_struct(request.metadata, dict(options["metadata"]), exact=True)
    except FieldError as error:
        whole = error.within(f"{place}.data" if error.path and place != "metadata" else place)
        raise InvalidParamsError.at(whole.path, whole.problem) from None
    except UnicodeError:
        raise InvalidParamsError.at(place, "is not valid Unicode; send it as bytes") from None
    if not message.parts:
        raise InvalidParamsError.at("message.parts", "needs at least one part")
    message.role = message.role or t.ROLE_USER
    message.message_id = options.get("message_id") or message.message_id or new_id()
    message.task_id = options.get("task_id") or message.task_id
    message.context_id = options.get("context_id") or message.context_id
    return request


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
    def parts(self) -> list[t.Part]:
        """The parts of every artifact, or of the agent's reply if it made none."""
        return [*reply_in(self), *(part for a in (self.task.artifacts if self.task else ()) for part in a.parts)]

    @property
    def text(self) -> str:
        """Each artifact's text, with its chunks joined, on a line of its own."""
        texts = [text_of(artifact.parts, "") for artifact in (self.task.artifacts if self.task else ())]
        return "\n".join(filter(None, (text_of(reply_in(self)), *texts)))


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
        return text_of(
            (self.event.task if self.event.HasField("task") else self.event.status_update).status.message.parts
        )

"""How a typed call ends: with the skill's result, or with a status that says what became of the task."""

import base64
import json
from collections.abc import Sequence
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.limits import Limits
from a2a_grpc.skills.extensions import question_in
from a2a_grpc.skills.protobuf.results import Parts, ResultReader, fill_untyped
from a2a_grpc.task.states import WAITING, state_name
from a2a_grpc.transport.status import OPAQUE
from a2a_grpc.transport.typed.catalog import Route
from a2a_grpc.transport.typed.progress import state_text
from a2a_grpc.values import FieldError, read_value

# With the ids, it fits in the part of the trailers that an ErrorInfo may have.
MAX_TEXT_BYTES = 900
_MAX_MESSAGE_BYTES = 300
_STATUS_TYPE = e.TYPE_PREFIX + "lf.a2a.v1.TaskStatus"
_MAX_STATUS_BYTES = 2500
_PART_PLACE = "message.parts[0].data"


class TaskFailedError(e.A2AError):
    status = "ABORTED"
    http_status = 409
    reason = "TASK_FAILED"


class TaskWaitingError(e.A2AError):
    status = "FAILED_PRECONDITION"
    http_status = 400
    reason = "TASK_WAITING"


def result_of(route: Route, task: t.Task, limits: Limits) -> Any:
    """The output message of a task that has stopped. A plain message stands here as a completed task's last word."""
    if task.status.state != t.TASK_STATE_COMPLETED:
        raise _stopped(task)
    method = route.method
    kind = route.service.classes[method.output]
    artifacts: list[Parts] = [artifact.parts for artifact in task.artifacts]
    said = task.status.message.parts
    if method.output_shape is None:
        output = kind()
        fill_untyped(output, artifacts, said)
        return output
    try:
        return ResultReader(kind, method.output_shape, method.skill.output_type, limits).read(artifacts, said)
    except FieldError as error:
        answer = _summary([part for parts in artifacts for part in parts] or said, "")
        message = f"the agent's result does not fit {method.output} ({error.within('result')})"
        if answer:
            where = "GetTask has all of it" if task.id else "it was"
            message += f"; {where}: {_cut(answer, _MAX_MESSAGE_BYTES)}"
        raise e.InvalidAgentResponseError(message, metadata={"answer": answer}) from None


def _stopped(task: t.Task) -> e.A2AError:
    status = task.status
    parts = status.message.parts
    question = question_in(parts)
    text = _summary([part for part in parts if part.HasField("text")] or (() if question else parts), "\n")
    message = f"the task is {state_name(status.state)}"
    if text:
        message += f": {_cut(text, _MAX_MESSAGE_BYTES)}"
    error: e.A2AError
    if status.state in WAITING:
        error = TaskWaitingError(message, metadata={"question": text})
        if question and question.id:
            error.metadata["questionId"] = question.id
    else:
        error = TaskFailedError(message, metadata={"message": text})
    if status.ByteSize() <= _MAX_STATUS_BYTES:
        error.details.append({"@type": _STATUS_TYPE, OPAQUE: base64.b64encode(status.SerializeToString()).decode()})
    return error


def _summary(parts: Sequence[t.Part], separator: str) -> str:
    pieces = []
    for part in parts[:MAX_TEXT_BYTES]:
        if part.HasField("data"):
            pieces.append(json.dumps(read_value(part.data), ensure_ascii=False, sort_keys=True)[:MAX_TEXT_BYTES])
        else:
            pieces.append((part.text or part.url or part.filename)[:MAX_TEXT_BYTES])
    return _cut(separator.join(pieces), MAX_TEXT_BYTES)


def _cut(text: str, size: int) -> str:
    data = text.encode()
    return text if len(data) <= size else data[: size - len("…".encode())].decode(errors="ignore") + "…"


def name_task(error: e.A2AError, task: t.Task) -> None:
    named = {"taskId": task.id, "contextId": task.context_id, "state": state_text(task.status.state)}
    error.metadata = {key: text for key, text in named.items() if text} | error.metadata


def rebase_fields(error: e.A2AError, root: str) -> None:
    """A typed caller wrote no part, so the paths in a refusal begin at its request. `root` stands for all of that."""

    def rebased(text: str) -> str:
        return text.replace(f"{_PART_PLACE}.", f"{root}." if root else "").replace(_PART_PLACE, root or "request")

    error.message = rebased(error.message)
    for detail in error.details:
        violations = detail.get("fieldViolations")
        for violation in violations if isinstance(violations, list) else ():
            if isinstance(violation, dict) and isinstance(violation.get("field"), str):
                violation["field"] = rebased(violation["field"])

"""What makes a request valid, whichever transport brought it."""

import re
from collections.abc import Callable
from typing import Any

from google.protobuf.struct_pb2 import Struct, Value

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError, ResourceExhaustedError
from a2a_grpc.limits import MAX_ID_BYTES, Limits
from a2a_grpc.values import FieldError, check_json

MAX_PAGE_SIZE = 100
MAX_HEADER_TEXT = 8000
# So many of the marks that a JSON value follows, outside strings. Possessive, so it takes one pass and no memory.
_VALUES = rb'(?s)(?:(?:[^",[{]++|"(?:[^"\\]++|\\.)*+")*+[,[{]){%d}+'
_FEWEST_VALUES = Limits.values_in(0)
# The range of a protobuf Timestamp.
_FIRST_SECOND = -62_135_596_800
_LAST_SECOND = 253_402_300_799
_invalid = InvalidParamsError.at


def _id(value: str, path: str, required: bool = True) -> None:
    if required and not value:
        raise _invalid(path, "is required")
    if len(value) > MAX_ID_BYTES // 4 and len(value.encode()) > MAX_ID_BYTES:
        raise _invalid(path, f"is too long: the limit is {MAX_ID_BYTES} bytes")


def too_many_parts(limits: Limits) -> ResourceExhaustedError:
    return ResourceExhaustedError.past("max_parts", limits.max_parts, "message.parts has too many parts")


def too_many_values(limits: Limits) -> ResourceExhaustedError:
    what = "the message holds too many JSON values; send large data as a file"
    return ResourceExhaustedError.past("values", limits.max_values, what)


def check_body(body: bytes | bytearray, limits: Limits) -> None:
    """Counts the values in JSON text, so that a body with too many is refused before it is parsed."""
    if len(body) <= _FEWEST_VALUES:
        return
    most = limits.max_values
    if len(body) > most and sum(map(body.count, b",[{")) > most and re.match(_VALUES % (most + 1), body):
        raise too_many_values(limits)


def _json(fields: dict[str, Struct | Value], limits: Limits) -> None:
    """Checks all the free-form data in a request, which is given by path."""
    room: float = limits.max_values
    for path, data in fields.items():
        try:
            room = check_json(data, room)
        except FieldError as error:
            raise _invalid(error.within(path).path, error.problem) from None
        if room < 0:
            raise too_many_values(limits)


def _history_length(owner: Any, path: str = "") -> None:
    if owner.history_length < 0:
        raise _invalid(path + "historyLength", "cannot be negative")


def _push_config(config: s.PushConfig, path: str) -> None:
    _id(config.id, path + "id", required=False)
    if not config.url:
        raise _invalid(path + "url", "is required")
    if config.authentication.credentials and not config.authentication.scheme:
        raise _invalid(path + "authentication.scheme", "is required")
    for name, value in (
        ("token", config.token),
        ("authentication.scheme", config.authentication.scheme),
        ("authentication.credentials", config.authentication.credentials),
    ):
        if not (len(value) <= MAX_HEADER_TEXT and value.isascii() and value.isprintable()):
            problem = f"goes into a header, so it must be at most {MAX_HEADER_TEXT:,} printable ASCII characters"
            raise _invalid(path + name, problem)


def _send(request: t.SendMessageRequest, limits: Limits) -> None:
    if not request.HasField("message"):
        raise _invalid("message", "is required")
    message = request.message
    _id(message.message_id, "message.messageId")
    if message.task_id:
        _id(message.task_id, "message.taskId")
    if message.context_id:
        _id(message.context_id, "message.contextId")
    if message.role not in (t.ROLE_USER, t.ROLE_AGENT):
        raise _invalid("message.role", "is required; a caller's is ROLE_USER")
    parts = message.parts
    if not parts:
        raise _invalid("message.parts", "needs at least one part")
    if len(parts) > limits.max_parts:
        raise too_many_parts(limits)
    references = message.reference_task_ids
    if references:
        if len(references) > limits.max_parts:  # Each costs a read of the store.
            raise ResourceExhaustedError.past("max_parts", limits.max_parts, "message.referenceTaskIds is too long")
        for index, id in enumerate(references):
            _id(id, f"message.referenceTaskIds[{index}]", required=False)
    free: dict[str, Struct | Value] = {}
    for index, part in enumerate(parts[:]):
        kind = part.WhichOneof("content")
        if kind is None or (kind == "url" and not part.url):
            raise _invalid(f"message.parts[{index}]", "is empty; it needs text, raw, url or data")
        if kind == "data":
            free[f"message.parts[{index}].data"] = part.data
        if part.HasField("metadata"):
            free[f"message.parts[{index}].metadata"] = part.metadata
    if message.HasField("metadata"):
        free["message.metadata"] = message.metadata
    if request.HasField("metadata"):
        free["metadata"] = request.metadata
    if free:
        _json(free, limits)
    if request.HasField("configuration"):
        _history_length(request.configuration, "configuration.")
        if request.configuration.HasField("task_push_notification_config"):
            config = request.configuration.task_push_notification_config
            _push_config(config, "configuration.taskPushNotificationConfig.")


def _get(request: t.GetTaskRequest, _: Limits) -> None:
    _id(request.id, "id")
    _history_length(request)


def _list(request: t.ListTasksRequest, _: Limits) -> None:
    _id(request.context_id, "contextId", required=False)
    _history_length(request)
    if not request.page_size:
        request.ClearField("page_size")  # The official Go client sends 0 when its user gave none.
    elif not 1 <= request.page_size <= MAX_PAGE_SIZE:
        raise _invalid("pageSize", f"must be from 1 to {MAX_PAGE_SIZE}")
    if request.status not in t.TaskState.values():
        raise _invalid("status", f"{request.status} is not a task state")
    after = request.status_timestamp_after
    if not (_FIRST_SECOND <= after.seconds <= _LAST_SECOND and 0 <= after.nanos < 10**9):
        raise _invalid("statusTimestampAfter", "must lie in the years 1 to 9999")


def _cancel(request: t.CancelTaskRequest, limits: Limits) -> None:
    _id(request.id, "id")
    _json({"metadata": request.metadata}, limits)


def _create_push(request: s.PushConfig, _: Limits) -> None:
    _id(request.task_id, "taskId")
    _push_config(request, "")


def _one_push(request: Any, _: Limits) -> None:
    _id(request.task_id, "taskId")
    _id(request.id, "id")


def _list_push(request: t.ListTaskPushNotificationConfigsRequest, _: Limits) -> None:
    _id(request.task_id, "taskId")
    if request.page_size < 0:
        raise _invalid("pageSize", "cannot be negative")


RULES: dict[s.AnyOperation, Callable[[Any, Limits], None]] = {
    s.SEND: _send,
    s.STREAM: _send,
    s.GET: _get,
    s.LIST: _list,
    s.CANCEL: _cancel,
    s.SUBSCRIBE: lambda request, _: _id(request.id, "id"),
    s.CREATE_PUSH: _create_push,
    s.GET_PUSH: _one_push,
    s.LIST_PUSH: _list_push,
    s.DELETE_PUSH: _one_push,
    s.EXTENDED_CARD: lambda request, _: None,
}

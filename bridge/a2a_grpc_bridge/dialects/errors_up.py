"""Reads the error in an agent's reply, over JSON-RPC or HTTP+JSON."""

import re
from collections.abc import Mapping
from typing import Any

from google.protobuf.struct_pb2 import Value

from a2a_grpc import errors as e
from a2a_grpc.values import FieldError, fill_value, read_value

# Agents that give a known error under the wrong code: (the code that they use, their text, what they mean).
_MISCODED: list[tuple[int, str, type[e.A2AError]]] = [
    (-32603, r"task ?not ?found", e.TaskNotFoundError),
    (-32602, r"task ?not ?found", e.TaskNotFoundError),
    (-32000, r"task ?not ?found", e.TaskNotFoundError),
    (-32602, r"terminal state", e.UnsupportedOperationError),
    (-32600, r"terminal state", e.UnsupportedOperationError),
]
_BY_HTTP_STATUS: dict[int, type[e.A2AError]] = {
    401: e.UnauthenticatedError,
    403: e.PermissionDeniedError,
    408: e.DeadlineExceededError,
    413: e.ResourceExhaustedError,
    429: e.ResourceExhaustedError,
    502: e.UnavailableError,
    503: e.UnavailableError,
    504: e.DeadlineExceededError,
}


def _portable(data: Any) -> Any:
    """An error's data under the rules for any reply, so that every transport can pass it on."""
    value = Value()
    try:
        fill_value(value, data, exact=False)
    except FieldError as error:
        return f"the error's data is left out: {error.problem}"
    return read_value(value)


def read_error(body: Any, http_status: int, codes: Mapping[int, type[e.A2AError]] | None = None) -> e.A2AError:
    """The error in an agent's reply, of either binding; `body` is its `error` member, if it has one."""
    fallback = _BY_HTTP_STATUS.get(http_status)
    if type(body) is not dict:
        kind = fallback or (e.InternalError if http_status >= 500 or body else e.InvalidAgentResponseError)
        return kind(body if type(body) is str else f"the agent answered HTTP {http_status} with no A2A error")
    message, code = body.get("message"), body.get("code")
    message = message if type(message) is str else "" if message is None else str(_portable(message))
    code = code if type(code) is int and code.bit_length() < 32 else None
    data = _portable(body.get("data", body.get("details")))
    listed = data["details"] if type(data) is dict and [*data] == ["details"] else data  # As we write it for 0.1.
    typed = type(listed) is list and all(type(item) is dict and type(item.get("@type")) is str for item in listed)
    details: Any = (
        listed if typed and listed else [] if data in (None, []) else [{"@type": e.PLAIN_DATA, "value": data}]
    )
    if code is not None and (code < 0 or type(body.get("status")) is not str):
        error = e.restore(message, details, code=code)
    else:
        error = e.restore(message, details, status=str(_portable(body.get("status"))))
    if error.typed:
        return error
    meant = next((kind for c, text, kind in _MISCODED if c == code and re.search(text, message[:200], re.I)), None)
    meant = meant or (codes or {}).get(code or 0)
    if meant := meant or (fallback if type(error) in (e.A2AError, e.InternalError) or http_status < 408 else None):
        return meant(message, details=details)
    return error

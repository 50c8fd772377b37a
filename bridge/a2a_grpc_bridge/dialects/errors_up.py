"""Reads the error in an agent's reply, over JSON-RPC or HTTP+JSON."""

import re
from collections.abc import Mapping
from typing import Any

from google.protobuf.struct_pb2 import Value

from a2a_grpc import errors as e
from a2a_grpc.transport.advice import keep_advice
from a2a_grpc.values import FieldError, fill_value, read_value
from a2a_grpc_bridge import codec

# The most of a refusal's body that is passed on, when it holds no A2A error.
MAX_REFUSAL_BODY = 4096
_QUOTED_LENGTH = 200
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
    402: e.PaymentRequiredError,
    403: e.PermissionDeniedError,
    408: e.DeadlineExceededError,
    413: e.ResourceExhaustedError,
    429: e.ResourceExhaustedError,
    502: e.UnavailableError,
    503: e.UnavailableError,
    504: e.DeadlineExceededError,
}
# These say more than any code that comes with them, unless an ErrorInfo names the error.
_DECISIVE = frozenset({401, 402, 403})
_CONFLICT = 409
_TOO_MANY = 429
_UNAVAILABLE = 503


def read_refusal(status: int, headers: Mapping[str, str], data: bytes) -> e.A2AError:
    """The error in an HTTP reply that failed."""
    try:
        document = codec.loads(data)
    except ValueError:
        document = data.decode(errors="replace").strip()
    member = _error_in(document)
    error = read_error(member, status)
    if not error.typed and not _has_code(member):
        error.metadata[e.HTTP_STATUS] = str(status)
        if type(member) is not dict:
            _add_words(error, document)
        # The page of a crash is for the agent's operator. That of a refusal is for its caller.
        is_refusal = status < 500 or status == _UNAVAILABLE
        if is_refusal and document and len(data) <= MAX_REFUSAL_BODY and not error.details:
            body = document if type(document) is dict else {"body": document}  # Older callers take only an object.
            error.details.append({"@type": e.PLAIN_DATA, "value": _portable(body)})
    advice: dict[str, str] = {}
    for name, value in headers.items():
        key = name.lower()
        advice[key] = f"{advice[key]}, {value}" if key in advice else value
    keep_advice(error, advice)
    return error


def _error_in(document: Any) -> Any:
    if type(document) is list and len(document) == 1:  # As a gateway to gRPC fails a stream.
        document = document[0]
    if type(document) is not dict:
        return None
    # Over HTTP+JSON 0.3, the JavaScript SDK sends a JSON-RPC error with nothing around it.
    return document if _has_code(document) else document.get("error")


def _has_code(member: Any) -> bool:
    """Whether it is a JSON-RPC error. Frameworks have codes too, but not negative ones."""
    return type(member) is dict and type(member.get("code")) is int and member["code"] < 0


def _add_words(error: e.A2AError, document: Any) -> None:
    """Quotes the sentence that web frameworks put in their refusals."""
    if type(document) is not dict:
        return
    words = document.get("message") or document.get("detail") or document.get("title")
    if type(words) is str:
        error.message += f": {words[:_QUOTED_LENGTH]}"
        error.args = (error.message,)


def read_error(body: Any, http_status: int, codes: Mapping[int, type[e.A2AError]] | None = None) -> e.A2AError:
    """The error in an agent's reply, of either binding; `body` is its `error` member, if it has one."""
    error = _from_object(body, http_status, codes or {}) if type(body) is dict else _from_status(body, http_status)
    if http_status == _TOO_MANY and not error.typed:
        error.symptom = e.Symptom.BUSY
    return error


def _from_status(body: Any, http_status: int) -> e.A2AError:
    message = body if type(body) is str else f"the agent answered HTTP {http_status} with no A2A error"
    if http_status in _BY_HTTP_STATUS:
        return _BY_HTTP_STATUS[http_status](message)
    if http_status == _CONFLICT:
        return e.restore(message, status="ABORTED")
    if http_status >= 500 or body:
        return e.InternalError(message)
    return e.InvalidAgentResponseError(message)


def _from_object(body: codec.Json, http_status: int, codes: Mapping[int, type[e.A2AError]]) -> e.A2AError:
    message = _text(body.get("message"))
    code = body.get("code")
    if type(code) is not int or code.bit_length() >= 32:
        code = None
    details = _details(_portable(body.get("data", body.get("details"))))
    if code is not None and (code < 0 or type(body.get("status")) is not str):
        error = e.restore(message, details, code=code)
    else:
        error = e.restore(message, details, status=_text(body.get("status")))
    if error.typed:
        return error
    meant = _miscoded(code, message) or codes.get(code or 0)
    if not meant and (type(error) in (e.A2AError, e.InternalError) or http_status in _DECISIVE):
        meant = _BY_HTTP_STATUS.get(http_status)
    return meant(message, details=details) if meant else error


def _miscoded(code: int | None, message: str) -> type[e.A2AError] | None:
    for wrong_code, text, kind in _MISCODED:
        if wrong_code == code and re.search(text, message[:_QUOTED_LENGTH], re.IGNORECASE):
            return kind
    return None


def _text(value: Any) -> str:
    if value is None:
        return ""
    return value if type(value) is str else str(_portable(value))


def _details(data: Any) -> list[e.Detail]:
    if data in (None, []):
        return []
    listed = data
    if type(data) is dict and data.keys() == {"details"}:  # As we write it for callers before 1.0.
        listed = data["details"]
    if listed and type(listed) is list and all(map(_is_detail, listed)):
        return listed
    return [{"@type": e.PLAIN_DATA, "value": data}]


def _is_detail(item: Any) -> bool:
    return type(item) is dict and type(item.get("@type")) is str


def _portable(data: Any) -> Any:
    """An error's data under the rules for any reply, so that every transport can pass it on."""
    value = Value()
    try:
        fill_value(value, data, exact=False)
    except FieldError as error:
        return f"the error's data is left out: {error.problem}"
    return read_value(value)

"""How a call ended, in the words of gRPC and of Connect. Both carry the details that grpcio's port does."""

import base64
from urllib.parse import quote

from google.rpc import status_pb2

from a2a_grpc.errors import A2AError
from a2a_grpc.transport.status import to_status
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.server.exchange import Header

_OK = [(b"grpc-status", b"0")]
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")
_HTTP_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
NOT_A_CALL = (405, 415)
"""A wrong verb or content type. HTTP itself must say so, since the caller may know none of the framings."""


def _unpadded(data: bytes) -> bytes:
    return base64.b64encode(data).rstrip(b"=")


def grpc_trailers(error: A2AError | None) -> list[Header]:
    if error is None:
        return _OK
    code, text, details = to_status(error)
    # HTTP/2 allows no space at either end of a value.
    message = quote(text, safe=_UNESCAPED).strip()
    trailers = [(b"grpc-status", b"%d" % code.value[0]), (b"grpc-message", message.encode())]
    return trailers + [(name.encode(), _unpadded(value)) for name, value in details]


def connect_error(error: A2AError) -> Json:
    _, text, ((_, status),) = to_status(error)
    details = [
        {"type": detail.type_url.rpartition("/")[2], "value": _unpadded(detail.value).decode()}
        for detail in status_pb2.Status.FromString(status).details
    ]
    return {"code": error.status.lower(), "message": text, "details": details}


def connect_status(error: A2AError) -> int:
    return error.http_status if error.http_status in NOT_A_CALL else _HTTP_STATUSES.get(error.status, 500)

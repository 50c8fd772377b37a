"""Writes an error for a caller, over JSON-RPC or HTTP+JSON."""

import math

from a2a_grpc import errors as e
from a2a_grpc.generations import GENERATIONS, V0_3
from a2a_grpc_bridge.codec import Json

DEFAULT_RETRY_SECONDS = 1
MAX_CHALLENGE_SIZE = 4096
"""Proxies refuse a reply with much longer headers. The body still has the whole text."""


def jsonrpc_error(error: e.A2AError, version: str) -> Json:
    data = error.wire_details() if GENERATIONS[version].types_errors else _plain_data(error)
    return {"code": error.code, "message": error.message, "data": data}


def _plain_data(error: e.A2AError) -> Json:
    """Always an object, since 0.1's schema and the Go SDK of 0.3 take nothing else. An agent's own stays as it is."""
    for detail in error.details:
        if detail.get("@type") == e.PLAIN_DATA:
            value = detail.get("value")
            return value if type(value) is dict else {"details": value}
    return {"details": error.wire_details()}


def rest_error(error: e.A2AError) -> Json:
    body = {"code": error.http_status, "status": error.status, "message": error.message}
    return {"error": body | {"details": error.wire_details()}}


def rest03_error(error: e.A2AError) -> Json:
    """0.3 gives this body no form. The JavaScript SDK reads a JSON-RPC error, and the Go SDK reads 1.0's."""
    current = rest_error(error)
    del current["error"]["details"][1:]  # The ErrorInfo names it, and `data` has the rest.
    return jsonrpc_error(error, V0_3.version) | current


def error_headers(error: e.A2AError, status: int, own_challenge: str) -> list[tuple[bytes, bytes]]:
    """What HTTP says beside the body: how to get in, and when to try again."""
    headers = {"www-authenticate": _header_text(error, e.CHALLENGE), "payment-required": _header_text(error, e.PAYMENT)}
    if status in (401, 403) and not headers["www-authenticate"]:
        headers["www-authenticate"] = own_challenge
    wait = e.retry_after(error)
    if wait is None and status in (429, 503):
        wait = DEFAULT_RETRY_SECONDS
    if wait is not None:
        headers["retry-after"] = str(math.ceil(wait))
    return [(name.encode(), value.encode()) for name, value in headers.items() if value]


def _header_text(error: e.A2AError, key: str) -> str:
    """An agent's text, if a header can hold it as it is."""
    text = error.metadata.get(key, "").strip()
    return text if text.isascii() and text.isprintable() and len(text) <= MAX_CHALLENGE_SIZE else ""

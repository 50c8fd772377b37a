"""The HTTP+JSON binding, with its routes taken from the table of operations."""

import re
from typing import Any
from urllib.parse import unquote

import orjson

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.cards_down import card_down
from a2a_grpc_bridge.dialects.errors_down import rest_error
from a2a_grpc_bridge.dialects.v02 import EXTENDED_CARD_PATH
from a2a_grpc_bridge.server.exchange import Exchange, with_status
from a2a_grpc_bridge.server.jsonrpc import parse_json

_ROWS = [
    *((operation.verb, operation.path, operation) for operation in s.OPERATIONS.values()),
    ("GET", s.SUBSCRIBE.path, s.SUBSCRIBE),  # The standard's proto says GET, and its prose POST.
    ("GET", EXTENDED_CARD_PATH, s.EXTENDED_CARD),
]
_ROUTES = [
    (verb, re.compile(prefix + re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+?)", path) + "/?"), operation)
    for prefix in ("", "/(?P<tenant>[^/]+)")
    # The longest first, so that `/tasks/{id}` does not swallow `/tasks/{id}:subscribe`.
    for verb, path, operation in sorted(_ROWS, key=lambda row: -len(row[1]))
]


def is_route(path: str) -> bool:
    return any(pattern.fullmatch(path) for _, pattern, _ in _ROUTES)


class Rest:
    """One call."""

    transport = "http+json"
    errors_are_events = False

    def __init__(self, exchange: Exchange) -> None:
        accept = exchange.headers.get("accept", "")
        plain = "application/json" in accept and "application/a2a+json" not in accept
        self.content_type = b"application/json" if plain else b"application/a2a+json"
        self._old_card = exchange.path.endswith(EXTENDED_CARD_PATH)

    def read(self, exchange: Exchange, body: bytes, call: s.Call) -> tuple[s.AnyOperation, codec.Json]:
        method = exchange.scope["method"]
        for verb, pattern, operation in _ROUTES:  # noqa: B007
            if verb == method and (match := pattern.fullmatch(exchange.path)):
                break
        else:
            error = e.MethodNotFoundError(f"there is no route {method} {exchange.path[:200]}")
            raise with_status(error, 405 if is_route(exchange.path) else 404)
        if exchange.version and not self._old_card:
            s.check_version(exchange.version, "1.0")
        if method == "POST":
            params = parse_json(body) if body else {}
            if type(params) is not dict:
                raise e.InvalidRequestError("the body must be a JSON object")
        else:
            params = dict[str, Any](exchange.query)
            for name in params.keys() & {"includeArtifacts", "include_artifacts"}:
                params[name] = {"true": True, "false": False}.get(params[name].lower(), params[name])
        params.pop("task_id", None)  # The path has the last word, under either spelling.
        return operation, params | {name: unquote(value) for name, value in match.groupdict().items()}

    def adapt(self, service: s.A2AService) -> s.A2AService:
        return service

    def result(self, operation: s.AnyOperation, response: Any) -> bytes:
        body = codec.encode(response)
        return orjson.dumps(card_down(body) if self._old_card else body)

    def ending(self, events: s.Stream) -> s.Stream:
        return events

    def frame(self, event: Any) -> bytes:
        return b"data: %b\n\n" % orjson.dumps(codec.encode(event))

    def failure(self, error: e.A2AError) -> tuple[int, bytes]:
        return error.http_status, codec.dumps(rest_error(error))

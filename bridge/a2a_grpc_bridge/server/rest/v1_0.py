"""The HTTP+JSON binding of 1.0, with its routes taken from the table of operations."""

from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.generations import V1_0
from a2a_grpc.transport.handler import set_tenant
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.cards_down import card_down
from a2a_grpc_bridge.dialects.errors_down import rest_error
from a2a_grpc_bridge.dialects.v02 import EXTENDED_CARD_PATH
from a2a_grpc_bridge.server.binding import Site
from a2a_grpc_bridge.server.exchange import Exchange
from a2a_grpc_bridge.server.rest.routes import Routes, fields_of

ROUTES = Routes(
    [
        *((operation.verb, operation.path, operation) for operation in s.OPERATIONS.values()),
        ("GET", s.SUBSCRIBE.path, s.SUBSCRIBE),  # The standard's proto says GET, and its prose POST.
        ("GET", EXTENDED_CARD_PATH, s.EXTENDED_CARD),
    ]
)


def no_route(exchange: Exchange, verbs: list[str]) -> e.A2AError:
    """The refusal of a path that takes only these verbs, or none."""
    if verbs:
        return exchange.wrong_verb(verbs)
    return e.MethodNotFoundError(f"there is no route {exchange.method} {exchange.path[:200]}")


class Rest:
    transport = "http+json"
    errors_are_events = False

    def __init__(self, exchange: Exchange, site: Site) -> None:
        self._exchange = exchange
        self._limits = site.limits
        accept = exchange.headers.get("accept", "")
        plain = "application/json" in accept and "application/a2a+json" not in accept
        self.content_type = b"application/json" if plain else b"application/a2a+json"
        self._old_card = exchange.path.endswith(EXTENDED_CARD_PATH)
        self._match = ROUTES.match(exchange.method, exchange.path)
        self.tenant = self._match.tenant if self._match else ""
        self.operation = self._match.operation_name if self._match else ""

    def request(self, body: bytearray, call: s.Call) -> tuple[s.AnyOperation, Any]:
        exchange = self._exchange
        if self._match is None:
            raise no_route(exchange, ROUTES.verbs(exchange.path))
        if exchange.version and not self._old_card:
            s.check_version(exchange.version, V1_0.version)
        operation, variables = self._match
        fields = fields_of(exchange, body, self._limits)
        fields.pop("task_id", None)  # The path has the last word, under either spelling.
        variables.pop("tenant", None)
        request = codec.decode(fields | variables, operation.request(), exact=True)
        set_tenant(request, self.tenant)
        return operation, request

    def run(self, service: s.A2AService, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        return operation.on(service, request, call)

    def result(self, operation: s.AnyOperation, response: Any) -> bytes:
        body = codec.encode(response)
        return codec.write(card_down(body) if self._old_card else body)

    def frame(self, event: t.StreamResponse) -> bytes:
        return b"data: %b\n\n" % codec.write(codec.encode(event))

    def failure(self, error: e.A2AError) -> tuple[int, bytes]:
        return error.http_status, codec.dumps(rest_error(error))

    def failure_frame(self, error: e.A2AError) -> bytes:
        return b"event: error\ndata: %b\n\n" % self.failure(error)[1]

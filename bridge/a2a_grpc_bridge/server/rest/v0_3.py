"""The HTTP+JSON binding of 0.3, under `/v1`."""

from collections.abc import Mapping
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.generations import V0_3
from a2a_grpc.transport.handler import set_tenant
from a2a_grpc.transport.v03 import FileBytes, stated_file_bytes, with_final
from a2a_grpc.values import FieldError
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects import rest03
from a2a_grpc_bridge.dialects.errors_down import rest03_error
from a2a_grpc_bridge.server.binding import Binding, Site
from a2a_grpc_bridge.server.exchange import Exchange
from a2a_grpc_bridge.server.rest import tenant_v1
from a2a_grpc_bridge.server.rest.routes import Routes, fields_of
from a2a_grpc_bridge.server.rest.v1_0 import no_route

_ROUTES = Routes(
    [
        *((route.verb, route.path, operation) for operation, route in rest03.ROUTES.items()),
        ("POST", rest03.ROUTES[s.SUBSCRIBE].path, s.SUBSCRIBE),  # As the JavaScript SDK sends it.
    ]
)
_MARK = f"{rest03.PREFIX}/"
# How the user agent of `fetch` begins. The JavaScript SDK, which adds none of its own, has a file's own bytes.
_JAVASCRIPT = ("node", "undici", "Bun/", "Deno/", "Mozilla/")


def claim(exchange: Exchange, site: Site) -> Binding | None:
    path = exchange.path
    if _MARK not in path or exchange.generation.has_tenants or not _ROUTES.verbs(path):
        return None
    if exchange.version or not tenant_v1.could_be(exchange):
        return Rest03(exchange, site)
    if tenant_v1.NAME in site.names:
        return None
    return tenant_v1.Undecided(Rest03(exchange, site), exchange, site)


def _usual_form(headers: Mapping[str, str]) -> FileBytes:
    return "raw" if headers.get("user-agent", "").startswith(_JAVASCRIPT) else "base64"


class Rest03:
    transport = "http+json"
    content_type = b"application/json"
    errors_are_events = False

    def __init__(self, exchange: Exchange, site: Site) -> None:
        self._exchange = exchange
        self._site = site
        self._file_bytes: FileBytes = "raw"
        self._match = _ROUTES.match(exchange.method, exchange.path)
        self.tenant = self._match.tenant if self._match else ""
        self.operation = self._match.operation_name if self._match else ""

    def request(self, body: bytearray, call: s.Call) -> tuple[s.AnyOperation, Any]:
        exchange = self._exchange
        call.version = V0_3.version
        if self._match is None:
            raise no_route(exchange, _ROUTES.verbs(exchange.path))
        operation, variables = self._match
        fields = fields_of(exchange, body, self._site.limits)
        if operation is s.CREATE_PUSH:
            query = exchange.query
            variables["configId"] = query.get("configId") or query.get("config_id", "")
        stated = stated_file_bytes(exchange.headers)
        self._file_bytes = stated or self._site.file_bytes or _usual_form(exchange.headers)
        try:
            request = rest03.request_up(operation, fields, variables, self._file_bytes)
        except FieldError:
            if stated:
                raise
            # Bytes that are not base64 are the file's own, as the specification has them. Any other fault recurs.
            self._file_bytes = "raw"
            request = rest03.request_up(operation, fields, variables, self._file_bytes)
        set_tenant(request, self.tenant)
        return operation, request

    def run(self, service: s.A2AService, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        if operation is s.EXTENDED_CARD:
            return self._card(service, request, call)
        answer = operation.on(service, request, call)
        return with_final(answer) if operation.streaming else answer

    async def _card(self, service: s.A2AService, request: t.GetExtendedAgentCardRequest, call: s.Call) -> t.AgentCard:
        """As on gRPC 0.3, an agent with no extended card answers with its public one."""
        tenant = request.tenant
        try:
            return await service.get_extended_agent_card(request, call)
        except e.UnsupportedOperationError:
            return await self._site.card(tenant, call.origin)

    def result(self, operation: s.AnyOperation, response: Any) -> bytes:
        return codec.write(rest03.response_down(operation, response, self._file_bytes))

    def frame(self, event: t.StreamResponse) -> bytes:
        return b"data: %b\n\n" % self.result(s.STREAM, event)

    def failure(self, error: e.A2AError) -> tuple[int, bytes]:
        # Python's client shows only the status, and the servers of 0.3 agree on this one.
        status = 409 if isinstance(error, e.TaskNotCancelableError) else error.http_status
        return status, codec.dumps(rest03_error(error))

    def failure_frame(self, error: e.A2AError) -> bytes:
        return b"event: error\ndata: %b\n\n" % self.failure(error)[1]

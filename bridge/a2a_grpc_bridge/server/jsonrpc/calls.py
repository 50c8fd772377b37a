"""The JSON-RPC binding, for every generation at one URL. The method's name says which it is."""

from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.generations import GENERATIONS, V0_1, V0_3, V1_0, Generation
from a2a_grpc.limits import Limits
from a2a_grpc.transport.handler import AsOne, set_tenant, unrecorded
from a2a_grpc.transport.v03 import with_final
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects import V01, V02, V03, V1
from a2a_grpc_bridge.dialects.errors_down import jsonrpc_error
from a2a_grpc_bridge.dialects.v01 import Either
from a2a_grpc_bridge.server.binding import Site, parse_json
from a2a_grpc_bridge.server.exchange import Exchange, generation_of
from a2a_grpc_bridge.server.jsonrpc.named_tasks import NamedTasks
from a2a_grpc_bridge.server.rest.v1_0 import ROUTES


class _Method(NamedTuple):
    operation: s.AnyOperation
    dialect: type[V1]
    generation: Generation


def _methods(dialect: type[V1]) -> dict[str, _Method]:
    generation = GENERATIONS[dialect.version]
    return {name: _Method(operation, dialect, generation) for operation, name in dialect.methods.items()}


_SERVED = {dialect.version: _methods(dialect) for dialect in (V1, V03, V02, V01)}
_SHARED = {
    name: method._replace(dialect=Either)
    for name, method in _SERVED[V0_3.version].items()
    if name in _SERVED[V0_1.version]
}
_UNVERSIONED = _SERVED[V0_1.version] | _SERVED[V0_3.version] | _SERVED[V1_0.version] | _SHARED
# Errors that proxies and clients act on keep their HTTP status. The rest are replies like any other.
_VISIBLE = frozenset({401, 402, 403, 408, 413, 415, 429, 503, 504})
_UNTRANSLATED = V1(upstream=False)


def claim(exchange: Exchange, site: Site) -> "JsonRpc | None":
    if exchange.method != "POST":
        return None
    tenant, _, rest = exchange.path[1:].partition("/")
    if rest or f"/{tenant}" in ROUTES.fixed:
        return None
    return JsonRpc(site.limits, exchange.version, tenant and unquote(tenant), site.as_one)


def _find(name: str, version: str) -> _Method:
    methods = _UNVERSIONED
    if version:
        methods = _SERVED.get(version) or _SERVED[s.check_version(version, *_SERVED)]
    if name in methods:
        return methods[name]
    if not version:
        raise e.MethodNotFoundError(f"there is no method {name[:100]!r}")
    if name in _SERVED[V1_0.version]:
        s.check_version(version, V1_0.version)
    raise e.MethodNotFoundError(f"there is no method {name[:100]!r} in A2A {version[:20]}")


class JsonRpc:
    transport = "jsonrpc"
    operation = ""
    content_type = b"application/json"

    def __init__(self, limits: Limits, version: str = "", tenant: str = "", as_one: AsOne = unrecorded) -> None:
        """The version and the tenant are those that the request states outside its body."""
        self._limits = limits
        self._version = version
        self.tenant = tenant
        self._as_one = as_one
        self._id: str | int | float | None = None
        self._dialect = _UNTRANSLATED
        self._generation: Generation | None = None
        """Known once the method is."""
        self._names_no_webhook = False
        self.errors_are_events = False

    def _open(self, body: bytearray) -> tuple[str, Any]:
        """The method and the params in an envelope."""
        envelope = parse_json(body, self._limits)
        if type(envelope) is not dict:
            raise e.InvalidRequestError("the request must be one JSON object; batches are not supported")
        id = envelope.get("id")
        if not (id is None or type(id) in (str, float) or (type(id) is int and id.bit_length() < 64)):
            raise e.InvalidRequestError("id: must be a string or a 64-bit number")
        self._id = id
        if envelope.get("jsonrpc") != "2.0":
            raise e.InvalidRequestError('jsonrpc: must be "2.0"')
        name = envelope.get("method")
        if type(name) is not str:
            raise e.InvalidRequestError("method: must be a string")
        return name, envelope.get("params")

    def _translate(self, body: bytearray, call: s.Call) -> tuple[s.AnyOperation, codec.Json]:
        name, params = self._open(body)
        operation, dialect, generation = _find(name, self._version)
        self._generation = generation
        call.version = generation.version
        call.operation = operation.name
        if params is None:
            params = {}
        if type(params) is not dict:
            raise e.InvalidParamsError.at("params", "must be an object")
        # The clients that wait for a final event read nothing but events from a streaming call.
        self.errors_are_events = operation.streaming and generation.marks_final
        if operation is s.GET_PUSH and not generation.names_webhooks:
            self._names_no_webhook = not params.get("pushNotificationConfigId")
        self._dialect = dialect(upstream=False, task_id=str(params.get("id", "")))
        return operation, self._dialect.params_up(operation, params)

    def request(self, body: bytearray, call: s.Call) -> tuple[s.AnyOperation, Any]:
        operation, params = self._translate(body, call)
        request = codec.decode(params, operation.request(), exact=True)
        set_tenant(request, self.tenant)
        return operation, request

    def run(self, service: s.A2AService, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        generation = GENERATIONS[call.version]
        if self._names_no_webhook:
            return _any_webhook(service, request, call, self._as_one)
        if operation is s.EXTENDED_CARD and not generation.types_errors:
            return _extended_card(service, request, call)
        if generation.caller_names_tasks:
            service = NamedTasks(service, str(self._id), self._as_one)
        answer = operation.on(service, request, call)
        return with_final(answer) if operation.streaming and generation.marks_final else answer

    def _reply(self, result: Any) -> bytes:
        return codec.write({"jsonrpc": "2.0", "id": self._id, "result": result})

    def result(self, operation: s.AnyOperation, response: Any) -> bytes:
        return self._reply(self._dialect.result_down(operation, codec.encode(response)))

    def frame(self, event: t.StreamResponse) -> bytes:
        results = self._dialect.events_down(codec.encode(event))
        return b"".join([b"data: %b\n\n" % self._reply(result) for result in results])

    def failure(self, error: e.A2AError) -> tuple[int, bytes]:
        generation = self._generation or generation_of(self._version)
        reply = {"jsonrpc": "2.0", "id": self._id, "error": jsonrpc_error(error, generation.version)}
        status = error.http_status if error.http_status in _VISIBLE else 200
        return status, codec.dumps(reply)

    def failure_frame(self, error: e.A2AError) -> bytes:
        name = b"" if self.errors_are_events else b"event: error\n"
        return b"%bdata: %b\n\n" % (name, self.failure(error)[1])


async def _any_webhook(
    service: s.A2AService, request: t.GetTaskPushNotificationConfigRequest, call: s.Call, as_one: AsOne
) -> s.PushConfig:
    """A get that names no webhook means the one under the task's own id, or else the task's first."""
    listing = t.ListTaskPushNotificationConfigsRequest(tenant=request.tenant, task_id=request.task_id)
    with as_one(s.GET_PUSH, call):
        try:
            return await service.get_task_push_notification_config(request, call)
        except e.TaskNotFoundError:
            with suppress(e.PushNotificationNotSupportedError, e.UnsupportedOperationError, e.PermissionDeniedError):
                page = await service.list_task_push_notification_configs(listing, call)
                if page.configs:
                    return page.configs[0]
            raise


async def _extended_card(service: s.A2AService, request: t.GetExtendedAgentCardRequest, call: s.Call) -> t.AgentCard:
    """0.3 has one error for a missing extended card, whether or not the public card promises one."""
    try:
        return await service.get_extended_agent_card(request, call)
    except e.UnsupportedOperationError as error:
        raise e.ExtendedAgentCardNotConfiguredError(error.message) from None

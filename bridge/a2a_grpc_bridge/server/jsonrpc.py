"""The JSON-RPC binding, for every generation at one URL. The method's name says which it is."""

from typing import Any

import orjson

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.transport.v03 import with_final
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects import V01, V02, V03, V1
from a2a_grpc_bridge.dialects.errors_down import jsonrpc_error
from a2a_grpc_bridge.dialects.v01 import Either
from a2a_grpc_bridge.server.exchange import Exchange
from a2a_grpc_bridge.server.named_tasks import NamedTasks

_SERVED = {
    dialect.version: {name: (dialect, operation) for operation, name in dialect.methods.items()}
    for dialect in (V1, V03, V02, V01)
}
_UNVERSIONED = _SERVED["0.1"] | _SERVED["0.3"] | _SERVED["1.0"]
_UNVERSIONED |= {name: (Either, _SERVED["0.3"][name][1]) for name in _SERVED["0.1"].keys() & _SERVED["0.3"]}
# Errors that proxies and clients act on keep their HTTP status. The rest are replies like any other.
_VISIBLE = frozenset({401, 403, 408, 413, 415, 429, 503, 504})


def parse_json(body: bytes) -> Any:
    try:
        return codec.loads(body)
    except ValueError as error:
        raise e.ParseError(f"the body is not JSON: {error}") from None


class JsonRpc:
    """One call."""

    transport = "jsonrpc"
    content_type = b"application/json"

    def __init__(self) -> None:
        self._id: str | int | float | None = None
        self._dialect = V1(upstream=False)
        self.errors_are_events = False

    def read(self, exchange: Exchange, body: bytes, call: s.Call) -> tuple[s.AnyOperation, codec.Json]:
        envelope = parse_json(body)
        if type(envelope) is not dict:
            raise e.InvalidRequestError("the request must be one JSON object; batches are not supported")
        id, method, params = envelope.get("id"), envelope.get("method"), envelope.get("params")
        if not (id is None or type(id) in (str, float) or (type(id) is int and id.bit_length() < 64)):
            raise e.InvalidRequestError("id: must be a string or a 64-bit number")
        self._id = id
        if envelope.get("jsonrpc") != "2.0":
            raise e.InvalidRequestError('jsonrpc: must be "2.0"')
        if type(method) is not str:
            raise e.InvalidRequestError("method: must be a string")
        version = exchange.version
        methods = _SERVED.get(version) or (_SERVED[s.check_version(version, *_SERVED)] if version else _UNVERSIONED)
        if method not in methods:
            if version and method in _SERVED["1.0"]:
                s.check_version(version, "1.0")
            raise e.MethodNotFoundError(f"there is no method {method[:100]!r}{version and f' in A2A {version[:20]}'}")
        kind, operation = methods[method]
        call.version = kind.version
        if params is not None and type(params) is not dict:
            raise e.InvalidParamsError.at("params", "must be an object")
        if kind is V1:
            return operation, params or {}
        params = params or {}
        self._dialect = kind(upstream=False, task_id=str(params.get("id", "")))
        # The clients of older generations read nothing but events from a streaming call.
        self.errors_are_events = operation.streaming
        return operation, self._dialect.params_up(operation, params)

    def adapt(self, service: s.A2AService) -> s.A2AService:
        return NamedTasks(service, str(self._id)) if type(self._dialect) is V01 else service

    def result(self, operation: s.AnyOperation, response: Any) -> bytes:
        result = self._dialect.result_down(operation, codec.encode(response))
        return orjson.dumps({"jsonrpc": "2.0", "id": self._id, "result": result})

    def ending(self, events: s.Stream) -> s.Stream:
        return events if type(self._dialect) is V1 else with_final(events)

    def frame(self, event: Any) -> bytes:
        return b"".join(
            [
                b"data: %b\n\n" % orjson.dumps({"jsonrpc": "2.0", "id": self._id, "result": result})
                for result in self._dialect.events_down(codec.encode(event))
            ]
        )

    def failure(self, error: e.A2AError) -> tuple[int, bytes]:
        version = "0.1" if isinstance(self._dialect, V01) else self._dialect.version  # 0.3 reads 0.1's form too.
        reply = {"jsonrpc": "2.0", "id": self._id, "error": jsonrpc_error(error, version)}
        return error.http_status if error.http_status in _VISIBLE else 200, codec.dumps(reply)

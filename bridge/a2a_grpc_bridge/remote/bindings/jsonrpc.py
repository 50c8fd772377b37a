"""JSON-RPC in any generation, at one URL or with a URL for each method."""

import itertools
import uuid
from dataclasses import replace
from typing import Any

from yarl import URL

from a2a_grpc import service as s
from a2a_grpc.generations import GENERATIONS, Generation
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects import JSONRPC, V1
from a2a_grpc_bridge.remote.bindings.base import Binding, Dialect, Edit, Endpoint, Link, lacking
from a2a_grpc_bridge.remote.bindings.json_wire import HttpRequest, JsonWire, below, split_method
from a2a_grpc_bridge.remote.habits import Noticed
from a2a_grpc_bridge.remote.http.peer import HttpPeer


class JsonRpcClient(JsonWire):
    def __init__(
        self, peer: HttpPeer, url: URL, shapes: type[V1], noticed: Noticed | None = None, separator: str = ""
    ) -> None:
        super().__init__(peer, url, noticed)
        self._shapes = shapes
        self._spelling = shapes.spelling
        self._codes = shapes.errors
        # Some agents read only a string as a request's id, and some name a task after it. Counting is the cheap UUID.
        self._id_prefix = str(uuid.uuid4()).rpartition("-")[0]
        self._count = itertools.count()
        self._paths: dict[s.AnyOperation, str] = {}
        if separator or shapes.paths:
            for operation, method in shapes.methods.items():
                self._paths[operation] = "/" + shapes.paths.get(operation, method).replace("/", separator or "/", 1)

    def name_of(self, operation: s.AnyOperation) -> str | None:
        if operation is s.EXTENDED_CARD and self._shapes.extended_card_path:
            return f"GET {self._shapes.extended_card_path}"
        if operation in self._paths:
            return f"POST {self._paths[operation]}"
        return self._shapes.methods.get(operation)

    def _write(self, operation: s.AnyOperation, request: Any, call: s.Call, edit: Edit | None) -> HttpRequest:
        shapes = self._shapes
        headers = self._headers(operation, call, shapes.version)
        if operation not in shapes.methods:
            if operation is s.EXTENDED_CARD and shapes.extended_card_path:
                return "GET", below(self._url, shapes.extended_card_path), headers, None
            raise lacking(shapes.version, operation)
        params = codec.encode(request)
        if shapes is not V1:
            params = shapes(upstream=True, task_id=call.new_task_id).params_down(operation, params)
        if edit:
            params = edit(params)
        id = f"{self._id_prefix}-{next(self._count):012x}"
        body = codec.write({"jsonrpc": "2.0", "id": id, "method": shapes.methods[operation], "params": params})
        url = below(self._url, self._paths[operation]) if self._paths else self._url
        return "POST", url, headers, body


def _dialect(name: str) -> Dialect:
    shapes = JSONRPC[name]
    return Dialect(name=name, binding="JSONRPC", generation=GENERATIONS[shapes.version], spelling=shapes.spelling)


_CURRENT = _dialect("1.0")
_OLDER = (_dialect("0.3"), _dialect("0.2"), _dialect("0.1"))
_PYTHON_A2A = replace(_dialect("python-a2a"), stream_only=True, cancels=False)


def _endpoints(url: URL, _: Generation | None) -> list[Endpoint]:
    def per_method(base: URL, separator: str) -> Endpoint:
        # No probe tells python-a2a from the others. It goes first, because its plain send loses parts in silence.
        return Endpoint(base, (_PYTHON_A2A, *_OLDER) if separator == "/" else _OLDER, separator)

    single = Endpoint(url, (_CURRENT, *_OLDER))
    base, separator = split_method(url)
    if separator:
        return [per_method(base, separator), single]
    versioned = url if url.raw_path.rstrip("/").endswith("/v1") else below(url, "/v1")
    return [single, per_method(url, "/"), per_method(versioned, ":")]


def _connect(link: Link, endpoint: Endpoint, dialect: Dialect) -> JsonRpcClient:
    return JsonRpcClient(link.peer, endpoint.url, JSONRPC[dialect.name], link.noticed, endpoint.separator)


BINDING = Binding(
    name="JSONRPC",
    over_http=True,
    dialects=(_CURRENT, *_OLDER, _PYTHON_A2A),
    endpoints=_endpoints,
    connect=_connect,
)

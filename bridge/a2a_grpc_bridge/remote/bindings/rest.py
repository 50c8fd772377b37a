"""HTTP+JSON 1.0 and 0.3."""

import re
from typing import Any
from urllib.parse import quote, urlencode

from yarl import URL

from a2a_grpc import service as s
from a2a_grpc.generations import V0_3, V1_0, Generation
from a2a_grpc.transport.file_form import FileForm
from a2a_grpc.transport.v03 import FILE_BYTES_HEADER, check_cancel
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects import rest03
from a2a_grpc_bridge.dialects.spellings import Spelling
from a2a_grpc_bridge.remote.bindings.base import Binding, Dialect, Edit, Endpoint, Link, Wire, lacking
from a2a_grpc_bridge.remote.bindings.json_wire import HttpRequest, JsonWire, below, split_method
from a2a_grpc_bridge.remote.habits import Noticed
from a2a_grpc_bridge.remote.http.peer import HttpPeer


class RestClient(JsonWire):
    _spelling = Spelling.CURRENT

    def name_of(self, operation: s.AnyOperation) -> str | None:
        return f"{operation.verb} {operation.path}"

    def _write(self, operation: s.AnyOperation, request: Any, call: s.Call, edit: Edit | None) -> HttpRequest:
        fields = codec.encode(request)
        route = "/{tenant}" + operation.path if request.tenant else operation.path
        path = re.sub(r"\{(\w+)\}", lambda variable: quote(fields.pop(variable[1], ""), safe=""), route)
        headers = self._headers(operation, call, V1_0.version)
        return _request(operation.verb, self._url, path, headers, edit(fields) if edit else fields)


class Rest03Client(JsonWire):
    _spelling = Spelling.OLD_PROTO
    _files: FileForm

    def __init__(self, peer: HttpPeer, url: URL, files: FileForm, noticed: Noticed | None = None) -> None:
        super().__init__(peer, url, noticed)
        self._files = files

    def name_of(self, operation: s.AnyOperation) -> str | None:
        route = rest03.ROUTES.get(operation)
        return f"{route.verb} {route.path}" if route else None

    def _write(self, operation: s.AnyOperation, request: Any, call: s.Call, edit: Edit | None) -> HttpRequest:
        if operation not in rest03.ROUTES:
            raise lacking(V0_3.version, operation)
        check_cancel(request)
        written = rest03.request_down(operation, self._files.wrap(request), "raw")
        fields: Json = written.query if written.body is None else written.body
        headers = self._headers(operation, call, V0_3.version)
        headers[FILE_BYTES_HEADER] = self._files.form
        return _request(written.verb, self._url, written.path, headers, edit(fields) if edit else fields)


def _request(verb: str, base: URL, path: str, headers: dict[str, str], fields: Json) -> HttpRequest:
    if "/." in path:  # An id never climbs the path.
        path = "/".join(step if step.strip(".") else step.replace(".", "%2E") for step in path.split("/"))
    url = below(base, path)
    if verb == "POST":
        return verb, url, headers, codec.write(fields)
    if fields:
        pairs = {name: str(value).lower() if type(value) is bool else value for name, value in fields.items()}
        joint = "&" if url.raw_query_string else "?"
        url = URL(f"{url}{joint}{urlencode(pairs, quote_via=quote)}", encoded=True)
    return verb, url, headers, None


_CURRENT = Dialect(name="http+json", binding="HTTP+JSON", generation=V1_0, spelling=Spelling.CURRENT)
_OLDER = Dialect(
    name="http+json-0.3", binding="HTTP+JSON", generation=V0_3, spelling=Spelling.OLD_PROTO, guesses_files=True
)


def _endpoints(url: URL, claimed: Generation | None) -> list[Endpoint]:
    base, _ = split_method(url)
    whole = Endpoint(base, (_CURRENT, _OLDER))
    path = base.raw_path.rstrip("/")
    if not path.endswith(rest03.PREFIX):
        return [whole]
    # 0.3's routes above this address are 1.0's routes below it, so only the card can tell the two apart.
    above = Endpoint(base.with_path(path.removesuffix(rest03.PREFIX), encoded=True, keep_query=True), (_OLDER,))
    return [whole, above] if claimed is _CURRENT.generation else [above, whole]


def _connect(link: Link, endpoint: Endpoint, dialect: Dialect) -> Wire:
    if dialect is _OLDER:
        return Rest03Client(link.peer, endpoint.url, link.files, link.noticed)
    return RestClient(link.peer, endpoint.url, link.noticed)


BINDING = Binding(name="HTTP+JSON", over_http=True, dialects=(_CURRENT, _OLDER), endpoints=_endpoints, connect=_connect)

"""Keeps web pages from driving the server, unless their origin is let in."""

from collections.abc import Collection, Mapping

from a2a_grpc.errors import ContentTypeNotSupportedError, PermissionDeniedError
from a2a_grpc_bridge.hosts import host_name, ip_address, is_loopback
from a2a_grpc_bridge.server.exchange import Exchange, with_status
from a2a_grpc_bridge.server.rpc.framings import FRAMINGS

_SERVED_TYPES = frozenset({"application/json", "application/a2a+json", *FRAMINGS})
_EXPOSED = (
    b"A2A-Extensions, X-A2A-Extensions, ETag, WWW-Authenticate, Retry-After, Payment-Required, "
    b"Grpc-Status, Grpc-Message, Grpc-Status-Details-Bin, A2A-Task-Id, A2A-Context-Id"
)


class BrowserPolicy:
    def __init__(self, hosts: Collection[str] = (), origins: Collection[str] = ()) -> None:
        self._hosts = {"localhost", *map(host_name, hosts)}
        self._origins = {origin.rstrip("/").lower() for origin in origins}

    def check(self, exchange: Exchange) -> None:
        self._check_host(exchange)
        if self._origins:
            exchange.reply_headers.append((b"vary", b"Origin"))  # Or a cache would give pages a reply meant for none.
        if origin := exchange.headers.get("origin"):
            self._let_in(exchange, origin)
        if exchange.method == "POST" and exchange.headers.get("content-type") not in _SERVED_TYPES:
            _check_content_type(exchange.headers)

    def _check_host(self, exchange: Exchange) -> None:
        # A page reaches loopback by pointing a name of its own at it. A bare address cannot be rebound.
        host = host_name(exchange.headers.get("host", "localhost"))
        if host in self._hosts or ip_address(host) or "*" in self._hosts:
            return
        local = exchange.scope.get("server")
        if local and is_loopback(local[0]):
            raise PermissionDeniedError(f"the host {host[:100]!r} is not ours; see public_url and allowed_hosts")

    def _let_in(self, exchange: Exchange, origin: str) -> None:
        if origin.lower() not in self._origins and "*" not in self._origins:
            raise PermissionDeniedError(f"pages from {origin[:100]!r} are not let in; see cors_origins")
        asked = exchange.headers.get("access-control-request-headers", "*")
        exchange.reply_headers += [
            (b"access-control-allow-origin", origin.encode("latin-1")),
            (b"access-control-allow-methods", b"GET, POST, DELETE"),
            (b"access-control-allow-headers", asked.encode("latin-1")),
            (b"access-control-expose-headers", _EXPOSED),
        ]


def _check_content_type(headers: Mapping[str, str]) -> None:
    """A page may post a form or plain text to any origin without asking, but none of the types that we serve."""
    given = headers.get("content-type", "").partition(";")[0].strip().lower()
    empty = headers.get("content-length", "0") == "0" and "transfer-encoding" not in headers
    if given not in _SERVED_TYPES and (given or not empty):
        raise with_status(ContentTypeNotSupportedError("Content-Type must be application/json"), 415)

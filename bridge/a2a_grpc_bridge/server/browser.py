"""Keeps web pages from driving the server, unless their origin is let in."""

from collections.abc import Collection

from a2a_grpc.errors import ContentTypeNotSupportedError, PermissionDeniedError
from a2a_grpc_bridge.hosts import host_name, ip_address, is_loopback
from a2a_grpc_bridge.server.exchange import Exchange, with_status

_JSON_TYPES = ("application/json", "application/a2a+json")


class BrowserPolicy:
    def __init__(self, hosts: Collection[str] = (), origins: Collection[str] = ()) -> None:
        self._hosts = {"localhost", *map(host_name, hosts)}
        self._origins = {origin.rstrip("/").lower() for origin in origins}

    def check(self, exchange: Exchange) -> None:
        headers, scope = exchange.headers, exchange.scope
        # A page reaches loopback by pointing a name of its own at it. A bare address cannot be rebound.
        host = host_name(headers.get("host", "localhost"))
        local = (scope.get("server") or ("",))[0]
        if host not in self._hosts and not ip_address(host) and is_loopback(local) and "*" not in self._hosts:
            raise PermissionDeniedError(f"the host {host[:100]!r} is not ours; see public_url and allowed_hosts")
        if self._origins:
            exchange.reply_headers.append((b"vary", b"Origin"))  # Or a cache would give pages a reply meant for none.
        if origin := headers.get("origin"):
            if origin.lower() not in self._origins and "*" not in self._origins:
                raise PermissionDeniedError(f"pages from {origin[:100]!r} are not let in; see cors_origins")
            exchange.reply_headers += [
                (b"access-control-allow-origin", origin.encode("latin-1")),
                (b"access-control-allow-methods", b"GET, POST, DELETE"),
                (
                    b"access-control-allow-headers",
                    headers.get("access-control-request-headers", "*").encode("latin-1"),
                ),
                (
                    b"access-control-expose-headers",
                    b"A2A-Extensions, X-A2A-Extensions, ETag, WWW-Authenticate",
                ),
            ]
        if scope["method"] == "POST" and headers.get("content-type") not in _JSON_TYPES:
            given = headers.get("content-type", "").partition(";")[0].strip().lower()
            empty = headers.get("content-length", "0") == "0" and "transfer-encoding" not in headers
            if given not in _JSON_TYPES and (given or not empty):
                raise with_status(ContentTypeNotSupportedError("Content-Type must be application/json"), 415)

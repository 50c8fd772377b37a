"""What is served beside the calls, with no credentials: cards, health and metrics."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from email.utils import formatdate
from functools import lru_cache, partial
from typing import NoReturn
from urllib.parse import unquote

import orjson
from prometheus_client import CONTENT_TYPE_LATEST

from a2a_grpc.errors import MethodNotFoundError
from a2a_grpc.service import Call
from a2a_grpc.values import digest
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.errors_down import DEFAULT_RETRY_SECONDS
from a2a_grpc_bridge.remote.cards.fetching import CARD_PATHS, INDEX_PATH
from a2a_grpc_bridge.server.binding import call_of
from a2a_grpc_bridge.server.exchange import NO_STORE, Exchange
from a2a_grpc_bridge.server.publishing import Publisher
from a2a_grpc_bridge.server.readiness import Readiness
from a2a_grpc_bridge.server.rest.v1_0 import ROUTES

_CARD_MAX_AGE = 300
_READS = ("GET", "HEAD")
Page = Callable[[Exchange, str], Awaitable[None]]
"""Answers a GET, given the agent's name in the path."""


def _no_agent() -> MethodNotFoundError:
    return MethodNotFoundError(f"there is no agent at this address; see {INDEX_PATH}")


async def _refuse(exchange: Exchange, allowed: Collection[str]) -> NoReturn:
    raise exchange.wrong_verb(allowed)


class Pages:
    def __init__(
        self,
        publisher: Publisher,
        readiness: Readiness,
        *,
        names: Collection[str],
        index: Callable[[Call, bytes], Awaitable[Json]],
        scrape: Callable[[], bytes] | None,
    ) -> None:
        """`index` lists the agents, given who asks and the query."""
        self._publisher = publisher
        self._readiness = readiness
        self._names = names
        self._index = index
        self._first_served = lru_cache(maxsize=256)(lambda etag: formatdate(usegmt=True))
        pages: dict[str, Page] = dict.fromkeys(CARD_PATHS, self._card)
        pages |= {INDEX_PATH: self._agents, "/healthz": self._alive, "/readyz": self._ready}
        if scrape:
            pages["/metrics"] = partial(self._metrics, scrape)
        self._pages: Mapping[str, Page] = pages

    def find(self, exchange: Exchange) -> Awaitable[None] | None:
        """The answer to a request, if its path is a page's."""
        path = exchange.path
        first, _, rest = path[1:].partition("/")
        if exchange.method == "POST" and not rest:
            return None  # JSON-RPC takes any tenant's name.
        if path in self._pages:
            page = self._pages[path]
            name = ""
        elif f"/{rest}" in self._pages and first != "tasks":
            page = self._pages[f"/{rest}"]
            name = unquote(first)
        elif not rest and unquote(first) in self._names and f"/{first}" not in ROUTES.fixed:
            # Some clients take a URL that has a path for the card's own.
            page = self._card
            name = unquote(first)
        else:
            return None
        if exchange.method in _READS:
            return page(exchange, name)
        return _refuse(exchange, _READS if rest else (*_READS, "POST"))

    async def _card(self, exchange: Exchange, name: str) -> None:
        if name not in self._names:
            raise _no_agent()
        document = await self._publisher.document(name, exchange.origin, exchange.generation)
        body = orjson.dumps(document, option=orjson.OPT_SORT_KEYS)
        etag = f'"{digest(body)}"'
        headers = [
            (b"etag", etag.encode()),
            (b"last-modified", self._first_served(etag).encode()),
            (b"cache-control", b"max-age=%d" % _CARD_MAX_AGE),
            (b"vary", b"A2A-Version"),
        ]
        if etag in exchange.headers.get("if-none-match", ""):
            await exchange.respond(304, b"", b"", headers)
        else:
            await exchange.respond(200, body, b"application/json", headers)

    async def _agents(self, exchange: Exchange, _: str) -> None:
        call = call_of(exchange, "http")
        call.origin = exchange.origin
        body = orjson.dumps(await self._index(call, exchange.scope["query_string"]))
        await exchange.respond(200, body, b"application/json", [NO_STORE])

    async def _alive(self, exchange: Exchange, _: str) -> None:
        await exchange.respond(200, b"alive\n", b"text/plain", [NO_STORE])

    async def _ready(self, exchange: Exchange, name: str) -> None:
        if name and name not in self._names:
            raise _no_agent()
        if self._readiness.is_ready(name):
            await exchange.respond(200, b"ready\n", b"text/plain", [NO_STORE])
        else:
            retry = (b"retry-after", b"%d" % DEFAULT_RETRY_SECONDS)
            await exchange.respond(503, b"not ready\n", b"text/plain", [NO_STORE, retry])

    async def _metrics(self, scrape: Callable[[], bytes], exchange: Exchange, name: str) -> None:
        if name:  # One path only, so that a proxy can keep it private.
            raise MethodNotFoundError("metrics are at /metrics")
        await exchange.respond(200, scrape(), CONTENT_TYPE_LATEST.encode(), [NO_STORE])

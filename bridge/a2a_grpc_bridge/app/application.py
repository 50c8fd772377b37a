"""One agent, or one bridge, with its wrappers in order and its HTTP pages."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, Self

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from yarl import URL

from a2a_grpc.errors import MethodNotFoundError, SetupError
from a2a_grpc.guard import Guarded
from a2a_grpc.service import OPERATIONS
from a2a_grpc_bridge.app.backend import open_agent
from a2a_grpc_bridge.app.bridging import check_roles, open_bridge
from a2a_grpc_bridge.app.loading import as_agent, import_object
from a2a_grpc_bridge.app.publishing import INDEX_PATH, Publisher
from a2a_grpc_bridge.observe.metrics import Metrics, Observed, Tracer
from a2a_grpc_bridge.remote.card_reading import CARD_PATHS
from a2a_grpc_bridge.security.schemes import ApiKeys, Authenticator, Scheme
from a2a_grpc_bridge.security.tls import client_tls
from a2a_grpc_bridge.server.asgi import HttpApp, Page
from a2a_grpc_bridge.server.browser import BrowserPolicy
from a2a_grpc_bridge.server.exchange import Exchange, Receive, Scope, Send
from a2a_grpc_bridge.settings import Settings


def _authenticator(settings: Settings) -> Authenticator | None:
    schemes: list[Scheme] = [ApiKeys(settings.api_keys)] if settings.api_keys else []
    if settings.jwt_issuer or settings.jwt_audience or settings.jwks_url:
        from a2a_grpc_bridge.security.bearer import BearerTokens

        if not (settings.jwt_issuer and settings.jwt_audience):
            raise SetupError("bearer tokens need both jwt_issuer and jwt_audience")
        issuer = settings.jwt_issuer, settings.jwt_audience, settings.jwt_algorithms, settings.jwks_url
        schemes.append(BearerTokens(*issuer, settings.jwt_max_lifetime, client_tls(settings.jwks_ca, None, None)[0]))
    hook = import_object(settings.authenticate) if isinstance(settings.authenticate, str) else settings.authenticate
    if not (hook is None or callable(hook)):
        raise SetupError(f"authenticate: {settings.authenticate} is not a function")
    if schemes or hook or settings.tls_client_ca:
        grants = {name: frozenset(scopes.split()) for name, scopes in settings.grant_scopes.items()}
        return Authenticator(schemes, hook, settings.tls_client_ca is not None, grants)
    if settings.require_scopes:
        raise SetupError("require_scopes needs a way to authenticate callers, such as api_keys or jwt_issuer")
    return None


def _tracer(settings: Settings) -> Tracer | None:
    if not settings.otel:
        return None
    try:
        from a2a_grpc_bridge.observe.tracing import export_spans, traced

        export_spans()
    except ModuleNotFoundError:
        raise SetupError("otel needs OpenTelemetry: install a2a-grpc with its `otel` extra") from None
    return traced


class Application:
    """An ASGI app. It opens at the first request if need be; `async with` or a lifespan also closes it."""

    def __init__(self, agent: Any, settings: Settings) -> None:
        """`agent` is anything that can be served, or None to bridge to what the settings name."""
        check_roles(settings, bridging=agent is None)
        self._agent = None if agent is None else as_agent(agent, settings.card)
        self._settings = settings
        self._authenticator = _authenticator(settings)
        self._metrics = Metrics()
        self._stack = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._http: HttpApp | None = None
        self._running = False

    async def __aenter__(self) -> Self:
        async with self._opening, AsyncExitStack() as stack:
            if not self._running:
                await self._open(stack)
                self._stack, self._running = stack.pop_all(), True
        return self

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        """The `lifespan` for a Starlette or FastAPI app that mounts this one; they do not pass theirs on."""
        async with self:
            yield

    async def _open(self, stack: AsyncExitStack) -> None:
        settings, metrics, authenticator = self._settings, self._metrics, self._authenticator
        if self._agent:
            self._backend = await open_agent(self._agent, settings, metrics, stack)
        else:
            self._backend = await open_bridge(settings, authenticator is not None, metrics, stack)
        required = settings.require_scopes
        scopes = {name: frozenset(f"{required.get('*', '')} {required.get(name, '')}".split()) for name in OPERATIONS}
        self._publisher = Publisher(self._backend, settings, authenticator)
        guarded = Guarded(self._publisher, settings.limits, authenticator, scopes)
        self._service = Observed(guarded, metrics, _tracer(settings))
        self._identify = partial(self._service.early, guarded.identify) if authenticator else None
        pages: dict[str, Page] = dict.fromkeys(CARD_PATHS, self._publisher.page)
        pages |= {INDEX_PATH: self._publisher.index, "/healthz": self._alive, "/readyz": self._readiness}
        if settings.metrics:
            pages["/metrics"] = self._scrape
        public = [URL(settings.public_url).raw_host or ""] if settings.public_url else []
        self._http = HttpApp(
            self._service,
            settings.limits,
            pages=pages,
            policy=BrowserPolicy([*settings.allowed_hosts, *public], settings.cors_origins),
            identify=self._identify,
            on_unread=self._service.unread,
            challenge=authenticator.challenge if authenticator else "Bearer",
        )

    async def __aexit__(self, *_: object) -> None:
        self._running = False
        await self._stack.aclose()

    def _ready(self, name: str = "") -> bool:
        """A bridge for many agents is ready while any of them is."""
        upstreams = self._backend.upstreams
        asked = [upstream.ready for key, upstream in upstreams.items() if name in ("", key)]
        return self._running and (any(asked) or not upstreams)

    async def _alive(self, exchange: Exchange, _: str) -> None:
        await exchange.respond(200, b"alive\n", b"text/plain")

    async def _readiness(self, exchange: Exchange, name: str) -> None:
        if name and name not in self._backend.upstreams:
            raise MethodNotFoundError(f"there is no agent at this address; see {INDEX_PATH}")
        ready = self._ready(name)
        await exchange.respond(200 if ready else 503, b"ready\n" if ready else b"not ready\n", b"text/plain")

    async def _scrape(self, exchange: Exchange, name: str) -> None:
        if name:  # One path only, so that a proxy can keep it private.
            raise MethodNotFoundError("metrics are at /metrics")
        for name, upstream in self._backend.upstreams.items():
            self._metrics.ready.labels(name).set(upstream.ready)
        await exchange.respond(200, generate_latest(self._metrics.registry), CONTENT_TYPE_LATEST.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            if self._http is None:
                await self.__aenter__()
            assert self._http
            await self._http(scope, receive, send)
        elif scope["type"] == "lifespan":
            await receive()
            try:
                await self.__aenter__()
            except SetupError as error:
                await send({"type": "lifespan.startup.failed", "message": str(error)})
                return
            await send({"type": "lifespan.startup.complete"})
            await receive()
            await self.__aexit__()
            await send({"type": "lifespan.shutdown.complete"})
        else:
            await send({"type": "websocket.close"})

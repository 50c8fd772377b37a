"""Puts one agent, or one bridge, together: its wrappers in order, and its HTTP side."""

import asyncio
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from yarl import URL

from a2a_grpc.errors import SetupError
from a2a_grpc.guard import Guarded
from a2a_grpc.service import Call
from a2a_grpc.transport import handler
from a2a_grpc.transport.health import Health
from a2a_grpc.transport.methods import Methods
from a2a_grpc_bridge.app.backend import Backend, open_agent
from a2a_grpc_bridge.app.bridging import check_roles, open_bridge
from a2a_grpc_bridge.app.loading import as_agent, import_object
from a2a_grpc_bridge.app.typed import follow_roster
from a2a_grpc_bridge.observe.calls import Observed, Tracer
from a2a_grpc_bridge.observe.metrics import Metrics
from a2a_grpc_bridge.proxy.registry import Registry
from a2a_grpc_bridge.proxy.routing import Named
from a2a_grpc_bridge.roster import Roster
from a2a_grpc_bridge.security.access import Access
from a2a_grpc_bridge.security.api_keys import ApiKeys
from a2a_grpc_bridge.security.schemes import Authenticator, Scheme
from a2a_grpc_bridge.security.tls import client_tls
from a2a_grpc_bridge.server.asgi import HttpApp
from a2a_grpc_bridge.server.binding import Site
from a2a_grpc_bridge.server.browser import BrowserPolicy
from a2a_grpc_bridge.server.health import Readiness
from a2a_grpc_bridge.server.pages import Pages
from a2a_grpc_bridge.server.publishing import Listing, Publisher
from a2a_grpc_bridge.settings import Settings


@dataclass(frozen=True)
class Parts:
    """What the listeners serve."""

    methods: Methods
    publisher: Publisher
    http: HttpApp


class Assembly:
    """Checks the settings at once, and opens what they describe when asked."""

    def __init__(self, agent: Any, settings: Settings) -> None:
        """`agent` is anything that can be served, or None to bridge to what the settings name."""
        check_roles(settings, bridging=agent is None)
        self._agent = None if agent is None else as_agent(agent, settings.card)
        self._settings = settings
        self._authenticator = _authenticator(settings)
        self._metrics = Metrics()

    @property
    def authenticates(self) -> bool:
        return self._authenticator is not None

    async def open(self, stack: AsyncExitStack) -> Parts:
        """Closing the stack ends readiness, gives running turns their grace, and closes the rest."""
        settings = self._settings
        authenticator = self._authenticator
        if self._agent:
            backend = await open_agent(self._agent, settings, self._metrics, stack)
        else:
            backend = await open_bridge(settings, self.authenticates, self._metrics, stack)
        roster = backend.roster
        readiness = Readiness(roster, lambda: backend.store_health.ok)
        backend.store_health.watch(lambda ok: readiness.note_change())
        publisher = Publisher(backend.service, partial(_listing, backend), settings, authenticator)
        access = Access(roster, authenticator)
        guarded = Guarded(publisher, settings.limits, authenticator, access)
        observed = Observed(guarded, self._metrics, _tracer(settings))
        service = Named(observed, roster)
        greet = partial(_greet, roster, access, observed)
        pages = Pages(
            publisher,
            readiness,
            names=roster,
            index=Registry(access.listed_for, publisher.card, settings.public_url, observed.unread).index,
            scrape=partial(_scrape, self._metrics, backend) if settings.metrics else None,
        )
        methods = Methods(
            handler.Site(
                service=service,
                limits=settings.limits,
                greet=greet,
                card=publisher.card,
                file_bytes=settings.file_bytes,
                on_unread=observed.unread,
            )
        )
        await follow_roster(methods.typed, roster, access)
        _report_health(readiness, methods.health, stack)
        site = Site(
            limits=settings.limits,
            names=roster,
            card=publisher.card,
            look_up=backend.service.get_task,
            file_bytes=settings.file_bytes,
            methods=methods,
        )
        http = HttpApp(
            service,
            site,
            pages=pages,
            policy=_browser_policy(settings),
            greet=greet,
            on_unread=observed.unread,
            challenge=authenticator.challenge if authenticator else "Bearer",
        )
        return Parts(methods, publisher, http)


def _listing(backend: Backend, tenant: str) -> Listing:
    member = backend.roster.pick(tenant)
    return Listing(member.name, member.card, member.upstream, backend.push)


def _greet(roster: Roster, access: Access, observed: Observed, call: Call, named: str) -> Awaitable[None] | None:
    if named in roster.reachable:
        call.agent = named
    return observed.early(access.identify_early, call) if access.authenticator else None


def _report_health(readiness: Readiness, health: Health, stack: AsyncExitStack) -> None:
    readiness.tell(health.set_serving)
    stack.callback(asyncio.create_task(readiness.keep_telling(health.set_serving)).cancel)
    stack.callback(readiness.tell, health.set_serving)
    stack.callback(readiness.stop)


def _scrape(metrics: Metrics, backend: Backend) -> bytes:
    ready = {name: upstream.ready for name, upstream in backend.roster.upstreams.items()}
    return metrics.scrape(ready, backend.store_health.ok)


def _browser_policy(settings: Settings) -> BrowserPolicy:
    hosts = list(settings.allowed_hosts)
    if settings.public_url:
        hosts.append(URL(settings.public_url).raw_host or "")
    if settings.public_grpc:
        hosts.append(settings.public_grpc.rpartition("/")[2])
    return BrowserPolicy(hosts, settings.cors_origins)


def _authenticator(settings: Settings) -> Authenticator | None:
    schemes: list[Scheme] = [ApiKeys(settings.api_keys)] if settings.api_keys else []
    if settings.jwt_issuer or settings.jwt_audience or settings.jwks_url:
        from a2a_grpc_bridge.security.bearer import BearerTokens

        if not (settings.jwt_issuer and settings.jwt_audience):
            raise SetupError("bearer tokens need both jwt_issuer and jwt_audience")
        tls, _ = client_tls(settings.jwks_ca, None, None)
        tokens = BearerTokens(
            settings.jwt_issuer,
            settings.jwt_audience,
            settings.jwt_algorithms,
            settings.jwks_url,
            settings.jwt_max_lifetime,
            tls,
        )
        schemes.append(tokens)
    hook = import_object(settings.authenticate) if isinstance(settings.authenticate, str) else settings.authenticate
    if not (hook is None or callable(hook)):
        raise SetupError(f"authenticate: {settings.authenticate} is not a function")
    if schemes or hook or settings.tls_client_ca:
        grants = {name: frozenset(scopes.split()) for name, scopes in settings.grant_scopes.items()}
        return Authenticator(schemes, hook, settings.tls_client_ca is not None, grants)
    if any(options.require_scopes for options in (settings, *settings.agents.values())):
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

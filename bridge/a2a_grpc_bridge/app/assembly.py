"""Puts one agent, or one bridge, together: its wrappers in order, and its HTTP side."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from typing import Any

from a2a_grpc.errors import SetupError
from a2a_grpc.guard import Guarded
from a2a_grpc.service import Call
from a2a_grpc.transport import handler
from a2a_grpc.transport.methods import Methods
from a2a_grpc_bridge.app.backend import Backend, announce_store, open_agent
from a2a_grpc_bridge.app.bridging import open_bridge
from a2a_grpc_bridge.app.loading import as_agent
from a2a_grpc_bridge.app.operators import serve_operators
from a2a_grpc_bridge.app.plan import NO_OTEL, Plan, check_roles, make_plan
from a2a_grpc_bridge.app.rules import rules_of
from a2a_grpc_bridge.app.typed import follow_roster
from a2a_grpc_bridge.observe.audit import Audit
from a2a_grpc_bridge.observe.calls import Observed, Tracer
from a2a_grpc_bridge.observe.metrics import Metrics
from a2a_grpc_bridge.proxy.input_checks import InputChecks
from a2a_grpc_bridge.proxy.registry import Registry
from a2a_grpc_bridge.proxy.routing import Named
from a2a_grpc_bridge.roster import LONE, Roster
from a2a_grpc_bridge.security.access import Access
from a2a_grpc_bridge.server.asgi import HttpApp
from a2a_grpc_bridge.server.binding import Site
from a2a_grpc_bridge.server.pages import Pages
from a2a_grpc_bridge.server.publishing import Publisher
from a2a_grpc_bridge.server.readiness import Readiness
from a2a_grpc_bridge.settings import Settings

logger = logging.getLogger("a2a_grpc")


class Parts:
    """What the listeners serve. Each part lasts as long as the server, and a reload hands it what has changed."""

    def __init__(self, backend: Backend, tracer: Tracer | None) -> None:
        plan = backend.plan
        settings = plan.settings
        roster = backend.roster
        self.backend = backend
        self.access = Access(roster, plan.authenticator)
        self.publisher = Publisher(backend.service, roster, backend.push)
        self.input_checks = InputChecks(self.publisher)
        self.guarded = Guarded(self.input_checks, plan.limits, plan.authenticator, self.access)
        self.observed = Observed(self.guarded, backend.metrics, tracer, backend.audit)
        service = Named(self.observed, roster)
        self.readiness = Readiness(roster, lambda: backend.store_health.ok)
        backend.store_health.watch(lambda ok: self.readiness.note_change())
        self.methods = Methods(
            handler.Site(
                service=service,
                limits=plan.limits,
                greet=self._greet,
                card=self.publisher.card,
                file_bytes=settings.file_bytes,
                on_unread=self.observed.unread,
                as_one=self.observed.as_one,
            )
        )
        registry = Registry(self.access.listed_for, self.publisher.card, settings.public_url, self.observed.unread)
        pages = Pages(
            self.publisher,
            self.readiness,
            names=roster,
            index=registry.index,
            scrape=self._scrape if settings.metrics else None,
        )
        site = Site(
            limits=plan.limits,
            names=roster,
            card=self.publisher.card,
            look_up=backend.service.get_task,
            as_one=self.observed.as_one,
            file_bytes=settings.file_bytes,
            methods=self.methods,
        )
        self.http = HttpApp(
            service,
            site,
            pages=pages,
            policy=plan.browser_policy,
            greet=self._greet,
            on_unread=self.observed.unread,
        )
        self.take_up(plan)

    @property
    def plan(self) -> Plan:
        return self.backend.plan

    def take_up(self, plan: Plan) -> None:
        """Nothing here waits or fails, so no call sees half of a change."""
        authenticator = plan.authenticator
        self.access.authenticator = authenticator
        self.guarded.authenticate = authenticator
        self.guarded.common = rules_of(plan.settings, LONE, plan.limits)
        self.publisher.configure(plan.settings, authenticator, plan.sign)
        self.http.policy = plan.browser_policy
        self.http.challenge = authenticator.challenge if authenticator else "Bearer"
        self.backend.take_up(plan, self.guarded)
        self.guarded.review()

    def _greet(self, call: Call, named: str) -> Awaitable[None] | None:
        """Before a request is read. `named` is the agent that its path or headers name, if any."""
        if named in self.backend.roster.reachable:
            call.agent = named
        return self.observed.early(self.access.identify_early, call) if self.access.authenticator else None

    def _scrape(self) -> bytes:
        backend = self.backend
        ready = {name: member.upstream.ready for name, member in backend.roster.items() if member.upstream}
        return backend.metrics.scrape(ready, backend.store_health.ok)


class Assembly:
    """Checks the settings at once, and opens what they describe when asked."""

    def __init__(self, agent: Any, settings: Settings) -> None:
        """`agent` is anything that can be served, or None to bridge to what the settings name."""
        check_roles(settings, bridging=agent is None)
        self.plan = make_plan(None if agent is None else as_agent(agent, settings.card), settings)
        self._audit = Audit()

    def open_audit(self, stack: AsyncExitStack) -> None:
        """On a stack that closes after the listeners, since the calls that those cut still have their lines."""
        self._audit.open(self.plan.settings.audit_log)
        stack.push_async_callback(self._audit.close)

    async def open(self, stack: AsyncExitStack) -> Parts:
        """Closing the stack ends readiness, gives running turns their grace, and closes the rest."""
        plan = self.plan
        tracer = _tracer(plan.settings)
        roster = Roster()
        backend = Backend(plan=plan, roster=roster, metrics=Metrics(roster.reachable, self._audit), audit=self._audit)
        if plan.agent:
            await open_agent(plan.agent, backend, stack)
        else:
            await open_bridge(backend, stack)
        parts = Parts(backend, tracer)
        await follow_roster(parts.methods.typed, parts.input_checks, roster, parts.access)
        await serve_operators(parts.methods, backend, parts.guarded, parts.observed, stack)
        _report_health(parts, stack)
        return parts

    def announce(self) -> None:
        """Once the start has succeeded, so that a mistake is the only line that its maker has to read."""
        announce_store(self.plan)
        for doubt in self.plan.doubts:
            logger.warning("%s", doubt)


def _report_health(parts: Parts, stack: AsyncExitStack) -> None:
    readiness = parts.readiness
    health = parts.methods.health
    readiness.tell(health)
    stack.callback(asyncio.create_task(readiness.keep_telling(health)).cancel)
    stack.callback(readiness.tell, health)
    stack.callback(readiness.stop)


def _tracer(settings: Settings) -> Tracer | None:
    if not settings.otel:
        return None
    try:
        from a2a_grpc_bridge.observe.tracing import export_spans, traced

        export_spans()
    except ModuleNotFoundError:
        raise SetupError(NO_OTEL) from None
    return traced

"""Builds what stands behind the servers: an engine, a bridge, or a bridge with a memory."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.engine.agent import Agent
from a2a_grpc.engine.engine import Engine
from a2a_grpc.errors import SetupError
from a2a_grpc.store import open_store
from a2a_grpc_bridge.app.routing import ByCredentials, Draining, Routed, pick
from a2a_grpc_bridge.client.aliases import Aliased
from a2a_grpc_bridge.client.card import load_card
from a2a_grpc_bridge.client.discovery import Target
from a2a_grpc_bridge.client.relay import Relay
from a2a_grpc_bridge.client.upstream import Credentials, Upstream
from a2a_grpc_bridge.logs import AGENT
from a2a_grpc_bridge.metrics import Metrics
from a2a_grpc_bridge.security.client_credentials import ClientCredentials
from a2a_grpc_bridge.security.tls import client_tls
from a2a_grpc_bridge.settings import AgentSettings, Settings
from a2a_grpc_bridge.webhooks import AddressPolicy, Webhooks


@dataclass
class Backend:
    service: s.A2AService
    cards: Mapping[str, Callable[[], Awaitable[t.AgentCard]]]
    """By name. A lone agent has none."""
    push: bool | None
    """Whether webhooks are offered; None leaves that to the upstream."""
    upstreams: Mapping[str, Upstream] = field(default_factory=dict)


async def _engine(agent: Agent, url: str, settings: Settings, metrics: Metrics, stack: AsyncExitStack) -> Engine:
    notifier = None
    if settings.webhooks:
        secret = settings.webhook_secret and settings.webhook_secret.get_secret_value()
        notifier = Webhooks(AddressPolicy(settings.webhook_allow), secret or None, settings.webhook_timeout)
        notifier.on_attempt = lambda delivered: metrics.webhooks("delivered" if delivered else "failed").inc()
        stack.push_async_callback(notifier.close)
    store = await open_store(url)
    stack.push_async_callback(store.close)
    engine = Engine(
        agent,
        store,
        settings.limits,
        notifier=notifier,
        retention=settings.retention,
        on_outcome=metrics.outcome,
    )
    stack.push_async_callback(engine.close, settings.grace)
    return engine


async def open_agent(agent: Agent, settings: Settings, metrics: Metrics, stack: AsyncExitStack) -> Backend:
    async def card() -> t.AgentCard:
        return agent.card

    name = re.sub(r"\W+", "-", agent.card.name.lower())[:50].strip("-") or "agent"
    engine = await _engine(agent, settings.store or f"sqlite:.a2a-grpc/{name}.sqlite", settings, metrics, stack)
    return Backend(engine, {"": card}, settings.webhooks)


def reach(settings: AgentSettings) -> tuple[Target, Credentials | None]:
    """How to call the upstream that the settings describe."""
    if not settings.upstream:
        raise SetupError("an agent needs an upstream: its URL, or grpc://HOST:PORT")
    tls, grpc_tls = client_tls(settings.upstream_ca, settings.upstream_cert, settings.upstream_key)
    verify = None
    if settings.trusted_keys:
        from a2a_grpc_bridge.security.signing import TrustedKeys

        if settings.card:
            raise SetupError("trusted_keys checks the agent's own card, so it cannot be used with card")
        verify = TrustedKeys(settings.trusted_keys).verify
    target = Target(
        url=settings.upstream,
        dialect=settings.dialect,
        card=load_card(settings.card) if settings.card else None,
        follow=settings.follow,
        file_bytes=settings.upstream_file_bytes,
        tls=tls,
        grpc_tls=grpc_tls,
        verify=verify,
    )
    fixed = {name: value.get_secret_value() for name, value in settings.upstream_headers.items()}
    tokens = None
    if settings.upstream_token_url:
        if not (settings.upstream_client_id and settings.upstream_client_secret):
            raise SetupError("upstream_token_url needs upstream_client_id and upstream_client_secret")
        client = settings.upstream_client_id, settings.upstream_client_secret.get_secret_value()
        tokens = ClientCredentials(settings.upstream_token_url, *client, scope=settings.upstream_scope, tls=tls)

    async def credentials() -> dict[str, str]:
        return fixed | (await tokens() if tokens else {})

    return target, credentials if fixed or tokens else None


def check_roles(settings: Settings, bridging: bool) -> None:
    """Refuses an option that would be ignored, since it may be one that guards something."""
    given = sorted(name for name in settings.model_fields_set if name in AgentSettings.model_fields)
    if not bridging:
        for name in [*given, *(["agents"] if settings.agents else [])]:
            if name != "card":
                raise SetupError(f"{name} is an option of `bridge`, not of `serve`")
    elif settings.agents and settings.upstream:
        raise SetupError("give one upstream, or agents in the configuration file, but not both")
    elif settings.agents and given:
        raise SetupError(f"{given[0]}: with many agents, each has its own; put it under [agents.NAME]")
    elif not (settings.agents or settings.upstream):
        raise SetupError("give the agent's URL or grpc://HOST:PORT, or --config with [agents.NAME] tables")


async def open_bridge(settings: Settings, authenticates: bool, metrics: Metrics, stack: AsyncExitStack) -> Backend:
    if authenticates and not settings.store:
        raise SetupError(
            "a bridge that authenticates callers needs --store (memory will do): without one it cannot know "
            "whose a task is, and any caller could read any other's"
        )
    upstreams: dict[str, Upstream] = {}
    agents = settings.agents or {"": settings}
    for name, own in agents.items():
        try:
            target, credentials = reach(own)
        except SetupError as error:
            raise SetupError(f"agents.{name}: {error}" if name else str(error)) from None
        upstreams[name] = Upstream(
            target,
            settings.limits,
            credentials=credentials,
            forward=own.forward_headers,
            pass_credentials=not authenticates,
            on_card_fetch=metrics.card_fetch.observe,
            # With a store, the engine counts outcomes.
            on_outcome=(lambda state, seconds: None) if settings.store else metrics.outcome,
        )
        stack.push_async_callback(upstreams[name].close)  # Last, after whatever is pushed below has given its grace.
    cards = {name: upstream.card for name, upstream in upstreams.items()}
    services: Mapping[str, s.A2AService] = (
        upstreams if settings.store else {n: Aliased(u) for n, u in upstreams.items()}
    )
    service = services.get("") or Routed(services)
    if settings.store:
        relay = Relay.to(service, settings.max_task_size, partial(pick, upstreams))
        engine = await _engine(relay, settings.store, settings, metrics, stack)
        service = ByCredentials(engine, upstreams)
    else:
        service = Draining(service)
        stack.push_async_callback(service.close, upstreams.values(), settings.grace)
    for name, upstream in upstreams.items():
        context = copy_context()
        context.run(AGENT.set, name)
        context.run(upstream.watch, agents[name].card_refresh)
    return Backend(service, cards, settings.webhooks if settings.store else None, upstreams)

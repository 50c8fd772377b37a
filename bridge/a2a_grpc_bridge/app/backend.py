"""What stands behind the servers, and how an engine is put together for it."""

import re
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.engine.agent import Agent
from a2a_grpc.engine.engine import Engine
from a2a_grpc.store import open_store
from a2a_grpc.store.health import Health
from a2a_grpc_bridge.app.rules import rules_of
from a2a_grpc_bridge.observe.metrics import Metrics
from a2a_grpc_bridge.roster import LONE, Member, Roster
from a2a_grpc_bridge.settings import Settings
from a2a_grpc_bridge.webhooks import AddressPolicy, Webhooks


@dataclass
class Backend:
    service: s.A2AService
    roster: Roster
    push: bool | None
    """Whether webhooks are offered; None leaves that to the upstream."""
    engine: Engine | None = None
    """One for all the agents. A bridge without a store has none."""
    store_health: Health = field(default_factory=Health)
    """Without a store, it is always ok."""


async def open_engine(
    agent: Agent, url: str, settings: Settings, metrics: Metrics, stack: AsyncExitStack, health: Health
) -> Engine:
    notifier = None
    if settings.webhooks:
        secrets = settings.webhook_secret.get_secret_value() if settings.webhook_secret else None
        policy = AddressPolicy(settings.webhook_allow)
        notifier = Webhooks(policy, secrets, settings.webhook_timeout, settings.webhook_retry_for)
        notifier.on_attempt = lambda delivered: metrics.webhooks("delivered" if delivered else "failed").inc()
        stack.push_async_callback(notifier.close)
    store = await open_store(url, health)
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
    url = settings.store or f"sqlite:.a2a-grpc/{name}.sqlite"
    health = Health()
    engine = await open_engine(agent, url, settings, metrics, stack, health)
    roster = Roster()
    rules = rules_of(settings, LONE, settings.limits)
    roster.replace([Member(name=LONE, card=card, upstream=None, options=settings, rules=rules)])
    return Backend(engine, roster, settings.webhooks, engine, health)

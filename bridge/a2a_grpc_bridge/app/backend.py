"""What stands behind the servers, and how an engine is put together for it."""

import logging
import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.engine.agent import Agent
from a2a_grpc.engine.engine import Engine
from a2a_grpc.engine.executors.resources import resources_of
from a2a_grpc.guard import Guarded
from a2a_grpc.store import open_store
from a2a_grpc.store.health import Health
from a2a_grpc.task.outcome import Outcome
from a2a_grpc_bridge.app.plan import Plan
from a2a_grpc_bridge.app.rules import engine_rules, rules_of
from a2a_grpc_bridge.observe.audit import Audit
from a2a_grpc_bridge.observe.metrics import Metrics
from a2a_grpc_bridge.roster import LONE, Member, Roster
from a2a_grpc_bridge.webhooks import AddressPolicy, Webhooks

logger = logging.getLogger("a2a_grpc")
_DEFAULT_FOLDER = Path(".a2a-grpc")
_LONGEST_STORE_NAME = 50


@dataclass(kw_only=True)
class Backend:
    """It is empty until it has taken up its first plan."""

    plan: Plan
    """The one in use."""
    roster: Roster
    metrics: Metrics
    audit: Audit
    store_health: Health = field(default_factory=Health)
    """Without a store, it is always ok."""
    service: s.A2AService = field(init=False)
    engine: Engine | None = None
    """One for all the agents. A bridge without a store has none."""
    notifier: Webhooks | None = None
    staff: Callable[[Guarded], None] = field(init=False)
    """Brings the roster into line with the plan."""

    @property
    def push(self) -> bool | None:
        """Whether webhooks are offered. None leaves that to the upstream."""
        return self.plan.settings.webhooks if self.engine else None

    def turn_ended(self, outcome: Outcome) -> None:
        self.metrics.turn_ended(outcome)
        if self.audit.is_on:
            self.audit.turn(outcome)

    def take_up(self, plan: Plan, guarded: Guarded) -> None:
        self.plan = plan
        if self.notifier:
            self.notifier.keys = plan.webhook_keys
        self.staff(guarded)

    async def open_engine(self, agent: Agent, url: str, stack: AsyncExitStack) -> Engine:
        """The first plan must be taken up before the next `await`, since the engine starts on stored tasks at once."""
        settings = self.plan.settings
        resources = await stack.enter_async_context(resources_of(agent))
        if settings.webhooks:
            self.notifier = self._notifier()
            stack.push_async_callback(self.notifier.close)
        store = await open_store(url, self.store_health)
        stack.push_async_callback(store.close)
        engine = Engine(
            agent,
            store,
            self.plan.limits,
            notifier=self.notifier,
            resources=resources,
            on_ending=self.turn_ended,
        )
        stack.push_async_callback(lambda: engine.close(self.plan.settings.grace))
        self.engine = engine
        return engine

    def _notifier(self) -> Webhooks:
        settings = self.plan.settings
        policy = AddressPolicy(settings.webhook_allow)
        notifier = Webhooks(policy, None, settings.webhook_timeout, settings.webhook_retry_for)
        notifier.on_attempt = self.metrics.webhook_attempted
        return notifier


async def open_agent(agent: Agent, backend: Backend, stack: AsyncExitStack) -> None:
    async def card() -> t.AgentCard:
        return agent.card

    def staff(guarded: Guarded) -> None:
        settings = backend.plan.settings
        limits = backend.plan.limits
        engine.set_rules(engine_rules(settings, LONE, limits), {})
        rules = rules_of(settings, LONE, limits)
        backend.roster.replace([Member(name=LONE, card=card, upstream=None, options=settings, rules=rules)])

    url = backend.plan.settings.store or f"sqlite:{_default_store(agent)}"
    engine = await backend.open_engine(agent, url, stack)
    backend.service = engine
    backend.staff = staff


def _default_store(agent: Agent) -> Path:
    name = re.sub(r"\W+", "-", agent.card.name.lower())[:_LONGEST_STORE_NAME].strip("-") or "agent"
    return _DEFAULT_FOLDER / f"{name}.sqlite"


def _without_secrets(url: str) -> str:
    if url.startswith("sqlite:") or "://" not in url:
        return url
    parts = urlsplit(url)
    if "@" in parts.path + parts.query + parts.fragment:  # A password with a bare `/`, `?` or `#` in it.
        return parts.scheme
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def announce_store(plan: Plan) -> None:
    """The default store follows the agent's name, so a renamed agent would seem to have lost its tasks."""
    if plan.settings.store:
        logger.info("tasks are kept in %s", _without_secrets(plan.settings.store))
    elif plan.agent:
        own = _default_store(plan.agent)
        logger.info("tasks are kept in sqlite:%s", own)
        others = sorted(path for path in own.parent.glob("*.sqlite") if not path.samefile(own))
        if others:
            logger.warning(
                "beside it: %s. If this agent had another name, --store sqlite:%s gives it those tasks back",
                ", ".join(map(str, others)),
                others[0] if len(others) == 1 else "PATH",
            )

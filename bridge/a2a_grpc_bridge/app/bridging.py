"""Puts a bridge together, with or without a store."""

from contextlib import AsyncExitStack
from contextvars import copy_context
from functools import partial

from a2a_grpc import service as s
from a2a_grpc.errors import SetupError
from a2a_grpc.store.health import Health
from a2a_grpc_bridge.app.backend import Backend, open_engine
from a2a_grpc_bridge.app.reaching import reach
from a2a_grpc_bridge.app.rules import rules_of, scopes_to_be_told
from a2a_grpc_bridge.observe.logs import AGENT
from a2a_grpc_bridge.observe.metrics import Metrics
from a2a_grpc_bridge.proxy.aliases import Aliased
from a2a_grpc_bridge.proxy.relay import Relay
from a2a_grpc_bridge.proxy.routing import ByCredentials, Draining, Routed
from a2a_grpc_bridge.remote.upstream import Upstream
from a2a_grpc_bridge.remote.watching import Pacer
from a2a_grpc_bridge.roster import Member, Roster
from a2a_grpc_bridge.settings import AgentSettings, Settings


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
            on_card_fetch=partial(metrics.card_fetched, name),
            # With a store, the engine counts outcomes.
            on_ending=(lambda outcome: None) if settings.store else metrics.turn_ended,
        )
        stack.push_async_callback(upstreams[name].close)  # Last, after whatever is pushed below has given its grace.
    roster = Roster()
    roster.replace(
        Member(
            name=name,
            card=upstream.card,
            upstream=upstream,
            options=agents[name],
            rules=rules_of(settings, name, settings.limits),
            listed_for=scopes_to_be_told(settings, name),
        )
        for name, upstream in upstreams.items()
    )
    engine = None
    health = Health()
    service: s.A2AService
    if settings.store:
        relay = Relay.to(upstreams)
        engine = await open_engine(relay, settings.store, settings, metrics, stack, health)
        service = ByCredentials(engine, upstreams)
    else:
        aliased = {name: Aliased(upstream) for name, upstream in upstreams.items()}
        service = Draining(aliased.get("") or Routed(aliased))
        stack.push_async_callback(service.close, upstreams.values(), settings.grace)
    pacer = Pacer()
    for name, upstream in upstreams.items():
        upstream.watcher.on_change = roster.note_change
        context = copy_context()
        context.run(AGENT.set, name)
        context.run(upstream.watcher.start, agents[name].card_refresh, pacer)
    return Backend(service, roster, settings.webhooks if settings.store else None, engine, health)

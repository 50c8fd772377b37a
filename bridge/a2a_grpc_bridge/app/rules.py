"""From the options at the top of the file and in an agent's table to what holds for that agent."""

from dataclasses import fields

from a2a_grpc.engine.rules import Rules as TaskRules
from a2a_grpc.guard import Rules
from a2a_grpc.limits import Limits
from a2a_grpc.service import OPERATIONS, SEND
from a2a_grpc_bridge.roster import LONE
from a2a_grpc_bridge.settings import AgentRules, AgentTable, Settings

_LIMITS = tuple(field.name for field in fields(Limits) if field.name in AgentRules.model_fields)
TURN_LIMITS = frozenset({"max_turns", "max_turns_per_caller", "max_queued_turns"})
"""An agent that has any of these counts its turns apart from the others'."""


def table_of(settings: Settings, name: str) -> AgentTable:
    return settings.agents.get(name, settings)


def own_options(settings: Settings, name: str) -> set[str]:
    return settings.agents[name].model_fields_set if name in settings.agents else set()


def _needed(options: AgentRules, operation: str) -> frozenset[str]:
    required = options.require_scopes
    return frozenset(f"{required.get('*', '')} {required.get(operation, '')}".split())


def scopes_to_be_told(settings: Settings, name: str) -> frozenset[str]:
    """A caller who could not send to an agent, by its own table, is not told of it."""
    return _needed(settings.agents[name], SEND.name) if name in settings.agents else frozenset()


def limits_of(settings: Settings, name: str, server: Limits) -> Limits:
    """`server` has the limits that the server started with, and its budget."""
    options = settings.rules_of(name)
    return server.but({limit: getattr(options, limit) for limit in _LIMITS})


def rules_of(settings: Settings, name: str, server: Limits) -> Rules:
    table = table_of(settings, name)
    scopes = {operation: _needed(settings, operation) | _needed(table, operation) for operation in OPERATIONS}
    own = own_options(settings, name)
    return Rules(
        limits=limits_of(settings, name, server),
        scopes={operation: needed for operation, needed in scopes.items() if needed},
        rate_pool=name if "max_rate" in own else "",
        stream_pool=name if "max_streams" in own else "",
        open_call_pool=name if own & {"max_streams", *TURN_LIMITS} else "",
    )


def has_own_turns(settings: Settings, name: str) -> bool:
    return bool(own_options(settings, name) & TURN_LIMITS)


def engine_rules(settings: Settings, name: str, server: Limits) -> TaskRules:
    """With no name, those at the top of the file."""
    options = settings.rules_of(name)
    has_slots = name == LONE or has_own_turns(settings, name)
    return TaskRules(
        limits=limits_of(settings, name, server) if has_slots else None,
        turn_timeout=options.turn_timeout,
        retention=options.retention,
        waiting_timeout=options.waiting_timeout,
    )


def storeless_turns(settings: Settings, name: str, server: Limits) -> Limits:
    """Without a store a queued turn keeps its caller waiting, so there is a queue only where one is asked for."""
    limits = limits_of(settings, name, server)
    return limits if "max_queued_turns" in own_options(settings, name) else limits.but({"max_queued_turns": 0})

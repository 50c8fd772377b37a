"""A configuration with all its files read and checked. Making one opens no port, connection or store.

A start, a reload and `--check` each begin by making one. So they accept the same things, and a reload that fails has
changed nothing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module

from yarl import URL

from a2a_grpc.engine.agent import Agent
from a2a_grpc.errors import SetupError
from a2a_grpc.limits import Limits
from a2a_grpc_bridge.app.authenticating import authenticator_of, doubt_grants
from a2a_grpc_bridge.app.changes import Fingerprint, fingerprint
from a2a_grpc_bridge.app.reaching import reach
from a2a_grpc_bridge.app.rules import own_options
from a2a_grpc_bridge.observe.audit import Audit
from a2a_grpc_bridge.remote.credentials.sources import Credentials
from a2a_grpc_bridge.remote.discovery import Target
from a2a_grpc_bridge.roster import LONE
from a2a_grpc_bridge.security.certificates import doubt_authorities, doubt_chain
from a2a_grpc_bridge.security.schemes import Authenticator
from a2a_grpc_bridge.server.browser import BrowserPolicy
from a2a_grpc_bridge.server.publishing import Sign, public_grpc_of, signer_of
from a2a_grpc_bridge.settings import AgentSettings, AgentTable, Settings
from a2a_grpc_bridge.webhooks import AddressPolicy
from a2a_grpc_bridge.webhooks.signing import read_keys

NO_OTEL = "otel needs OpenTelemetry: install a2a-grpc with its `otel` extra"
_NEED_A_STORE = ("retention", "waiting_timeout")


@dataclass(frozen=True, eq=False)
class Route:
    """How to call one upstream. A reload keeps the very object if nothing in it has changed."""

    target: Target
    credentials: Credentials | None
    made_from: Fingerprint


@dataclass(frozen=True, kw_only=True)
class Plan:
    settings: Settings
    limits: Limits
    """Those that the server started with, and its budget."""
    agent: Agent | None
    """The one that is served. A bridge has `routes` in its place."""
    routes: Mapping[str, Route]
    authenticator: Authenticator | None
    sign: Sign | None
    webhook_keys: list[bytes]
    browser_policy: BrowserPolicy
    doubts: list[str]
    """What to warn of."""


def make_plan(agent: Agent | None, settings: Settings, earlier: Plan | None = None) -> Plan:
    """Raises `SetupError`. `earlier` is the plan in use, at a reload."""
    check_roles(settings, bridging=agent is None)
    authenticator = authenticator_of(settings, earlier.authenticator if earlier else None)
    if earlier and earlier.authenticator and not authenticator:
        raise SetupError("it has no way to authenticate callers, and turning that off needs a restart")
    if settings.admin_scope and not authenticator:
        raise SetupError("admin_scope needs a way to authenticate callers, such as api_keys or jwt_issuer")
    if settings.admin_scope and not (agent or settings.store):
        raise SetupError("admin_scope needs --store: without one, a bridge keeps no tasks for an operator to see")
    if authenticator and not (agent or settings.store):
        raise SetupError(
            "a bridge that authenticates callers needs --store (memory will do): without one it cannot know "
            "whose a task is, and any caller could read any other's"
        )
    _check_the_rest(settings)
    secret = settings.webhook_secret
    return Plan(
        settings=settings,
        limits=earlier.limits if earlier else settings.limits,
        agent=agent,
        routes={} if agent else _routes(settings, earlier.routes if earlier else {}),
        authenticator=authenticator,
        sign=signer_of(settings),
        webhook_keys=read_keys(secret.get_secret_value()) if secret else [],
        browser_policy=_browser_policy(settings),
        doubts=[*doubt_grants(settings, authenticator), *_doubt_certificates(settings), *_doubt_rules(agent, settings)],
    )


def check_roles(settings: Settings, bridging: bool) -> None:
    """Refuses an option that would be ignored, since it may be one that guards something."""
    given = sorted(name for name in settings.model_fields_set if name in AgentSettings.model_fields)
    if not bridging:
        given += [name for name in ("agents", "caller_header") if getattr(settings, name)]
        for name in given:
            if name != "card":
                raise SetupError(f"{name} is an option of `bridge`, not of `serve`")
    elif settings.agents and settings.upstream:
        raise SetupError("give one upstream, or agents in the configuration file, but not both")
    elif settings.agents and given:
        raise SetupError(f"{given[0]}: with many agents, each has its own; put it under [agents.NAME]")
    elif not (settings.agents or settings.upstream):
        raise SetupError("give the agent's URL or grpc://HOST:PORT, or --config with [agents.NAME] tables")


def _check_the_rest(settings: Settings) -> None:
    public_grpc_of(settings)
    AddressPolicy(settings.webhook_allow)
    Audit.check(settings.audit_log)
    if settings.otel:
        try:
            import_module("a2a_grpc_bridge.observe.tracing")
        except ModuleNotFoundError:
            raise SetupError(NO_OTEL) from None


def _tables(settings: Settings) -> Mapping[str, AgentTable]:
    return settings.agents or {LONE: settings}


def _routes(settings: Settings, earlier: Mapping[str, Route]) -> dict[str, Route]:
    routes = {}
    for name, table in _tables(settings).items():
        made_from = fingerprint(table, AgentSettings.model_fields)
        if name in earlier and earlier[name].made_from == made_from:
            routes[name] = earlier[name]
            continue
        try:
            routes[name] = Route(*reach(table), made_from)
        except SetupError as error:
            raise SetupError(f"agents.{name}: {error}" if name else str(error)) from None
    return routes


def _browser_policy(settings: Settings) -> BrowserPolicy:
    hosts = list(settings.allowed_hosts)
    if settings.public_url:
        hosts.append(URL(settings.public_url).raw_host or "")
    if settings.public_grpc:
        hosts.append(settings.public_grpc.rpartition("/")[2])
    return BrowserPolicy(hosts, settings.cors_origins)


def _doubt_certificates(settings: Settings) -> Iterator[str]:
    tables = _tables(settings).values()
    for chain in dict.fromkeys([settings.tls_cert, *(table.upstream_cert for table in tables)]):
        if chain:
            yield from doubt_chain(chain)
    for bundle in dict.fromkeys([settings.tls_client_ca, settings.jwks_ca, *(table.upstream_ca for table in tables)]):
        if bundle:
            yield from doubt_authorities(bundle)


def _doubt_rules(agent: Agent | None, settings: Settings) -> Iterator[str]:
    if agent or settings.store:
        return
    for option in _NEED_A_STORE:
        places = [f"agents.{name}." for name in settings.agents if option in own_options(settings, name)]
        if getattr(settings, option):
            places.append("")
        for place in places:
            yield f"{place}{option} has no effect: a bridge without a store keeps no tasks"

"""Every server option, once."""

from collections.abc import Callable
from dataclasses import fields
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from a2a_grpc.limits import Limits
from a2a_grpc_bridge.settings.kinds import (
    OFF,
    Address,
    AddressOrOff,
    AgentName,
    Algorithms,
    Audiences,
    BaseUrl,
    CallerHeader,
    File,
    FileBytes,
    Files,
    GrantedScopes,
    Headers,
    RequiredScopes,
    Scope,
    Seconds,
    SecondsOrNone,
    Size,
    Url,
    Words,
)

_LIMITS = Limits()


def _option(default: Any, section: str, about: str, **rules: Any) -> Any:
    return Field(default, description=about, title=section, **rules)


class _Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid", defer_build=True, hide_input_in_errors=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


class AgentSettings(_Options):
    """Which agent it is, and how to reach it. With many agents, these stand only in their tables."""

    card: File | None = _option(None, "Agent", "A JSON card to serve in place of the agent's own.")
    upstream: str | None = None
    dialect: str | None = _option(
        None, "Upstream", "1.0, 0.3, 0.2, 0.1, python-a2a, http+json, http+json-0.3, grpc or grpc-0.3."
    )
    follow: bool = _option(False, "Upstream", "Follow the card or a redirect to another host.")
    card_refresh: Seconds = _option(30, "Upstream", "Seconds between looks at the agent's card and health.", gt=0)
    upstream_file_bytes: FileBytes = _option("base64", "Upstream", "How a 0.3 gRPC agent holds files.")
    forward_headers: Words = _option([], "Upstream", "More of callers' headers to pass on.")
    upstream_headers: Headers = _option({}, "Upstream", "NAME:VALUE to send.")
    upstream_token_url: Url | None = _option(None, "Upstream", "Where to get client-credentials tokens.")
    upstream_client_id: str = _option("", "Upstream", "The client id for those tokens.")
    upstream_client_secret: SecretStr | None = _option(None, "Upstream", "The client secret for those tokens.")
    upstream_scope: str = _option("", "Upstream", "The scopes to ask for.")
    upstream_audience: str = _option("", "Upstream", "The audience to ask for, as Auth0 needs.")
    upstream_resource: str = _option("", "Upstream", "The resource to ask for, by RFC 8707.")
    upstream_client_auth: Literal["client_secret_basic", "client_secret_post"] = _option(
        "client_secret_basic", "Upstream", "How the client secret is sent."
    )
    upstream_ca: File | None = _option(None, "Upstream", "The authorities that vouch for the agent.")
    upstream_cert: File | None = _option(None, "Upstream", "Our client certificate.")
    upstream_key: File | None = _option(None, "Upstream", "Its key.")
    trusted_keys: Files = _option([], "Upstream", "Require a card signed by a key in this PEM or JWKS file.")


class AgentRules(_Options):
    """What can be said of every agent at the top of the file, and of one in its table."""

    retention: SecondsOrNone = _option(None, "Agent", "Delete finished tasks after this many seconds.", gt=0)
    require_scopes: RequiredScopes = _option(
        {}, "Security", "OPERATION=SCOPES that a caller needs; * is every operation."
    )
    max_streams: int = _option(_LIMITS.max_streams, "Limits", "Open streams for each caller.", gt=0)
    max_rate: int = _option(_LIMITS.max_rate, "Limits", "Calls a second for each caller.", gt=0)
    max_turns: int = _option(_LIMITS.max_turns, "Limits", "Turns that run at once.", gt=0)
    max_turns_per_caller: int | None = _option(
        None, "Limits", "Turns of one caller that run at once. It also bounds that caller's part of the queue.", gt=0
    )
    max_queued_turns: int = _option(_LIMITS.max_queued_turns, "Limits", "Turns that wait to run.", ge=0)
    turn_timeout: Seconds = _option(_LIMITS.turn_timeout, "Limits", "Seconds that a turn may run.", gt=0)
    waiting_timeout: SecondsOrNone = _option(
        None, "Agent", "Fail a task that has waited this many seconds for an answer.", gt=0
    )
    caller_header: CallerHeader | None = _option(None, "Upstream", "The header that tells the agent its caller's name.")


class AgentTable(AgentRules, AgentSettings):
    """One `[agents.NAME]`. Of its rules, only those in `model_fields_set` are its own."""


class Settings(AgentTable):
    agents: dict[AgentName, AgentTable] = {}

    store: str | None = _option(None, "Agent", "memory, sqlite:PATH or postgresql://…", repr=False)
    grace: Seconds = _option(10, "Agent", "Seconds that running turns get at shutdown.", ge=0)

    grpc: AddressOrOff = _option("127.0.0.1:50051", "Listening", "HOST:PORT for gRPC's own port, or off.")
    http: Address = _option("127.0.0.1:8000", "Listening", "HOST:PORT for the card and all the rest.")
    http2: bool = _option(False, "Listening", "Also speak HTTP/2 on the HTTP port, and so gRPC.")
    max_connection_age: SecondsOrNone = _option(
        None, "Listening", "Seconds after which a caller is asked to connect again.", gt=0
    )
    public_grpc: str | None = _option(None, "Listening", "The HOST:PORT for gRPC that the card names.")
    public_url: BaseUrl | None = _option(None, "Listening", "The base URL that the card names.")
    file_bytes: FileBytes | None = _option(
        None, "Listening", "How 0.3 gRPC callers hold files, unless they say. Unset, it is raw for Node, else base64."
    )
    allowed_hosts: Words = _option([], "Listening", "More Host names to answer on loopback.")
    cors_origins: Words = _option([], "Listening", "Origins of web pages that may call.")

    tls_cert: File | None = _option(None, "Security", "The certificate for both listeners.")
    tls_key: File | None = _option(None, "Security", "Its key.")
    tls_client_ca: File | None = _option(None, "Security", "Require client certificates from these authorities.")
    api_keys: File | None = _option(None, "Security", "A file with one name:key on each line.")
    jwt_issuer: str | None = _option(None, "Security", "Accept bearer tokens from this issuer.")
    jwt_audience: Audiences = _option([], "Security", "The audiences, of which tokens must name one.")
    jwks_url: Url | None = _option(None, "Security", "The issuer's keys, if it has no OpenID discovery.")
    jwks_ca: File | None = _option(None, "Security", "The authorities that vouch for the issuer.")
    jwt_algorithms: Algorithms = _option(
        ["RS256", "PS256", "ES256", "EdDSA"], "Security", "The algorithms that tokens may use."
    )
    jwt_scope_claims: Words = _option([], "Security", "The claims that hold scopes. Unset, scope, scp or else roles.")
    jwt_max_lifetime: SecondsOrNone = _option(None, "Security", "Refuse tokens that last more seconds.", gt=0)
    authenticate: str | Callable[..., Any] | None = _option(None, "Security", "MODULE:FUNCTION that names a caller.")
    grant_scopes: GrantedScopes = _option({}, "Security", "NAME=SCOPES for the holder of a key or a certificate.")
    admin_scope: Scope | None = _option(None, "Security", "Serve the operators' service to callers with this scope.")
    signing_key: File | None = _option(None, "Security", "Sign the card with this PEM private key.")
    signing_key_id: str | None = _option(None, "Security", "The key's id in the signature.")
    allow_plaintext: bool = _option(False, "Security", "Listen beyond loopback without TLS.")
    allow_anonymous: bool = _option(False, "Security", "Listen beyond loopback without authentication.")

    webhooks: bool = _option(True, "Webhooks", "Offer push notifications.")
    webhook_allow: Words = _option([], "Webhooks", "Private addresses or networks that may be called.")
    webhook_secret: SecretStr | None = _option(
        None, "Webhooks", "Sign deliveries with this base64 secret, or with several while rotating."
    )
    webhook_retry_for: Seconds = _option(86_400, "Webhooks", "Seconds of retries before a webhook is parked.", gt=0)
    webhook_timeout: Seconds = _option(10, "Webhooks", "Seconds for one attempt.", gt=0)

    max_message_size: Size = _option(_LIMITS.max_message_size, "Limits", "Bytes in a message.", gt=0, lt=2**31)
    max_parts: int = _option(_LIMITS.max_parts, "Limits", "Parts in a message.", gt=0)
    max_task_size: Size = _option(_LIMITS.max_task_size, "Limits", "Bytes in a task.", gt=0, le=900_000_000)
    max_buffered_bytes: Size | None = _option(
        None,
        "Limits",
        "Bytes in flight, for all callers. 1GiB, adjusted to the sizes above and to the container.",
        gt=0,
    )
    request_timeout: Seconds = _option(_LIMITS.request_timeout, "Limits", "Seconds to send a request.", gt=0)

    log_level: Literal["debug", "info", "warning", "error"] = _option("info", "Observing", "debug logs each call.")
    log_format: Literal["text", "json"] = _option("text", "Observing", "How log lines are written.")
    audit_log: File | None = _option(None, "Observing", "A file, or - for standard output, with a line for each call.")
    metrics: bool = _option(True, "Observing", "Serve /metrics.")
    otel: bool = _option(False, "Observing", "Make an OpenTelemetry span for each call.")

    @property
    def grpc_port(self) -> str | None:
        """The address of gRPC's own port, if it has one."""
        return None if self.grpc == OFF else self.grpc

    def rules_of(self, agent: str) -> AgentRules:
        """An agent's rules: its own where its table has them, and else those at the top."""
        table = self.agents.get(agent, self)
        own = table.model_fields_set
        values = {name: getattr(table if name in own else self, name) for name in AgentRules.model_fields}
        return AgentRules.model_construct(**values)

    @cached_property
    def limits(self) -> Limits:
        """Made once, so that every part of a server draws on the same budget."""
        return Limits(**{field.name: getattr(self, field.name) for field in fields(Limits) if field.init})


def holds_files(name: str) -> bool:
    return "Path" in str(Settings.model_fields[name].annotation)

"""Every server option, once. Each is a flag, an `A2A_GRPC_*` variable and a key in the configuration file."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
)
from pydantic_core import ErrorDetails

from a2a_grpc.errors import SetupError
from a2a_grpc.limits import Limits
from a2a_grpc.service import OPERATIONS
from a2a_grpc_bridge.files import read_text

_LIMITS = Limits()


def _listed(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list) and all(isinstance(item, str) for item in items):
        return [word.strip() for word in ",".join(items).split(",") if word.strip()]
    return value


def _pairs(separator: str) -> BeforeValidator:
    def read(value: Any) -> Any:
        # The items of a list stay whole, so that a value can hold a comma.
        if isinstance(value, str):
            value = _listed(value)
        if not isinstance(value, list):
            return value
        if not all(isinstance(item, str) and separator in item for item in value):
            raise ValueError(f"write each as NAME{separator}VALUE")
        return {name.strip(): text.strip() for name, _, text in (item.partition(separator) for item in value)}

    return BeforeValidator(read)


def _matching(pattern: str, advice: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(advice)
        return value

    return AfterValidator(check)


def _host_and_port(address: str) -> str:
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        if (url.hostname or "").encode("idna") and url.port != -1:  # Reading the port checks it.
            return address
    except ValueError:
        pass
    raise ValueError("needs a valid host, and a port of at most 65535")


def _size(value: Any) -> Any:
    # pydantic stops at the first character that it does not know, so `1,024MB` would be one byte.
    if isinstance(value, str) and not re.fullmatch(r"\s*[0-9]+(\.[0-9]+)?\s*([kmg]i?b|b)?\s*", value, re.I):
        raise ValueError("write it as a number of bytes, or with a unit, as in 16MiB")
    return value


def _operation(name: str) -> str:
    if name not in (*OPERATIONS, "*"):
        raise ValueError(f"is not an operation{_suggestion(name, OPERATIONS)}")
    return name


def _suggestion(word: str, words: Any) -> str:
    return "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(word, list(words), 1))


def _option(default: Any, section: str, about: str, **rules: Any) -> Any:
    return Field(default, description=about, title=section, **rules)


_HOST = AfterValidator(_host_and_port)
_ADDRESS = r"(\[[^]]+\]|[^:/\s]+):[0-9]{1,5}"
OFF = "off"
Address = Annotated[str, _matching(_ADDRESS, "write it as HOST:PORT"), _HOST]
AddressOrOff = Annotated[str, _matching(f"{_ADDRESS}|{OFF}", f"write it as HOST:PORT, or {OFF}"), _HOST]
Url = Annotated[str, _matching(r"https?://[^/\s]+\S*", "must be an http or https URL"), _HOST]
BaseUrl = Annotated[Url, _matching(r"[^@?#]+", "cannot hold credentials, a query or a fragment")]
Words = Annotated[list[str], BeforeValidator(_listed)]
File = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]
AgentName = Annotated[
    str,
    _matching(r"[A-Za-z0-9][A-Za-z0-9_-]*", "a name has only letters, digits, - and _"),
    _matching(r"(?!(tasks|extendedAgentCard)$).*", "the protocol uses this path; choose another name"),
]
Size = Annotated[ByteSize, BeforeValidator(_size)]
HeaderName = Annotated[str, _matching(r"[A-Za-z0-9][A-Za-z0-9_.-]*", "must be a header's name, as in X-Caller")]
FileBytes = Literal["base64", "raw"]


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
    card_refresh: float = _option(30, "Upstream", "Seconds between looks at the agent's card and health.", gt=0)
    upstream_file_bytes: FileBytes = _option("base64", "Upstream", "How a 0.3 gRPC agent holds files.")
    forward_headers: Words = _option([], "Upstream", "More of callers' headers to pass on.")
    upstream_headers: Annotated[dict[str, SecretStr], _pairs(":")] = _option({}, "Upstream", "NAME:VALUE to send.")
    upstream_token_url: Url | None = _option(None, "Upstream", "Where to get client-credentials tokens.")
    upstream_client_id: str = _option("", "Upstream", "The client id for those tokens.")
    upstream_client_secret: SecretStr | None = _option(None, "Upstream", "The client secret for those tokens.")
    upstream_scope: str = _option("", "Upstream", "The scopes to ask for.")
    upstream_ca: File | None = _option(None, "Upstream", "The authorities that vouch for the agent.")
    upstream_cert: File | None = _option(None, "Upstream", "Our client certificate.")
    upstream_key: File | None = _option(None, "Upstream", "Its key.")
    trusted_keys: Annotated[list[File], BeforeValidator(_listed)] = _option(
        [], "Upstream", "Require a card signed by a key in this PEM or JWKS file."
    )


class AgentRules(_Options):
    """What can be said of every agent at the top of the file, and of one in its table."""

    retention: float | None = _option(None, "Agent", "Delete finished tasks after this many seconds.", gt=0)
    require_scopes: Annotated[dict[Annotated[str, AfterValidator(_operation)], str], _pairs("=")] = _option(
        {}, "Security", "OPERATION=SCOPES that a caller needs; * is every operation."
    )
    max_streams: int = _option(_LIMITS.max_streams, "Limits", "Open streams for each caller.", gt=0)
    max_rate: int = _option(_LIMITS.max_rate, "Limits", "Calls a second for each caller.", gt=0)
    max_turns: int = _option(_LIMITS.max_turns, "Limits", "Turns that run at once.", gt=0)
    max_turns_per_caller: int | None = _option(
        None, "Limits", "Turns of one caller that run at once. It also bounds that caller's part of the queue.", gt=0
    )
    max_queued_turns: int = _option(_LIMITS.max_queued_turns, "Limits", "Turns that wait to run.", ge=0)
    turn_timeout: float = _option(_LIMITS.turn_timeout, "Limits", "Seconds that a turn may run.", gt=0)
    waiting_timeout: float | None = _option(
        None, "Agent", "Seconds that a task may wait for its caller's answer.", gt=0
    )
    caller_header: HeaderName | None = _option(None, "Upstream", "The header that tells the agent its caller's name.")


class AgentTable(AgentRules, AgentSettings):
    """One `[agents.NAME]`. Of its rules, only those in `model_fields_set` are its own."""


class Settings(AgentTable):
    agents: dict[AgentName, AgentTable] = {}

    store: str | None = _option(None, "Agent", "memory, sqlite:PATH or postgresql://…", repr=False)
    grace: float = _option(10, "Agent", "Seconds that running turns get at shutdown.", ge=0)

    grpc: AddressOrOff = _option("127.0.0.1:50051", "Listening", "HOST:PORT for gRPC's own port, or off.")
    http: Address = _option("127.0.0.1:8000", "Listening", "HOST:PORT for the card and all the rest.")
    http2: bool = _option(False, "Listening", "Also speak HTTP/2 on the HTTP port, and so gRPC.")
    max_connection_age: float | None = _option(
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
    jwt_audience: str | None = _option(None, "Security", "The audience that tokens must name.")
    jwks_url: Url | None = _option(None, "Security", "The issuer's keys, if it has no OpenID discovery.")
    jwks_ca: File | None = _option(None, "Security", "The authorities that vouch for the issuer.")
    jwt_algorithms: Annotated[
        list[Annotated[str, _matching(r"[RPE]S(256|384|512)|EdDSA", "must be a public-key algorithm")]],
        BeforeValidator(_listed),
    ] = _option(["RS256", "PS256", "ES256", "EdDSA"], "Security", "The algorithms that tokens may use.")
    jwt_max_lifetime: float | None = _option(None, "Security", "Refuse tokens that last more seconds.", gt=0)
    authenticate: str | Callable[..., Any] | None = _option(None, "Security", "MODULE:FUNCTION that names a caller.")
    grant_scopes: Annotated[dict[str, str], _pairs("=")] = _option(
        {}, "Security", "NAME=SCOPES for the holder of a key or a certificate."
    )
    admin_scope: str | None = _option(None, "Security", "Serve the operators' service to callers with this scope.")
    signing_key: File | None = _option(None, "Security", "Sign the card with this PEM private key.")
    signing_key_id: str | None = _option(None, "Security", "The key's id in the signature.")
    allow_plaintext: bool = _option(False, "Security", "Listen beyond loopback without TLS.")
    allow_anonymous: bool = _option(False, "Security", "Listen beyond loopback without authentication.")

    webhooks: bool = _option(True, "Webhooks", "Offer push notifications.")
    webhook_allow: Words = _option([], "Webhooks", "Private addresses or networks that may be called.")
    webhook_secret: SecretStr | None = _option(
        None, "Webhooks", "Sign deliveries with this base64 secret, or with several while rotating."
    )
    webhook_retry_for: float = _option(86_400, "Webhooks", "Seconds of retries before a webhook is parked.", gt=0)
    webhook_timeout: float = _option(10, "Webhooks", "Seconds for one attempt.", gt=0)

    max_message_size: Size = _option(_LIMITS.max_message_size, "Limits", "Bytes in a message.", gt=0, lt=2**31)
    max_parts: int = _option(_LIMITS.max_parts, "Limits", "Parts in a message.", gt=0)
    max_task_size: Size = _option(_LIMITS.max_task_size, "Limits", "Bytes in a task.", gt=0, le=900_000_000)
    max_buffered_bytes: Size | None = _option(
        None,
        "Limits",
        "Bytes in flight, for all callers. 1GiB, adjusted to the sizes above and to the container.",
        gt=0,
    )
    request_timeout: float = _option(_LIMITS.request_timeout, "Limits", "Seconds to send a request.", gt=0)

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


def _from_file(table: Mapping[str, Any], config: Path) -> dict[str, Any]:
    """Keys may be spelled like flags, and files are found from the configuration's own folder."""

    def located(item: Any) -> Any:
        return config.parent / os.path.expanduser(item) if item and isinstance(item, str) else item

    values: dict[str, Any] = {}
    for spelled, value in table.items():
        key = spelled.replace("-", "_")
        if key in values:
            raise SetupError(f"{config}: {key}: is given twice")
        field = Settings.model_fields.get(key)
        if (
            field
            and isinstance(value, bool)
            and field.annotation in (int, float, int | None, float | None, ByteSize, Size | None)
        ):
            raise SetupError(f"{config}: {key}: must be a number")  # Or `retention = true` would be one second.
        if field and holds_files(key) and value != "-":
            value = _listed(value) if key == "trusted_keys" else value
            value = list(map(located, value)) if isinstance(value, list) else located(value)
        elif key == "store" and isinstance(value, str) and value.startswith("sqlite:"):
            value = f"sqlite:{located(value.removeprefix('sqlite:'))}"
        elif key == "agents" and isinstance(value, dict):
            value = {name: _from_file(own, config) if isinstance(own, dict) else own for name, own in value.items()}
        values[key] = value
    return values


def _variable(*steps: str) -> str:
    return "_".join(("A2A_GRPC", *steps)).upper().replace("-", "_")


def _explain(problem: ErrorDetails, steps: list[str]) -> str:
    if problem["type"] == "extra_forbidden":
        if steps[-1] in Settings.model_fields:
            return "belongs at the top of the file, above the first [table]"
        known = AgentTable if len(steps) > 1 else Settings
        hint = _suggestion(steps[-1].lower(), known.model_fields)
        if not hint and isinstance(problem["input"], dict):
            return "is not an option; write options at the top of the file, and agents as [agents.NAME]"
        return f"is not an option{hint}"
    if steps[0] == "agents" and problem["type"] in ("dict_type", "model_type") and len(steps) < 3:
        return "write each agent as a table, [agents.NAME], with its upstream in it"
    return problem["msg"].removeprefix("Value error, ").replace("Input should", "must")


def load_settings(spell: Callable[[str], str] = str, /, config: Path | str | None = None, **options: Any) -> Settings:
    """Options win over variables, and variables over the file. `spell` writes an option as its user did."""
    values: dict[str, Any] = {}
    config = config or os.environ.get(_variable("config"))
    if config:
        try:
            values = _from_file(tomllib.loads(read_text(Path(config), "the configuration")), Path(config))
        except tomllib.TOMLDecodeError as error:
            raise SetupError(f"{config} is not valid TOML: {error}") from None
    tables: dict[tuple[str, ...], dict[str, Any]] = {(): values}
    agents = values.get("agents")
    if isinstance(agents, dict):
        tables |= {("agents", name): own for name, own in agents.items() if isinstance(own, dict)}
    sources: dict[tuple[str, ...], str] = {}
    for place, table in tables.items():
        for name in (AgentTable if place else Settings).model_fields:
            variable = _variable(*place, name)
            if os.environ.get(variable):
                table[name] = os.environ[variable]
                sources[*place, name] = variable
    for name, value in options.items():
        if value is not None:
            values[name] = value
            sources[(name,)] = spell(name)
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        steps = [step for step in problem["loc"] if isinstance(step, str) and step != "[key]"]
        depth = 3 if steps[0] == "agents" and ("agents",) not in sources else 1
        source = sources.get(tuple(steps[:depth])) or f"{config}: {'.'.join(steps[:depth])}"
        raise SetupError(f"{'.'.join([source, *steps[depth:]])}: {_explain(problem, steps)}") from None


def misspelled_variables() -> list[str]:
    """Only near misses, since other things share the prefix: Kubernetes names a service's address with it."""
    known = {_variable(name).removeprefix("A2A_GRPC_") for name in (*Settings.model_fields, "config")}
    given = {name.removeprefix("A2A_GRPC_") for name in os.environ if name.startswith("A2A_GRPC_")}
    return [
        f"{_variable(name)} is not a server option; did you mean {_variable(close)}?"
        for name in sorted(given - known)
        for close in difflib.get_close_matches(name, known, 1, 0.85)
    ]

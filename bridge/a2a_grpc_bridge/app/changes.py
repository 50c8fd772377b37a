"""What differs between two readings of the configuration, and which of it a running server can take."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from a2a_grpc.errors import SetupError
from a2a_grpc.values import digest
from a2a_grpc_bridge.settings import AgentRules, AgentSettings, AgentTable, Settings

LIVE = frozenset(
    {
        *AgentSettings.model_fields,
        *AgentRules.model_fields,
        *(name for name in Settings.model_fields if name.startswith(("jwt_", "jwks_", "tls_", "signing_"))),
        *("agents", "api_keys", "authenticate", "grant_scopes", "allow_anonymous", "allow_plaintext"),
        *("allowed_hosts", "cors_origins", "webhook_secret", "audit_log", "log_level", "grace"),
    }
)
"""Every other option needs a restart."""
# A listener can change its files, but not whether it speaks TLS or asks for certificates.
_FIXED_TOGETHER = {"tls_cert": ("tls_cert", "tls_key", "tls_client_ca"), "tls_client_ca": ("tls_client_ca",)}
Fingerprint = tuple[object, ...]


def contents(value: object) -> object:
    """An option's value, with a digest in place of each file."""
    if isinstance(value, list):
        return [contents(item) for item in value]
    if not isinstance(value, Path):
        return value
    try:
        return digest(value.read_bytes())
    except OSError:
        return object()  # It differs from everything, so whoever needs the file reads it and says what is wrong.


def fingerprint(options: AgentTable, names: Iterable[str]) -> Fingerprint:
    """Equal for as long as those options, and what is in the files that they name, stay the same."""
    given = options.model_fields_set
    return tuple((name in given, contents(getattr(options, name))) for name in names)


def hold_back(running: Settings, read: Settings, bridging: bool) -> tuple[Settings, list[str]]:
    """The settings that a reload can bring in, and the options in `read` that have to wait for a restart."""
    if bridging and running.upstream and read.agents:
        raise SetupError("going from one upstream to [agents.NAME] tables needs a restart")
    if running.agents and read.upstream:
        raise SetupError("going from [agents.NAME] tables to one upstream needs a restart")
    live = LIVE if bridging else LIVE - {"card"}
    fixed = [name for name in Settings.model_fields if name not in live]
    for switch, options in _FIXED_TOGETHER.items():
        if (getattr(running, switch) is None) != (getattr(read, switch) is None):
            fixed += options
    kept: dict[str, Any] = {
        name: getattr(running, name) for name in fixed if getattr(running, name) != getattr(read, name)
    }
    return read.model_copy(update=kept), list(kept)

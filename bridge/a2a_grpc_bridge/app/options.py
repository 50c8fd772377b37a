"""The options as keyword arguments, so that a type checker finds a misspelled one. `settings/` says what they mean."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Any, Literal, TypedDict

from a2a_grpc_bridge.security.hook import Hook

# None is as good as leaving an option out. Text is read as a flag's would be, as in "30s", "16MiB" or "a,b".
_Text = str | None
_Flag = bool | None
_Count = int | None
_Seconds = float | timedelta | str | None
_Size = int | str | None
_File = str | PathLike[str] | None
_Words = Sequence[str] | None
_Pairs = Mapping[str, str] | Mapping[str, Sequence[str]] | Sequence[str] | None
_FileBytes = Literal["base64", "raw"] | None


class Options(TypedDict, total=False):
    config: _File
    agents: Mapping[str, Mapping[str, Any]] | None

    card: _File
    store: _Text
    retention: _Seconds
    waiting_timeout: _Seconds
    grace: _Seconds

    upstream: _Text
    dialect: _Text
    follow: _Flag
    card_refresh: _Seconds
    upstream_file_bytes: _FileBytes
    forward_headers: _Words
    caller_header: _Text
    upstream_headers: _Pairs
    upstream_token_url: _Text
    upstream_client_id: _Text
    upstream_client_secret: _Text
    upstream_client_auth: _Text
    upstream_scope: _Text
    upstream_audience: _Text
    upstream_resource: _Text
    upstream_ca: _File
    upstream_cert: _File
    upstream_key: _File
    trusted_keys: Sequence[str | PathLike[str]] | None

    grpc: _Text
    http: _Text
    http2: _Flag
    max_connection_age: _Seconds
    public_grpc: _Text
    public_url: _Text
    file_bytes: _FileBytes
    allowed_hosts: _Words
    cors_origins: _Words

    tls_cert: _File
    tls_key: _File
    tls_client_ca: _File
    api_keys: _File
    jwt_issuer: _Text
    jwt_audience: _Words
    jwks_url: _Text
    jwks_ca: _File
    jwt_algorithms: _Words
    jwt_scope_claims: _Words
    jwt_max_lifetime: _Seconds
    authenticate: str | Hook | None
    require_scopes: _Pairs
    grant_scopes: _Pairs
    admin_scope: _Text
    signing_key: _File
    signing_key_id: _Text
    allow_plaintext: _Flag
    allow_anonymous: _Flag

    webhooks: _Flag
    webhook_allow: _Words
    webhook_secret: _Text
    webhook_retry_for: _Seconds
    webhook_timeout: _Seconds

    max_message_size: _Size
    max_parts: _Count
    max_task_size: _Size
    max_buffered_bytes: _Size
    max_streams: _Count
    max_rate: _Count
    request_timeout: _Seconds
    max_turns: _Count
    max_turns_per_caller: _Count
    max_queued_turns: _Count
    turn_timeout: _Seconds

    log_level: Literal["debug", "info", "warning", "error"] | None
    log_format: Literal["text", "json"] | None
    audit_log: _File
    metrics: _Flag
    otel: _Flag

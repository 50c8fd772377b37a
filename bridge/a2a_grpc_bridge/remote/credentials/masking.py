"""An agent's error may quote the credentials that it was sent, and those may be ours and not the caller's."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from a2a_grpc.errors import A2AError

SECRET_NAME = re.compile("auth|key|token|secret|pass|cookie|sig|code|credential", re.IGNORECASE)
_SHORTEST_SECRET = 8
_MASK = "***"


def secrets_in(sent: Iterable[tuple[str, str]]) -> list[str]:
    """Of headers or query parameters, the values that look secret, less a scheme such as `Bearer`."""
    values = (value.rpartition(" ")[2] for name, value in sent if SECRET_NAME.search(name))
    return [value for value in values if len(value) >= _SHORTEST_SECRET]


def masked_body(data: bytes, secrets: Sequence[str]) -> bytes:
    for secret in secrets:
        data = data.replace(secret.encode(errors="replace"), _MASK.encode())
    return data


def mask_error(error: A2AError, secrets: Sequence[str]) -> None:
    for secret in secrets:
        error.message = _masked(error.message, secret)
        error.metadata = _masked(error.metadata, secret)
        error.details = _masked(error.details, secret)
        error.args = (error.message,)


def _masked(value: Any, secret: str) -> Any:
    if type(value) is dict:
        return {_masked(key, secret): _masked(item, secret) for key, item in value.items()}
    if type(value) is list:
        return [_masked(item, secret) for item in value]
    return value.replace(secret, _MASK) if type(value) is str else value

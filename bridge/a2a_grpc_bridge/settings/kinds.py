"""The kinds of value that options take. Each is read the same from a flag, a variable, the file and Python."""

import difflib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ByteSize, SecretStr

from a2a_grpc.durations import seconds_in
from a2a_grpc.service import OPERATIONS

OFF = "off"
_EVERY_OPERATION = "*"
_TAKEN_HEADERS = (
    "accept.*|(x-)?a2a-.*|(proxy-)?authorization|baggage|connect(ion|-.*)|content-.*|cookie|expect|grpc-.*|host|"
    "idempotency-key|keep-alive|origin|te|trace(parent|state)|trailer|transfer-encoding|upgrade|user-agent|"
    "x-(api-key|request-id|task-id|trace-id)|.*-bin"
)


def suggestion(word: str, words: Iterable[str]) -> str:
    return "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(word, list(words), 1))


def _are_texts(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def listed(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value
    if not _are_texts(items):
        return value
    return [word.strip() for word in ",".join(items).split(",") if word.strip()]


def _audiences(value: Any) -> Any:
    """One audience may hold a comma, as a distinguished name does."""
    items = [value] if isinstance(value, str | int) else value
    if not isinstance(items, list):
        return items
    return [word for item in items for word in ([item] if "=" in str(item) else listed(str(item)))]


def _pairs(value: Any, separator: str) -> list[tuple[str, str]]:
    if not (_are_texts(value) and all(separator in item for item in value)):
        raise ValueError(f"write each as NAME{separator}VALUE")
    halves = (item.partition(separator) for item in value)
    return [(name.strip(), text.strip()) for name, _, text in halves]


def _headers(value: Any) -> Any:
    # The items of a list stay whole, so that a value can hold a comma.
    items = listed(value) if isinstance(value, str) else value
    return dict(_pairs(items, ":")) if isinstance(items, list) else items


def _header_names(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    # A wrong name is not quoted, since it may be half of a secret.
    if not all(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) for name in headers):
        raise ValueError("a header's name is one word, with no quotes or colon, as in X-API-Key")
    return headers


def _header_value(value: SecretStr) -> SecretStr:
    text = value.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("a header's value is one line of printable ASCII")
    return SecretStr(text)


def _spaced(scopes: Any) -> Any:
    """A comma alone may be part of a scope. Before a space, it is how a person writes a list."""
    text = " ".join(scopes) if _are_texts(scopes) else scopes
    return text.replace(", ", " ") if isinstance(text, str) else text


def _scopes_by_name(value: Any) -> Any:
    """Each name's scopes, with spaces between them. A name that is given twice has both."""
    items = listed(value) if isinstance(value, str) else value
    if isinstance(items, dict):
        return {name: _spaced(scopes) for name, scopes in items.items()}
    if not isinstance(items, list):
        return items
    table: dict[str, str] = {}
    for name, scopes in _pairs(items, "="):
        table[name] = f"{table.get(name, '')} {scopes}".strip()
    return table


def _scopes_by_operation(value: Any) -> Any:
    """Scopes with no operation before them are for every operation."""
    items = listed(value)
    if _are_texts(items) and not any("=" in item for item in items):
        return _scopes_by_name([f"{_EVERY_OPERATION}={item}" for item in items])
    return _scopes_by_name(value)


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


def _seconds(value: Any) -> float | None:
    return None if value is None else seconds_in(value)


def _operation(name: str) -> str:
    if name not in (*OPERATIONS, _EVERY_OPERATION):
        raise ValueError(f"is not an operation{suggestion(name, OPERATIONS)}")
    return name


_HOST = AfterValidator(_host_and_port)
_ADDRESS = r"(\[[^]]+\]|[^:/\s]+):[0-9]{1,5}"
Address = Annotated[str, _matching(_ADDRESS, "write it as HOST:PORT"), _HOST]
AddressOrOff = Annotated[str, _matching(f"{_ADDRESS}|{OFF}", f"write it as HOST:PORT, or {OFF}"), _HOST]
Url = Annotated[str, _matching(r"https?://[^/\s]+\S*", "must be an http or https URL"), _HOST]
BaseUrl = Annotated[Url, _matching(r"[^@?#]+", "cannot hold credentials, a query or a fragment")]
Words = Annotated[list[str], BeforeValidator(listed)]
File = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]
Files = Annotated[list[File], BeforeValidator(listed)]
Size = Annotated[ByteSize, BeforeValidator(_size)]
Seconds = Annotated[float, BeforeValidator(_seconds)]
SecondsOrNone = Annotated[float | None, BeforeValidator(_seconds)]
FileBytes = Literal["base64", "raw"]
AgentName = Annotated[
    str,
    _matching(r"[A-Za-z0-9][A-Za-z0-9_-]*", "a name has only letters, digits, - and _"),
    _matching(r"(?!(tasks|extendedAgentCard)$).*", "the protocol uses this path; choose another name"),
]
CallerHeader = Annotated[
    str,
    _matching(r"[A-Za-z0-9][A-Za-z0-9_.-]*", "must be a header's name, as in X-Caller"),
    _matching(f"(?i)(?!({_TAKEN_HEADERS})$).*", "this header has another meaning; choose one such as X-Caller"),
]
Audiences = Annotated[list[str], BeforeValidator(_audiences)]
Headers = Annotated[
    dict[str, Annotated[SecretStr, AfterValidator(_header_value)]],
    BeforeValidator(_headers),
    AfterValidator(_header_names),
]
Scope = Annotated[str, _matching(r"\S+", "must be one scope, with no spaces")]
RequiredScopes = Annotated[dict[Annotated[str, AfterValidator(_operation)], str], BeforeValidator(_scopes_by_operation)]
GrantedScopes = Annotated[dict[str, str], BeforeValidator(_scopes_by_name)]
Algorithms = Annotated[
    list[Annotated[str, _matching(r"[RPE]S(256|384|512)|EdDSA", "must be a public-key algorithm")]],
    BeforeValidator(listed),
]

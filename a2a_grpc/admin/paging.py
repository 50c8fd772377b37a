"""How large a page is, and the token that says where the next begins."""

import base64
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

from google.protobuf.message import Message

from a2a_grpc.errors import InvalidParamsError
from a2a_grpc.limits import MIB
from a2a_grpc.store.base import NEVER

DEFAULT_ROWS = 50
MAX_ROWS = 1000
MAX_BYTES = MIB
Row = TypeVar("Row", bound=Message)
Place = TypeVar("Place", bound=tuple[int | str, ...])


def rows_wanted(page_size: int) -> int:
    if page_size < 0:
        raise InvalidParamsError.at("pageSize", "cannot be negative")
    return min(page_size, MAX_ROWS) or DEFAULT_ROWS


class Room:
    """What is left of a page. Its first row always fits."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._bytes = MAX_BYTES

    @property
    def is_used_up(self) -> bool:
        return self._rows <= 0 or self._bytes <= 0

    def take(self, rows: Iterable[Row]) -> list[Row]:
        """As many of the first rows as there is room for."""
        taken = []
        for row in () if self.is_used_up else rows:
            taken.append(row)
            self._rows -= 1
            self._bytes -= row.ByteSize()
            if self.is_used_up:
                break
        return taken


def write_token(place: tuple[int | str, ...]) -> str:
    return base64.urlsafe_b64encode(json.dumps(place, ensure_ascii=False).encode()).decode().rstrip("=")


def read_token(token: str, first: Place) -> Place:
    """The place that a token names, which is a named tuple like `first`. With no token, `first` itself."""
    if not token:
        return first
    with suppress(ValueError, TypeError, RecursionError):
        values = json.loads(base64.urlsafe_b64decode(token + "=="))
        is_alike = list(map(type, values)) == list(map(type, first))
        if is_alike and write_token(values) == token and all(abs(n) <= NEVER for n in values if type(n) is int):
            return type(first)(*values)
    raise InvalidParamsError.at("pageToken", "is not a token from this method; leave it out to start again")

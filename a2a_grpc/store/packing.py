"""A write's events are stored as one value, each behind its length, so that a write is one row."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from a2a_grpc.store.base import Page

_PREFIX = 4


class Packed(Protocol):
    """Bytes, or something that reads them from the disk as it is sliced."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> bytes: ...


def pieces(events: Iterable[bytes]) -> list[bytes]:
    """What `pack` joins."""
    return [piece for event in events for piece in (len(event).to_bytes(_PREFIX), event)]


def pack(events: Iterable[bytes]) -> bytes:
    return b"".join(pieces(events))


def _split(packed: Packed) -> Iterator[bytes]:
    end = 0
    while end < len(packed):
        start = end + _PREFIX
        end = start + int.from_bytes(packed[end:start])
        yield packed[start:end]


def unpack(rows: Iterable[Packed], after: int, version: int) -> list[bytes]:
    """The events that follow `after`, from consecutive rows that end at `version`."""
    events = [event for packed in rows for event in _split(packed)]
    return events[max(len(events) - (version - after), 0) :]


def fill_page(rows: Iterable[tuple[int, int, Packed]], after: int, latest: int, limit: int) -> Page:
    """From rows of `(version reached, size, packed events)`. Those past the limit are not read."""
    events: list[bytes] = []
    version = after
    used = 0
    for reached, size, packed in rows:
        if used + size > limit:
            return Page(events, version, latest, used or size)
        events += unpack([packed], version, reached)
        version = reached
        used += size
    return Page(events, version, latest, used)

"""What a bridge remembers of tasks that it no longer follows, within one bound for all its agents and callers."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
# What Python needs for an entry, beside its texts.
_ENTRY_BYTES = 600


@dataclass(slots=True, eq=False)
class _Share:
    """One owner's entries in one map."""

    map: "Remembered[Any, Any]"
    owner: str
    size: int = 0
    sizes: OrderedDict[Any, int] = field(default_factory=OrderedDict)
    """Oldest first."""


class Shelf:
    """When it is full, those who hold more than an equal part lose their oldest entries."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.held = 0
        self.shares: OrderedDict[_Share, None] = OrderedDict()

    def make_room(self, size: int) -> None:
        while self.shares and self.held + size > self.size:
            share = next(iter(self.shares))
            if share.size * len(self.shares) >= self.held:
                share.map.forget(next(iter(share.sizes)))
            else:
                self.shares.move_to_end(share)


class Remembered(Generic[K, V]):
    """A map that forgets. `most` is how many entries each owner may have in it."""

    def __init__(self, shelf: Shelf, most: int) -> None:
        self.most = most
        self._shelf = shelf
        self._entries: dict[K, tuple[V, _Share]] = {}
        self._shares: dict[str, _Share] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def refresh(self, key: K) -> None:
        """Makes an entry the last of its owner's to be forgotten."""
        if key in self._entries:
            _, share = self._entries[key]
            share.sizes.move_to_end(key)

    def put(self, key: K, value: V, size: int, owner: str = "") -> None:
        """`size` is that of the key's and the value's texts. An entry larger than the shelf stays until the next."""
        shelf = self._shelf
        size += _ENTRY_BYTES
        if key in self._entries:
            self.forget(key)
        if shelf.held + size > shelf.size:
            shelf.make_room(size)
        share = self._shares.get(owner)
        if share is None:
            share = _Share(self, owner)
            self._shares[owner] = share
            shelf.shares[share] = None
        self._entries[key] = (value, share)
        share.sizes[key] = size
        share.size += size
        shelf.held += size
        if len(share.sizes) > self.most:
            self.forget(next(iter(share.sizes)))

    def clear(self) -> None:
        for key in list(self._entries):
            self.forget(key)

    def forget(self, key: K) -> None:
        entry = self._entries.pop(key, None)
        if entry is None:
            return
        _, share = entry
        size = share.sizes.pop(key)
        share.size -= size
        self._shelf.held -= size
        if not share.sizes:
            del self._shares[share.owner]
            del self._shelf.shares[share]

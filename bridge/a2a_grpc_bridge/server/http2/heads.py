"""Header blocks: a request's, checked and made into the fields of an ASGI scope, and a reply's."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import hpack

from a2a_grpc.limits import MAX_METADATA_SIZE
from a2a_grpc_bridge.server.exchange import HEADER_TEXTS, Header, header_texts
from a2a_grpc_bridge.server.http2.frames import Code, ConnectionFault

logging.getLogger("hpack").setLevel(logging.INFO)  # Below that it logs every header, and so callers' credentials.
MAX_BLOCK_SIZE = 4 * MAX_METADATA_SIZE
"""Headers up to this size are read, so that a request with too many is refused alone, and told why."""
NO_TABLE = b"\x20"
"""Begins our first block, and says that we keep no table. Then no setting of the caller's can concern us."""
_FIELD_OVERHEAD = 32
_REMEMBERED_BLOCKS = 16
_REMEMBERED_SIZE = 4096
_NAME = re.compile(rb"[a-z0-9!#$%&'*+.^_`|~-]+")
_NOT_IN_VALUE = re.compile(rb"[\0\r\n]")
_VISIBLE = re.compile(rb"[!-~]+")
_REQUIRED = frozenset({b":method", b":scheme", b":path"})
_PSEUDO = _REQUIRED | {b":authority"}
_HOP_BY_HOP = frozenset({b"connection", b"keep-alive", b"proxy-connection", b"transfer-encoding", b"upgrade"})


@dataclass(frozen=True, slots=True, kw_only=True)
class Head:
    scope: dict[str, Any]
    """Shared by the requests that have the same head, so nobody may change it."""
    size: int
    content_length: int | None
    expects_continue: bool


class HeadReader:
    """One connection's. A caller soon sends the same few blocks over and over, so each is read only once."""

    def __init__(self) -> None:
        self._decoder = hpack.Decoder(MAX_BLOCK_SIZE)
        self._known: dict[bytes, Head] = {}

    def read(self, block: bytes) -> Head | None:
        """None if the block is not a well-formed request's. Every block must be read, to keep the table in step."""
        head = self._known.get(block)
        if head:
            return head
        fields, table_changed = self._decode(block)
        head = _head_of(fields)
        if table_changed or len(self._known) == _REMEMBERED_BLOCKS:
            self._known.clear()
        if head and not table_changed and max(head.size, len(block)) <= _REMEMBERED_SIZE:
            self._known[block] = head
        return head

    def _decode(self, block: bytes) -> tuple[Any, bool]:
        table = self._decoder.header_table
        before = (table.maxsize, table.dynamic_entries.copy())
        try:
            fields = self._decoder.decode(block, raw=True)
        except hpack.OversizedHeaderListError:
            raise ConnectionFault(Code.ENHANCE_YOUR_CALM, "the headers are far too large") from None
        except hpack.HPACKError:
            raise ConnectionFault(Code.COMPRESSION_ERROR, "a header block cannot be read") from None
        return fields, before != (table.maxsize, table.dynamic_entries)


def _head_of(fields: Iterable[Header]) -> Head | None:
    pseudo: dict[bytes, bytes] = {}
    headers: list[Header] = []
    size = 0
    for name, value in fields:
        size += len(name) + len(value) + _FIELD_OVERHEAD
        if name in _PSEUDO and not headers and name not in pseudo and _VISIBLE.fullmatch(value):
            pseudo[name] = value
        elif _NAME.fullmatch(name) and name not in _HOP_BY_HOP and not _NOT_IN_VALUE.search(value):
            headers.append((name, value))
        else:
            return None
    named = dict(headers)
    length = named.get(b"content-length", b"0")
    if not (pseudo.keys() >= _REQUIRED and length.isdigit() and len(length) < 20):
        return None
    if named.get(b"te", b"trailers") != b"trailers":
        return None
    path, _, query = pseudo[b":path"].partition(b"?")
    headers = _as_in_http1(headers, named, pseudo.get(b":authority"))
    scope = {
        "method": pseudo[b":method"].decode(),
        "path": unquote(path.decode()),
        "raw_path": path,
        "query_string": query,
        "headers": headers,
        HEADER_TEXTS: header_texts(headers),
    }
    return Head(
        scope=scope,
        size=size,
        content_length=int(length) if b"content-length" in named else None,
        expects_continue=named.get(b"expect") == b"100-continue",
    )


def _as_in_http1(headers: list[Header], named: dict[bytes, bytes], authority: bytes | None) -> list[Header]:
    if b"cookie" in named:
        crumbs = [value for name, value in headers if name == b"cookie"]
        headers = [header for header in headers if header[0] != b"cookie"]
        headers.append((b"cookie", b"; ".join(crumbs)))
    if authority is None:
        return headers
    if b"host" in named:
        headers = [header for header in headers if header[0] != b"host"]
    return [(b"host", authority), *headers]


@lru_cache(maxsize=256)
def block_of(status: int | None, headers: tuple[Header, ...]) -> bytes:
    """A reply's head, or with no status its trailers. It uses no table, so it is the same on every connection."""
    fields = [(b":status", b"%d" % status), *headers] if status else headers
    return hpack.Encoder().encode([hpack.NeverIndexedHeaderTuple(*field) for field in fields], huffman=False)

"""Streams a large value to the database ahead of its statement. As a parameter, it would be copied four times."""

import struct
from collections.abc import AsyncIterator
from typing import Any

_SLICE = 256 * 1024
# COPY's binary form: a signature, flags and no extension; then a row of two fields, each behind its length.
_OPENING = struct.Struct("!11sii h iq i")
_SIGNATURE = b"PGCOPY\n\xff\r\n\0"
_END = struct.pack("!h", -1)
_CLEAR = "DELETE FROM a2a_uploads WHERE batch = $1 OR made < clock_timestamp() - interval '1 hour'"


async def upload(batch: int, pieces: list[bytes], db: Any) -> None:
    await db.execute(_CLEAR, batch)  # What an earlier try, or a replica that died, has left.
    await db.copy_to_table("a2a_uploads", source=_row(batch, pieces), columns=["batch", "data"], format="binary")


async def _row(batch: int, pieces: list[bytes]) -> AsyncIterator[bytes]:
    yield _OPENING.pack(_SIGNATURE, 0, 0, 2, 8, batch, sum(map(len, pieces)))
    for piece in pieces:
        for start in range(0, len(piece), _SLICE):
            yield piece[start : start + _SLICE]
    yield _END

"""A request's JSON with its large files put into base64 a piece at a time, as they are sent."""

import binascii
import os
from collections.abc import AsyncIterator
from typing import Any, TypeVar

from google.protobuf.message import Message

from a2a_grpc import types as t

M = TypeVar("M", bound=Message)
LARGE_FILE = 1024 * 1024
# Multiples of three, so that their base64 needs no padding.
_PIECE = 3 * 64 * 1024
_MARK_SIZE = 24


def _base64(data: bytes | memoryview) -> bytes:
    return binascii.b2a_base64(data, newline=False)


class PiecedBody:
    """It can be read again, as a redirect needs."""

    def __init__(self, texts: list[bytes], files: list[tuple[t.Part, int]]) -> None:
        """Each file, with its size, stands between two of the texts."""
        self._texts = texts
        self._files = files
        self.length = sum(map(len, texts)) + sum(4 * -(-size // 3) for _, size in files)
        self.weight = sum(map(len, texts)) + max(size for _, size in files)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for text, (part, size) in zip(self._texts, self._files, strict=False):
            yield text
            with memoryview(part.raw) as content:
                for start in range(0, size, _PIECE):
                    yield _base64(content[start : start + _PIECE])
        yield self._texts[-1]


Body = bytes | PiecedBody


class Lightened:
    """A send in which a random mark stands for each large file, so that any dialect can write it cheaply."""

    def __init__(self, request: t.SendMessageRequest) -> None:
        self._files: dict[bytes, tuple[t.Part, int]] = {}
        self.request = _without(request, "message")
        self.request.message.CopyFrom(_without(request.message, "parts"))
        for part in request.message.parts:
            size = len(part.raw)
            if size < LARGE_FILE:
                self.request.message.parts.append(part)
                continue
            stand_in = _without(part, "raw")
            stand_in.raw = os.urandom(_MARK_SIZE)
            self._files[_base64(stand_in.raw)] = (part, size)
            self.request.message.parts.append(stand_in)

    def restore(self, written: bytes) -> PiecedBody | None:
        """None if the dialect did not write each file once, in order, as plain base64."""
        texts = []
        for mark in self._files:
            if written.count(mark) != 1:
                return None
            text, _, written = written.partition(mark)
            texts.append(text)
        return PiecedBody([*texts, written], list(self._files.values()))


def has_large_file(request: Any) -> bool:
    if type(request) is t.SendMessageRequest:
        for part in request.message.parts:
            if len(part.raw) >= LARGE_FILE:
                return True
    return False


def _without(message: M, name: str) -> M:
    """A copy that lacks one field. To copy all and then clear it would keep that field's memory."""
    return type(message)(**{field.name: value for field, value in message.ListFields() if field.name != name})

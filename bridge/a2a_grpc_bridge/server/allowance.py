"""What one HTTP call draws on the budget: its body as it arrives, inflates and is parsed, and its replies."""

import zlib

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.budget import SMALL, Hold, Stage
from a2a_grpc.guard import account_of
from a2a_grpc.limits import MIB, Limits
from a2a_grpc.weight import ITEM_BYTES
from a2a_grpc_bridge.server.exchange import Exchange, with_status

# A JSON value takes two bytes to send, so a shorter body is small however it parses.
_LIGHT = 2 * SMALL // ITEM_BYTES
# Their replies tell of work that has been done.
OWED = (s.SEND, s.STREAM, s.CANCEL, s.CREATE_PUSH)


class Allowance:
    __slots__ = ("_call", "_limits", "_reply", "_request")

    def __init__(self, limits: Limits, call: s.Call) -> None:
        self._limits = limits
        self._call = call
        self._request: Hold | None = None
        self._reply: Hold | None = None

    async def body(self, exchange: Exchange) -> bytearray:
        """Reads the request. While it waits for room, the server stops reading and the rest stays with the caller."""
        declared = exchange.headers.get("content-length", "")
        if declared.isascii() and declared.isdigit():
            self._check_size(int(declared[:20]))
        body = bytearray()
        more = True
        while more:
            piece, more = await exchange.piece()
            body += piece
            self._check_size(len(body))
            if len(body) >= SMALL:
                await self._grow_to(len(body))
        encoding = exchange.headers.get("content-encoding", "identity")
        if encoding != "identity":
            body = await self._inflated(body, encoding)
        if len(body) >= _LIGHT:
            # Marks inside strings are counted too. A body that really has more values is refused before it is parsed.
            values = min(sum(map(body.count, b",[{")), self._limits.max_values)
            await self._grow_to(len(body) + values * ITEM_BYTES)
        return body

    def _check_size(self, size: int) -> None:
        limit = self._limits.max_message_size
        if size > limit:
            raise with_status(e.ResourceExhaustedError.past("max_message_size", limit, "the request is too large"), 413)

    async def _inflated(self, packed: bytearray, encoding: str) -> bytearray:
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        body = bytearray()
        try:
            for start in range(0, len(packed), SMALL):
                piece = inflater.decompress(packed[start : start + SMALL], MIB)
                while piece:
                    body += piece
                    self._check_size(len(body))
                    await self._grow_to(len(packed) + len(body))
                    piece = inflater.decompress(inflater.unconsumed_tail, MIB)
                if inflater.eof:
                    break
        except zlib.error:
            raise e.InvalidRequestError(f"the body is not gzip or deflate, but says {encoding[:20]!r}") from None
        return body

    async def _grow_to(self, size: int) -> None:
        if size < SMALL:
            return
        if self._request is None:
            self._request = self._limits.budget.hold(account_of(self._call), Stage.REQUEST)
        if size > self._request.size:
            await self._request.reserve(size - self._request.size)

    async def hold_reply(self, size: int, owed: bool) -> None:
        """Counts a large reply or event until `reply_taken`. One that is owed is never refused."""
        self._reply = self._limits.budget.hold(account_of(self._call), Stage.REPLY)
        if owed:
            self._reply.add(size)
        else:
            await self._reply.reserve(size, in_memory=size)

    def reply_taken(self) -> None:
        if self._reply:
            self._reply.release()

    def release(self) -> None:
        self.reply_taken()
        if self._request:
            self._request.release()

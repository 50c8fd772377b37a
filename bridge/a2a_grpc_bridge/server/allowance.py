"""What one HTTP call draws on the budget: its body as it arrives, inflates and is parsed, and its replies."""

import zlib
from contextlib import suppress

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.budget import SMALL, Hold, Stage
from a2a_grpc.guard import account_of
from a2a_grpc.limits import MIB, Limits
from a2a_grpc.transport.wire import SizeLimit
from a2a_grpc.weight import ITEM_BYTES
from a2a_grpc_bridge.server.exchange import Exchange, with_status

# A JSON value takes two bytes to send, so a shorter body is small however it parses.
_LIGHT = 2 * SMALL // ITEM_BYTES
# One HTTP/2 connection can leave thousands of requests half sent. Past this size, each counts as a large one.
_HALF_SENT = 4096


def json_weight(body: bytes | bytearray, limits: Limits) -> int:
    """What JSON text and its parsed form take in memory."""
    if len(body) < _LIGHT:
        return len(body)
    # Marks inside strings are counted too. A body that really has more values is refused before it is parsed.
    values = min(sum(map(body.count, b",[{")), limits.max_values)
    return len(body) + values * ITEM_BYTES


def _check_size(limit: SizeLimit, size: int) -> None:
    if size > limit.size:
        raise with_status(limit.refusal(), 413)


def _check_is_padding(rest: bytes) -> None:
    """A second gzip member would be lost, and the first may pass for the whole message."""
    if rest.strip(b"\0\r\n"):
        raise e.InvalidRequestError("the body goes on after its compressed data; compress it as one piece")


class Allowance:
    __slots__ = ("_call", "_holds", "_limits")

    def __init__(self, limits: Limits, call: s.Call) -> None:
        self._limits = limits
        self._call = call
        self._holds: dict[Stage, Hold] = {}

    def hold(self, stage: Stage) -> Hold:
        if stage not in self._holds:
            self._holds[stage] = self._limits.budget.hold(account_of(self._call), stage)
        return self._holds[stage]

    async def body(self, exchange: Exchange) -> bytearray:
        """A request's JSON, with room for its parsed form."""
        limit = SizeLimit("max_message_size", self._limits.max_message_size)
        body = await self.read(exchange, limit)
        encoding = exchange.headers.get("content-encoding", "identity")
        if encoding != "identity":
            body = await self.inflate(body, encoding, limit)
        if len(body) >= _LIGHT:
            await self._grow_to(json_weight(body, self._limits))
        return body

    async def read(self, exchange: Exchange, limit: SizeLimit) -> bytearray:
        """Reads the request. While it waits for room, the server stops reading and the rest stays with the caller."""
        declared = exchange.headers.get("content-length", "")
        if declared.isascii() and declared.isdigit():
            _check_size(limit, int(declared[:20]))
        body = bytearray()
        while True:
            body += await exchange.piece()
            _check_size(limit, len(body))
            if not exchange.reading:
                break
            await self.await_more(len(body))
        if len(body) >= SMALL:
            await self._grow_to(len(body))
        return body

    async def await_more(self, arrived: int) -> None:
        """Makes room for the part of a request that has come, before more is read."""
        if arrived > _HALF_SENT:
            await self._grow_to(max(arrived, SMALL))

    async def inflate(self, packed: bytes | bytearray, encoding: str, limit: SizeLimit) -> bytearray:
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        body = bytearray()
        with suppress(zlib.error):
            for start in range(0, len(packed), SMALL):
                piece = inflater.decompress(packed[start : start + SMALL], MIB)
                while piece:
                    body += piece
                    _check_size(limit, len(body))
                    await self._grow_to(len(packed) + len(body))
                    piece = inflater.decompress(inflater.unconsumed_tail, MIB)
                if inflater.eof:
                    _check_is_padding(inflater.unused_data + packed[start + SMALL :])
                    break
        # Half of a protobuf message may pass for a whole one.
        if packed and not inflater.eof:
            raise e.InvalidRequestError(f"the body is not gzip or deflate, but says {encoding[:20]!r}")
        return body

    async def _grow_to(self, size: int) -> None:
        if size >= SMALL:
            hold = self.hold(Stage.REQUEST)
            if size > hold.size:
                await hold.reserve(size - hold.size)

    async def hold_reply(self, size: int, owed: bool) -> None:
        """Counts a large reply or event until `reply_taken`. One that is owed is never refused."""
        hold = self.hold(Stage.REPLY)
        if owed:
            hold.add(size)
        else:
            await hold.reserve(size, in_memory=size)

    def reply_taken(self) -> None:
        self.hold(Stage.REPLY).release()

    def release(self) -> None:
        for hold in self._holds.values():
            hold.release()

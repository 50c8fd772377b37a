"""A call on the HTTP port, as a `Wire`."""

from collections.abc import Awaitable, Mapping

from a2a_grpc import errors as e
from a2a_grpc.budget import Hold, Stage
from a2a_grpc.service import Call
from a2a_grpc.transport.wire import Shape, SizeLimit
from a2a_grpc_bridge.server.allowance import Allowance
from a2a_grpc_bridge.server.exchange import Exchange
from a2a_grpc_bridge.server.rpc.envelopes import Envelope, EnvelopeReader
from a2a_grpc_bridge.server.rpc.framings import ENCODINGS, Framing, unfit


class HttpWire:
    __slots__ = ("_allowance", "_exchange", "_framing", "_reader", "call", "codec", "tenant")

    def __init__(self, exchange: Exchange, framing: Framing, call: Call, allowance: Allowance, tenant: str) -> None:
        self.call = call
        self.codec = framing.codec
        self.tenant = tenant
        self._exchange = exchange
        self._framing = framing
        self._allowance = allowance
        self._reader = EnvelopeReader(framing.text)

    async def request(self, limit: SizeLimit) -> bytes | None:
        exchange = self._exchange
        if not self._framing.enveloped:
            encoding = self._encoding()
            body = bytes(await self._allowance.read(exchange, limit))
            return await self._inflated(body, limit) if body and encoding != "identity" else body
        envelope = await self._envelope(limit)
        while exchange.reading and not self._reader.pending:
            self._reader.feed(await exchange.piece())
        if self._reader.pending:
            raise e.InvalidRequestError("the method takes one message, and the request holds more")
        if envelope is None:
            return None
        return await self._inflated(envelope.data, limit) if envelope.compressed else envelope.data

    async def next_request(self, limit: SizeLimit) -> bytes | None:
        while self._exchange.reading and not self._reader.pending:
            try:
                self._reader.feed(await self._exchange.piece())
            except e.ResourceExhaustedError:
                continue  # The listener finds the request slow. But between messages, the caller owes us nothing.
        envelope = await self._envelope(limit)
        if envelope is None:
            return None
        return await self._inflated(envelope.data, limit) if envelope.compressed else envelope.data

    async def _envelope(self, limit: SizeLimit) -> Envelope | None:
        reader = self._reader
        while True:
            if reader.pending:
                envelope = reader.take(limit)
                if envelope:
                    return envelope
                if not self._exchange.reading:
                    raise e.InvalidRequestError("the request ends in the middle of a message")
                await self._allowance.await_more(reader.pending)
            elif not self._exchange.reading:
                return None
            reader.feed(await self._exchange.piece())

    def _encoding(self) -> str:
        framing = self._framing
        encoding = self._exchange.headers.get(framing.encoding_header, "identity")
        if encoding not in ENCODINGS:
            known = ",".join(ENCODINGS)
            self._exchange.reply_headers.append((framing.accept_header.encode(), known.encode()))
            raise e.MethodNotFoundError(f"the compression {encoding[:20]!r} is not served here; use one of {known}")
        return encoding

    async def _inflated(self, data: bytes, limit: SizeLimit) -> bytes:
        encoding = self._encoding()
        if encoding == "identity":
            raise e.InvalidRequestError(f"a message is compressed; {self._framing.encoding_header} does not say how")
        return bytes(await self._allowance.inflate(data, encoding, limit))

    def settle(self, shape: Shape) -> None:
        if shape not in self._framing.shapes:
            raise unfit(shape)

    async def announce(self, headers: Mapping[str, str]) -> None:
        self._exchange.reply_headers += [(name.encode(), value.encode()) for name, value in headers.items()]
        if self._framing.enveloped:  # Or a failure would send them as trailers.
            await self._framing.begin(self._exchange)

    def write(self, data: bytes) -> Awaitable[None]:
        if self._exchange.started:
            return self._exchange.send(self._framing.wrap(data))
        return self._write_first(data)

    async def _write_first(self, data: bytes) -> None:
        await self._framing.begin(self._exchange)
        await self.write(data)

    def hold(self, stage: Stage) -> Hold:
        return self._allowance.hold(stage)

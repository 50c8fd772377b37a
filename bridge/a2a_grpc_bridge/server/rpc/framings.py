"""The framings, by content type. They differ in how a message is wrapped, and in how the end of a call is told."""

import base64

from a2a_grpc.errors import A2AError, ContentTypeNotSupportedError
from a2a_grpc.transport.wire import BINARY, Codec, Shape
from a2a_grpc_bridge import codec as json
from a2a_grpc_bridge.dialects.errors_down import error_headers
from a2a_grpc_bridge.server.exchange import NO_STORE, OWN_HTTP2, TRAILERS, UNBUFFERED, Exchange, with_status
from a2a_grpc_bridge.server.rpc import statuses
from a2a_grpc_bridge.server.rpc.envelopes import CONNECT_END, WEB_TRAILERS, envelope
from a2a_grpc_bridge.server.rpc.json_codec import JSON

ENCODINGS = ("identity", "gzip", "deflate")


class Framing:
    transport: str
    """Its name in logs and metrics."""
    encoding_header: str
    accept_header: str
    shapes = frozenset(Shape)
    """Of the methods that it can call."""
    enveloped = True
    text = False
    needs_trailers = False

    def __init__(self, content_type: str, codec: Codec) -> None:
        self.content_type = content_type.encode()
        self.codec = codec
        self._headers = [(b"content-type", self.content_type), NO_STORE, UNBUFFERED]

    wrap = staticmethod(envelope)

    async def begin(self, exchange: Exchange) -> None:
        await exchange.start(200, self._headers, self.needs_trailers)

    async def end(self, exchange: Exchange, reply: bytes | None, error: A2AError | None, challenge: str) -> None:
        """Sends a unary call's reply, if there is one, and the status."""
        if not exchange.started:
            await self.begin(exchange)
        if reply is not None:
            await exchange.send(self.wrap(reply))
        await exchange.send(self._last(error), more=False)

    def _last(self, error: A2AError | None) -> bytes:
        raise NotImplementedError


class Grpc(Framing):
    transport = "grpc"
    encoding_header = "grpc-encoding"
    accept_header = "grpc-accept-encoding"
    needs_trailers = True

    def __init__(self, content_type: str, codec: Codec) -> None:
        super().__init__(content_type, codec)
        self._headers = [(b"content-type", self.content_type)]

    async def end(self, exchange: Exchange, reply: bytes | None, error: A2AError | None, challenge: str) -> None:
        trailers = statuses.grpc_trailers(error)
        if not exchange.started:
            # Clients retry only a failure that came with no headers. Other servers cannot send that, or nothing else.
            if error and (OWN_HTTP2 in exchange.extensions or TRAILERS not in exchange.extensions):
                await exchange.respond(200, b"", b"", self._headers + trailers)
                return
            await self.begin(exchange)
        await exchange.send(b"" if reply is None else envelope(reply), more=False)
        await exchange.send_trailers(trailers)


class GrpcWeb(Framing):
    transport = "grpc-web"
    encoding_header = Grpc.encoding_header
    accept_header = Grpc.accept_header

    def _last(self, error: A2AError | None) -> bytes:
        lines = [b"%b: %b\r\n" % trailer for trailer in statuses.grpc_trailers(error)]
        return self.wrap(b"".join(lines), WEB_TRAILERS)


class GrpcWebText(GrpcWeb):
    text = True

    @staticmethod
    def wrap(data: bytes, flags: int = 0) -> bytes:
        return base64.b64encode(envelope(data, flags))


class ConnectStream(Framing):
    transport = "connect"
    encoding_header = "connect-content-encoding"
    accept_header = "connect-accept-encoding"
    shapes = frozenset({Shape.STREAM, Shape.DIALOGUE, Shape.UNSETTLED})

    def _last(self, error: A2AError | None) -> bytes:
        return envelope(json.dumps({"error": statuses.connect_error(error)} if error else {}), CONNECT_END)


class ConnectUnary(Framing):
    transport = "connect"
    encoding_header = "content-encoding"
    accept_header = "accept-encoding"
    shapes = frozenset({Shape.UNARY, Shape.UNSETTLED})
    enveloped = False

    async def end(self, exchange: Exchange, reply: bytes | None, error: A2AError | None, challenge: str) -> None:
        if error is None:
            await exchange.respond(200, reply or b"", self.content_type)
        else:
            status = statuses.connect_status(error)
            body = json.dumps(statuses.connect_error(error))
            await exchange.respond(status, body, b"application/json", error_headers(error, status, challenge))


_ROWS: tuple[tuple[type[Framing], str, Codec], ...] = (
    (Grpc, "application/grpc", BINARY),
    (Grpc, "application/grpc+proto", BINARY),
    (Grpc, "application/grpc+json", JSON),
    (GrpcWeb, "application/grpc-web", BINARY),
    (GrpcWeb, "application/grpc-web+proto", BINARY),
    (GrpcWeb, "application/grpc-web+json", JSON),
    (GrpcWebText, "application/grpc-web-text", BINARY),
    (GrpcWebText, "application/grpc-web-text+proto", BINARY),
    (ConnectStream, "application/connect+proto", BINARY),
    (ConnectStream, "application/connect+json", JSON),
    (ConnectUnary, "application/proto", BINARY),
    (ConnectUnary, "application/json", JSON),
)
FRAMINGS = {content_type: kind(content_type, codec) for kind, content_type, codec in _ROWS}
PLAIN_JSON = FRAMINGS["application/json"]


def unfit(shape: Shape) -> A2AError:
    """The refusal of a content type that cannot call a method of this shape."""
    fitting = ", ".join(name for name, known in FRAMINGS.items() if shape in known.shapes)
    return with_status(ContentTypeNotSupportedError(f"Content-Type must be one of {fitting}"), 415)

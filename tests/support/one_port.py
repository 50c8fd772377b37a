"""Callers of the gRPC methods on the HTTP port. All but the text form of gRPC-Web are real libraries."""

import base64
import struct
from contextlib import aclosing, asynccontextmanager
from urllib.parse import unquote

import aiohttp
import grpc
import pyqwest
from connectrpc.client import ConnectClient
from connectrpc.compat import google_protobuf_binary_codec, google_protobuf_json_codec
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from connectrpc.protocol import ProtocolType
from google.protobuf.any_pb2 import Any
from google.rpc.status_pb2 import Status

from a2a_grpc.service import Dispatcher
from a2a_grpc.transport.status import DETAILS_KEY, from_status
from tests.support.calls import Calls, client, running

SERVICE = "lf.a2a.v1.A2AService"
ONE_PORT = {"http2": True, "grpc": "off"}
_CONNECTRPC = {
    "connect": (ProtocolType.CONNECT, google_protobuf_binary_codec, pyqwest.HTTPVersion.HTTP1),
    "connect-json": (ProtocolType.CONNECT, google_protobuf_json_codec, pyqwest.HTTPVersion.HTTP1),
    "connect-h2": (ProtocolType.CONNECT, google_protobuf_binary_codec, pyqwest.HTTPVersion.HTTP2),
    "web": (ProtocolType.GRPC_WEB, google_protobuf_binary_codec, pyqwest.HTTPVersion.HTTP1),
}
FRAMINGS = ("grpc", *_CONNECTRPC, "web-text")


def one_port(agent, **options):
    return running(agent, **ONE_PORT | options)


@asynccontextmanager
async def framed(server, framing, headers=None, prefix=""):
    """As `client`, for one of `FRAMINGS` too."""
    if framing in _CONNECTRPC:
        protocol, codec, version = _CONNECTRPC[framing]
        async with pyqwest.HTTPTransport(http_version=version) as transport:
            http = pyqwest.Client(transport)
            connect = ConnectClient(server.url + prefix, codec=codec(), protocol=protocol, http_client=http)
            yield Calls(_Connectrpc(connect), headers)
    elif framing == "web-text":
        async with aiohttp.ClientSession() as session:
            yield Calls(_WebText(session, server.url + prefix), headers)
    else:
        async with client(server, framing, headers) as calls:
            yield calls


def envelope(data, flags=0):
    return struct.pack(">BI", flags, len(data)) + data


def envelopes(body):
    """The flags and bytes of the whole messages at the start of a `bytearray`, which loses them."""
    while len(body) >= 5 and len(body) >= (end := 5 + int.from_bytes(body[1:5])):
        flags, data = body[0], bytes(body[5:end])
        del body[:end]
        yield flags, data


def _error(code, message, status):
    trailers = grpc.aio.Metadata((DETAILS_KEY, status))
    return from_status(grpc.aio.AioRpcError(code, grpc.aio.Metadata(), trailers, message))


def raise_for(trailers):
    """Raises the error in gRPC's trailers, if there is one."""
    if trailers["grpc-status"] != "0":
        code = next(code for code in grpc.StatusCode if code.value[0] == int(trailers["grpc-status"]))
        raise _error(code, unquote(trailers["grpc-message"]), base64.b64decode(trailers[DETAILS_KEY] + "=="))


def web_trailers(data):
    return dict(line.split(": ", 1) for line in data.decode().splitlines())


class _Connectrpc(Dispatcher):
    def __init__(self, connect):
        self._connect = connect

    def _arguments(self, operation, request, call):
        method = MethodInfo(
            name=operation.name,
            service_name=SERVICE,
            input=operation.request,
            output=operation.response,
            idempotency_level=IdempotencyLevel.UNKNOWN,
            stream_type=StreamType.SERVER_STREAM if operation.streaming else StreamType.UNARY,
        )
        return {"request": request, "method": method, "headers": call.headers}

    def _ours(self, error):
        details = [Any(type_url=f"type.googleapis.com/{d.type_name}", value=d.message_bytes) for d in error.details]
        code = grpc.StatusCode[error.code.name.replace("CANCELED", "CANCELLED")]
        return _error(code, error.message, Status(details=details).SerializeToString())

    async def unary(self, operation, request, call):
        try:
            return await self._connect.execute_unary(**self._arguments(operation, request, call))
        except ConnectError as error:
            raise self._ours(error) from error

    async def stream(self, operation, request, call):
        try:
            async with aclosing(
                self._connect.execute_server_stream(**self._arguments(operation, request, call))
            ) as got:
                async for event in got:
                    yield event
        except ConnectError as error:
            raise self._ours(error) from error


class _WebText(Dispatcher):
    def __init__(self, session, url):
        self._session = session
        self._url = url

    async def unary(self, operation, request, call):
        (reply,) = [reply async for reply in self.stream(operation, request, call)]
        return reply

    async def stream(self, operation, request, call):
        data = envelope(request.SerializeToString())
        text = base64.b64encode(data[:4]) + base64.b64encode(data[4:])  # A sender may pad anywhere.
        headers = {"content-type": "application/grpc-web-text", **call.headers}
        async with self._session.post(f"{self._url}/{SERVICE}/{operation.name}", data=text, headers=headers) as reply:
            assert (reply.status, reply.content_type) == (200, "application/grpc-web-text")
            text, body = b"", bytearray()
            async for piece in reply.content.iter_any():
                text += piece
                whole = len(text) - len(text) % 4
                body += b"".join(base64.b64decode(run + b"==") for run in text[:whole].split(b"="))
                text = text[whole:]
                for flags, data in envelopes(body):
                    if flags:
                        raise_for(web_trailers(data))
                        return
                    yield operation.response.FromString(data)
        raise AssertionError("the reply has no trailers")

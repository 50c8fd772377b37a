"""A blocking client of the operators' service: gRPC for a `grpc(s)://` address, and Connect for an HTTP one."""

import asyncio
import base64
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

import grpc
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc.error_details_pb2 import ErrorInfo
from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.service import Call
from a2a_grpc.transport.client import parse_address
from a2a_grpc.transport.network import channel_credentials, open_channel
from a2a_grpc.transport.status import from_status
from a2a_grpc.types import admin as a
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.cli.calling.options import Options
from a2a_grpc_bridge.cli.calling.reaching import credentials, place_of, trust
from a2a_grpc_bridge.remote.http.peer import HttpPeer

_SERVICE = "a2agrpc.admin.v1.AdminService"
_BAD_ADDRESS = "--server: write the server's address, as http(s)://HOST:PORT or grpc(s)://HOST:PORT"


class _Binding(Protocol):
    async def ask(self, method: str, request: Message, reply: Message, call: Call) -> None:
        """Fills `reply`."""

    async def close(self) -> None: ...


class _Grpc:
    def __init__(self, address: str, tls: grpc.ChannelCredentials | None) -> None:
        target, is_secure = parse_address(address)
        self._channel = open_channel(target, (tls or channel_credentials()) if is_secure else None)

    async def ask(self, method: str, request: Message, reply: Message, call: Call) -> None:
        rpc: Any = self._channel.unary_unary(f"/{_SERVICE}/{method}")
        metadata = tuple(call.headers.items())
        try:
            reply.ParseFromString(await rpc(request.SerializeToString(), timeout=call.remaining(), metadata=metadata))
        except grpc.aio.AioRpcError as failure:
            raise from_status(failure) from None

    async def close(self) -> None:
        await self._channel.close()


class _Connect:
    def __init__(self, address: str, tls: ssl.SSLContext | None, limit: int) -> None:
        self._url = URL(address)
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise ValueError
        self._peer = HttpPeer(limit, tls)

    async def ask(self, method: str, request: Message, reply: Message, call: Call) -> None:
        headers = {**call.headers, "content-type": "application/json", "connect-protocol-version": "1"}
        body = codec.dumps(json_format.MessageToDict(request))
        try:
            document = await self._peer.fetch("POST", self._url / _SERVICE / method, headers, body, call)
        except e.A2AError as error:
            raise _from_connect(error) from None
        if type(document) is not dict:
            raise json_format.ParseError
        json_format.ParseDict(document, reply, ignore_unknown_fields=True)

    async def close(self) -> None:
        await self._peer.close()


def _from_connect(error: e.A2AError) -> e.A2AError:
    """`HttpPeer` knows only A2A's forms of an error, and keeps any other body in the details."""
    with suppress(LookupError, TypeError, ValueError, DecodeError):
        body = error.details[0]["value"]
        info = ErrorInfo.FromString(base64.b64decode(body["details"][0]["value"] + "=="))
        return e.restore(str(body["message"]), [{"@type": e.ERROR_INFO, "reason": info.reason, "domain": info.domain}])
    if error.metadata.get(e.HTTP_STATUS) == str(e.MethodNotFoundError.http_status):
        return e.MethodNotFoundError()
    return error


async def _bind(options: Options) -> _Binding:
    address = place_of(options.agent_card.strip())
    if isinstance(address, Path):
        raise e.SetupError(_BAD_ADDRESS)
    tls, grpc_tls = trust(options)
    try:
        if address.startswith("grpc"):
            return _Grpc(address, grpc_tls)
        return _Connect(address, tls, options.max_message_size)
    except ValueError:
        raise e.SetupError(_BAD_ADDRESS) from None


class Server:
    def __init__(self, runner: asyncio.Runner, binding: _Binding, options: Options) -> None:
        self._runner = runner
        self._binding = binding
        self._timeout = options.timeout
        self._headers, _ = credentials(options, t.AgentCard())

    def ask(self, request: Message) -> Any:
        """Calls the method whose request this is."""
        method = type(request).__name__.removesuffix("Request")
        reply = getattr(a, f"{method}Response")()
        call = Call(headers=self._headers, deadline=self._timeout and time.monotonic() + self._timeout)
        try:
            self._runner.run(self._binding.ask(method, request, reply, call))
        except (DecodeError, json_format.ParseError):
            raise e.InvalidAgentResponseError("the reply is not from the operators' service") from None
        return reply

    def pages(self, request: Any) -> Iterator[Any]:
        while True:
            page = self.ask(request)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token


@contextmanager
def connected(options: Options) -> Iterator[Server]:
    with asyncio.Runner() as runner:
        binding = runner.run(_bind(options))
        try:
            yield Server(runner, binding, options)
        finally:
            runner.run(binding.close())

"""`A2AService` clients for JSON-RPC, in any dialect, and for HTTP+JSON."""

import re
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

import orjson
from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.values import FieldError
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects import V02, V1
from a2a_grpc_bridge.dialects.cards_up import card_up
from a2a_grpc_bridge.dialects.errors_up import read_error
from a2a_grpc_bridge.dialects.v02 import EXTENDED_CARD_PATH
from a2a_grpc_bridge.remote.http import HttpPeer


def decode_reply(data: Any, operation: s.AnyOperation) -> Any:
    if operation is s.DELETE_PUSH:
        return operation.response()
    try:
        return codec.decode(data, operation.response(), exact=False)
    except FieldError as error:
        raise e.InvalidAgentResponseError(f"the agent's reply to {operation.name} is wrong: {error}") from None


def _headers(operation: s.AnyOperation, call: s.Call, version: str) -> dict[str, str]:
    accept = "text/event-stream" if operation.streaming else "application/json"
    return s.outgoing_headers(call, version) | {"content-type": "application/json", "accept": accept}


def _below(url: URL, path: str) -> URL:
    return url.with_path(url.raw_path.rstrip("/") + path, encoded=True, keep_query=True)


class JsonRpcClient(s.Dispatcher):
    def __init__(self, peer: HttpPeer, url: URL, dialect: type[V1]) -> None:
        self._peer = peer
        self._url = url
        self._dialect = dialect

    def _prepare(self, operation: s.AnyOperation, request: Any, call: s.Call) -> tuple[V1, URL, dict[str, str], bytes]:
        dialect = self._dialect(upstream=True, task_id=call.new_task_id)
        if operation not in dialect.methods:
            raise e.UnsupportedOperationError(f"the agent speaks A2A {dialect.version}, which has no {operation.name}")
        params = dialect.params_down(operation, codec.encode(request))
        body = orjson.dumps({"jsonrpc": "2.0", "id": 1, "method": dialect.methods[operation], "params": params})
        url = _below(self._url, dialect.paths[operation]) if dialect.paths else self._url
        return dialect, url, _headers(operation, call, dialect.version), body

    async def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        if operation is s.EXTENDED_CARD and self._dialect is V02:
            url, headers = _below(self._url, EXTENDED_CARD_PATH), _headers(operation, call, V02.version)
            return decode_reply(card_up(await self._peer.fetch("GET", url, headers, None, call)), operation)
        dialect, url, headers, body = self._prepare(operation, request, call)
        reply = await self._peer.fetch("POST", url, headers, body, call)
        if type(reply) is not dict or ("result" not in reply and not reply.get("error") and "jsonrpc" not in reply):
            raise e.InvalidAgentResponseError("the agent's reply is not JSON-RPC")
        result = _result(reply, dialect)
        return decode_reply({} if result is None else dialect.result_up(operation, result), operation)

    async def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        dialect, url, headers, body = self._prepare(operation, request, call)
        async with aclosing(self._peer.events("POST", url, headers, body, call)) as replies:
            async for reply in replies:
                yield decode_reply(dialect.result_up(operation, _result(reply, dialect)), operation)


def _result(reply: Any, dialect: V1) -> Any:
    """Reply ids are not checked: each call has its own HTTP exchange, and some agents get them wrong."""
    if type(reply) is not dict:
        return reply
    if reply.get("error"):
        raise read_error(reply["error"], 200, dialect.errors)
    if "result" in reply:
        return reply["result"]
    # Some agents send events as notifications, and some with no envelope.
    return reply.get("params") if "jsonrpc" in reply else reply


class RestClient(s.Dispatcher):
    def __init__(self, peer: HttpPeer, url: URL) -> None:
        self._peer = peer
        self._url = url

    def _prepare(
        self, operation: s.AnyOperation, request: Any, call: s.Call
    ) -> tuple[str, URL, dict[str, str], bytes | None, s.Call]:
        params = codec.encode(request)

        def segment(match: re.Match[str]) -> str:
            text = quote(params.pop(match[1], ""), safe="")
            return text if text.strip(".") else text.replace(".", "%2E")  # An id never climbs the path.

        url = _below(self._url, re.sub(r"\{(\w+)\}", segment, ("/{tenant}" if request.tenant else "") + operation.path))
        headers = _headers(operation, call, "1.0")
        if operation.verb == "POST":
            return operation.verb, url, headers, orjson.dumps(params), call
        query = {name: str(value).lower() if type(value) is bool else value for name, value in params.items()}
        return operation.verb, url.extend_query(query), headers, None, call

    async def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        return _rest_reply(await self._peer.fetch(*self._prepare(operation, request, call)), operation)

    async def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        async with aclosing(self._peer.events(*self._prepare(operation, request, call))) as replies:
            async for reply in replies:
                yield _rest_reply(reply, operation)


def _rest_reply(reply: Any, operation: s.AnyOperation) -> Any:
    if type(reply) is dict and reply.get("error"):
        raise read_error(reply["error"], 200)
    return decode_reply(reply, operation)

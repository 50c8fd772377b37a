"""The ASGI app: routes a request to a page or a binding, and runs the call."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any
from urllib.parse import unquote

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.limits import Limits
from a2a_grpc.validation import check_body
from a2a_grpc.values import FieldError
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.server.browser import BrowserPolicy
from a2a_grpc_bridge.server.exchange import Exchange, Receive, Scope, Send
from a2a_grpc_bridge.server.jsonrpc import JsonRpc
from a2a_grpc_bridge.server.rest import Rest, is_route

logger = logging.getLogger("a2a_grpc")
Page = Callable[[Exchange, str], Awaitable[None]]
"""Answers a GET, given the tenant in the path."""
_TIMEOUT = re.compile(r"([0-9]{1,8})([HMSmun])")
_UNITS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}


class HttpApp:
    def __init__(
        self,
        service: s.A2AService,
        limits: Limits,
        *,
        pages: Mapping[str, Page],
        policy: BrowserPolicy,
        identify: Callable[[s.Call], Awaitable[None]] | None = None,
        challenge: str = "Bearer",
        on_unread: Callable[[s.Call, e.A2AError], None] = lambda call, error: None,
    ) -> None:
        """`on_unread` hears of requests that are refused before the service sees them."""
        self._on_unread = on_unread
        self._service = service
        self._limits = limits
        self._pages = pages
        self._policy = policy
        self._identify = identify
        self._challenge = challenge.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        path, method = exchange.path, scope["method"]
        prefix, _, rest = path[1:].partition("/")
        jsonrpc = method == "POST" and not rest and not (prefix and is_route(path))
        binding = JsonRpc() if jsonrpc else Rest(exchange)
        try:
            self._policy.check(exchange)
            if method == "OPTIONS":
                await exchange.respond(204, b"", b"")
            elif method in ("GET", "HEAD") and path in self._pages:
                await self._pages[path](exchange, "")
            elif method in ("GET", "HEAD") and f"/{rest}" in self._pages and prefix != "tasks":
                await self._pages[f"/{rest}"](exchange, unquote(prefix))
            else:
                await self._call(exchange, binding, unquote(prefix) if jsonrpc else "")
        except e.A2AError as error:
            await self._fail(exchange, binding, error)
        except Exception:
            logger.exception("a request failed")
            await self._fail(exchange, binding, e.InternalError("the server failed; its log has the details"))

    async def _fail(self, exchange: Exchange, binding: JsonRpc | Rest, error: e.A2AError) -> None:
        status, body = binding.failure(error)
        if exchange.started or (status == 200 and binding.errors_are_events):
            name = b"" if binding.errors_are_events else b"event: error\n"
            await exchange.write(b"%bdata: %b\n\n" % (name, body), more=False)
        else:
            headers = [(b"www-authenticate", self._challenge)] if status == 401 else []
            await exchange.respond(status, body, binding.content_type, headers)

    async def _call(self, exchange: Exchange, binding: JsonRpc | Rest, tenant: str) -> None:
        headers, scope = exchange.headers, exchange.scope
        call = s.Call(
            headers=headers,
            extensions=s.extensions_in(headers),
            transport=binding.transport,
            peer=(scope.get("client") or ("",))[0],
            certificate=scope.get("a2a_grpc.certificate", b""),
        )
        if "grpc-timeout" in headers and (timeout := _TIMEOUT.fullmatch(headers["grpc-timeout"])):
            call.deadline = time.monotonic() + int(timeout[1]) * _UNITS[timeout[2]]
        if self._identify:
            await self._identify(call)
        try:
            operation, request = await self._read(exchange, binding, tenant, call)
        except e.A2AError as error:
            self._on_unread(call, error)
            raise
        if call.deadline is None:
            return await self._answer(exchange, binding, operation, request, call)
        try:
            async with asyncio.timeout(call.remaining()):
                return await self._answer(exchange, binding, operation, request, call)
        except TimeoutError:
            raise e.DeadlineExceededError("the call's deadline has passed") from None

    async def _read(
        self, exchange: Exchange, binding: JsonRpc | Rest, tenant: str, call: s.Call
    ) -> tuple[s.AnyOperation, Any]:
        body = await exchange.body(self._limits.max_message_size)
        check_body(body, self._limits)
        operation, params = binding.read(exchange, body, call)
        try:
            request = codec.decode(params, operation.request(), exact=True)
        except FieldError as error:
            raise e.InvalidParamsError.at(error.path, error.problem) from None
        if operation is s.EXTENDED_CARD:
            call.origin = exchange.origin
        if tenant:
            if request.tenant not in ("", tenant):
                raise e.InvalidParamsError.at("tenant", "differs from the one in the path")
            request.tenant = tenant
        return operation, request

    async def _answer(
        self,
        exchange: Exchange,
        binding: JsonRpc | Rest,
        operation: s.AnyOperation,
        request: Any,
        call: s.Call,
    ) -> None:
        def announce() -> None:
            exchange.reply_headers.append(
                (s.extension_header(call.version).encode(), ",".join(call.activated).encode())
            )

        async def frames() -> AsyncGenerator[bytes, None]:
            async with aclosing(binding.ending(answer)) as events:
                async for event in events:
                    if call.activated and not exchange.started:
                        announce()
                    yield binding.frame(event)

        answer = operation.on(binding.adapt(self._service), request, call)
        if not operation.streaming:
            body = binding.result(operation, await answer)
            if call.activated:
                announce()
            await exchange.respond(200, body, binding.content_type)
        elif await exchange.stream(frames()):
            await exchange.write(b"", more=False)

"""The ASGI app: routes a request to a page or a binding, and runs the call."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.values import FieldError
from a2a_grpc_bridge.dialects.errors_down import error_headers
from a2a_grpc_bridge.server import bindings
from a2a_grpc_bridge.server.binding import Binding, Site
from a2a_grpc_bridge.server.browser import BrowserPolicy
from a2a_grpc_bridge.server.departures import CallerLeftError, Departures
from a2a_grpc_bridge.server.exchange import NO_STORE, Exchange, Receive, Scope, Send
from a2a_grpc_bridge.server.pages import Pages

logger = logging.getLogger("a2a_grpc")
_TIMEOUT = re.compile(r"([0-9]{1,8})([HMSmun])")
_UNITS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}


def _call_of(exchange: Exchange, binding: Binding) -> s.Call:
    headers = exchange.headers
    call = s.Call(
        headers=headers,
        extensions=s.extensions_in(headers),
        transport=binding.transport,
        peer=exchange.peer,
        certificate=exchange.scope.get("a2a_grpc.certificate", b""),
    )
    if "grpc-timeout" in headers and (timeout := _TIMEOUT.fullmatch(headers["grpc-timeout"])):
        call.deadline = time.monotonic() + int(timeout[1]) * _UNITS[timeout[2]]
    return call


def _announce_extensions(exchange: Exchange, call: s.Call) -> None:
    exchange.reply_headers.append((s.extension_header(call.version).encode(), ",".join(call.activated).encode()))


async def _frames(exchange: Exchange, binding: Binding, events: s.Stream, call: s.Call) -> AsyncGenerator[bytes, None]:
    async with aclosing(events):
        async for event in events:
            if call.activated and not exchange.started:
                _announce_extensions(exchange, call)
            yield binding.frame(event)


class HttpApp:
    def __init__(
        self,
        service: s.A2AService,
        site: Site,
        *,
        pages: Pages,
        policy: BrowserPolicy,
        identify: Callable[[s.Call], Awaitable[None]] | None = None,
        challenge: str = "Bearer",
        on_unread: Callable[[s.Call, e.A2AError], None] = lambda call, error: None,
    ) -> None:
        """`on_unread` hears of requests that are refused before the service sees them."""
        self._service = service
        self._site = site
        self._pages = pages
        self._policy = policy
        self._identify = identify
        self._challenge = challenge
        self._on_unread = on_unread
        self._departures = Departures()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        binding = bindings.choose(exchange, self._site)
        try:
            self._policy.check(exchange)
            if exchange.method == "OPTIONS":
                await exchange.respond(204, b"", b"")
            elif page := self._pages.find(exchange):
                await page
            else:
                await self._call(exchange, binding)
        except CallerLeftError:
            # Nobody reads this, but a server or middleware takes a missing reply for a fault of ours.
            await exchange.respond(499, b"", b"")
        except e.A2AError as error:
            await self._fail(exchange, binding, error)
        except Exception:
            logger.exception("a request failed")
            await self._fail(exchange, binding, e.InternalError("the server failed; its log has the details"))

    async def _fail(self, exchange: Exchange, binding: Binding, error: e.A2AError) -> None:
        status, body = binding.failure(error)
        if exchange.started or (status == 200 and binding.errors_are_events):
            await exchange.write(binding.failure_frame(error), more=False)
        else:
            headers = [NO_STORE, *error_headers(error, status, self._challenge)]
            await exchange.respond(status, body, binding.content_type, headers)

    async def _call(self, exchange: Exchange, binding: Binding) -> None:
        call = _call_of(exchange, binding)
        if self._identify:
            await self._identify(call)
        try:
            operation, request = await self._read(exchange, binding, call)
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

    async def _read(self, exchange: Exchange, binding: Binding, call: s.Call) -> tuple[s.AnyOperation, Any]:
        body = await exchange.body(self._site.limits.max_message_size)
        try:
            operation, request = binding.request(body, call)
        except FieldError as error:
            raise e.InvalidParamsError.at(error.path, error.problem) from None
        if operation is s.EXTENDED_CARD:
            call.origin = exchange.origin
        return operation, request

    async def _answer(
        self, exchange: Exchange, binding: Binding, operation: s.AnyOperation, request: Any, call: s.Call
    ) -> None:
        answer = binding.run(self._service, operation, request, call)
        if operation.streaming:
            caller_stayed = await exchange.stream(_frames(exchange, binding, answer, call))
            if caller_stayed:
                await exchange.write(b"", more=False)
            return
        body = binding.result(operation, await self._departures.attend(exchange, answer))
        if call.activated:
            _announce_extensions(exchange, call)
        if exchange.method == "GET":  # No cache keeps the reply to another verb.
            exchange.reply_headers.append(NO_STORE)
        await exchange.respond(200, body, binding.content_type)

"""The ASGI app: routes a request to a page or a binding, and runs the call."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.budget import SMALL
from a2a_grpc.transport.handler import OWED
from a2a_grpc.values import FieldError
from a2a_grpc_bridge.dialects.errors_down import error_headers
from a2a_grpc_bridge.remote.tracebacks import without_frames
from a2a_grpc_bridge.security.challenges import challenge_for
from a2a_grpc_bridge.server import bindings
from a2a_grpc_bridge.server.allowance import Allowance
from a2a_grpc_bridge.server.binding import Binding, SelfServing, Site, call_of
from a2a_grpc_bridge.server.browser import BrowserPolicy
from a2a_grpc_bridge.server.departures import CallerLeftError, Departures
from a2a_grpc_bridge.server.event_streams import EventStreams
from a2a_grpc_bridge.server.exchange import NO_STORE, REFUSAL, Exchange, Receive, Scope, Send
from a2a_grpc_bridge.server.pages import Pages

logger = logging.getLogger("a2a_grpc")
_CALLER_LEFT = 499


def _announce_extensions(exchange: Exchange, call: s.Call) -> None:
    exchange.reply_headers.append((s.extension_header(call.version).encode(), ",".join(call.activated).encode()))


async def _frames(
    exchange: Exchange, binding: Binding, events: s.Stream, call: s.Call, allowance: Allowance, owed: bool
) -> AsyncGenerator[bytes, None]:
    """`owed` is for the first event, which may tell of work that has been done."""
    async with aclosing(events):
        async for event in events:
            if call.activated and not exchange.started:
                _announce_extensions(exchange, call)
            frame = binding.frame(event)
            if len(frame) < SMALL:
                yield frame
            else:
                try:
                    await allowance.hold_reply(len(frame), owed)
                    yield frame
                finally:
                    allowance.reply_taken()
                    del frame  # Or a refusal's traceback would keep it, for as many readers as are refused at once.
            owed = False


class HttpApp:
    def __init__(
        self,
        service: s.A2AService,
        site: Site,
        *,
        pages: Pages,
        policy: BrowserPolicy,
        greet: Callable[[s.Call, str], Awaitable[None] | None],
        on_unread: Callable[[s.Call, e.A2AError], None] = lambda call, error: None,
    ) -> None:
        """`greet` is given each call, and the tenant in its path, before the body is read. It may authenticate.

        `on_unread` hears of requests that are refused before the service sees them.
        """
        self._service = service
        self._site = site
        self._pages = pages
        self.policy = policy
        self._greet = greet
        self.challenge = "Bearer"
        self._on_unread = on_unread
        self._departures = Departures()
        self._event_streams = EventStreams()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        binding = bindings.choose(exchange, self._site)
        try:
            self.policy.check(exchange)
            if REFUSAL in scope:
                raise scope.pop(REFUSAL)
            if isinstance(binding, SelfServing):
                await binding.serve(self._departures)
            elif exchange.method == "OPTIONS":
                await exchange.respond(204, b"", b"")
            elif page := self._pages.find(exchange):
                exchange.is_accounted_for = True
                await page
            else:
                await self._call(exchange, binding)
        except CallerLeftError:
            # Nobody reads this, but a server or middleware takes a missing reply for a fault of ours.
            if not exchange.started:
                await exchange.respond(_CALLER_LEFT, b"", b"")
        except e.A2AError as error:
            if not exchange.is_accounted_for:
                transport = "http" if isinstance(binding, SelfServing) else binding.transport
                self._on_unread(call_of(exchange, transport), error)
            await self._fail(exchange, binding, without_frames(error))
        except Exception:
            logger.exception("a request failed")
            await self._fail(exchange, binding, e.InternalError("the server failed; its log has the details"))

    async def _fail(self, exchange: Exchange, binding: Binding | SelfServing, error: e.A2AError) -> None:
        challenge = challenge_for(error, exchange.headers, self.challenge)
        if isinstance(binding, SelfServing):
            await binding.fail(error, challenge)
            return
        status, body = binding.failure(error)
        if exchange.started or (status == 200 and binding.errors_are_events):
            await exchange.write(binding.failure_frame(error), more=False)
        else:
            headers = [NO_STORE, *error_headers(error, status, challenge)]
            await exchange.respond(status, body, binding.content_type, headers)

    async def _call(self, exchange: Exchange, binding: Binding) -> None:
        call = call_of(exchange, binding.transport)
        call.operation = binding.operation
        identifying = self._greet(call, binding.tenant)
        if identifying:
            await identifying
        allowance = Allowance(self._site.limits, call)
        try:
            operation, request = await self._read(exchange, binding, call, allowance)
            answer = binding.run(self._service, operation, request, call)
            del request  # The service may be done with it long before the call ends.
            if call.deadline is None:
                return await self._answer(exchange, binding, operation, answer, call, allowance)
            try:
                async with asyncio.timeout(call.remaining()):
                    return await self._answer(exchange, binding, operation, answer, call, allowance)
            except TimeoutError:
                if exchange.started and not operation.streaming:
                    return None  # The reader was too slow for a large reply, which nothing can follow.
                raise e.DeadlineExceededError("the call's deadline has passed") from None
        finally:
            allowance.release()

    async def _read(
        self, exchange: Exchange, binding: Binding, call: s.Call, allowance: Allowance
    ) -> tuple[s.AnyOperation, Any]:
        try:
            try:
                operation, request = binding.request(await allowance.body(exchange), call)
            except FieldError as error:
                raise e.InvalidParamsError.at(error.path, error.problem) from None
        except e.A2AError as error:
            self._on_unread(call, error)
            raise
        if operation is s.EXTENDED_CARD:
            call.origin = exchange.origin
        return operation, request

    async def _answer(
        self,
        exchange: Exchange,
        binding: Binding,
        operation: s.AnyOperation,
        answer: Any,
        call: s.Call,
        allowance: Allowance,
    ) -> None:
        if operation.streaming:
            frames = _frames(exchange, binding, answer, call, allowance, operation in OWED)
            caller_stayed = await self._event_streams.send(exchange, frames)
            if caller_stayed:
                await exchange.write(b"", more=False)
            return
        body = binding.result(operation, await self._departures.attend(exchange, answer))
        if len(body) >= SMALL:
            await allowance.hold_reply(len(body), operation in OWED)
        if call.activated:
            _announce_extensions(exchange, call)
        if exchange.method == "GET":  # No cache keeps the reply to another verb.
            exchange.reply_headers.append(NO_STORE)
        await exchange.respond(200, body, binding.content_type)

"""Claims a request for a gRPC method, and runs it."""

import asyncio
import re
import time
from urllib.parse import unquote

from a2a_grpc import errors as e
from a2a_grpc.transport.wire import Procedure
from a2a_grpc_bridge.server.allowance import Allowance
from a2a_grpc_bridge.server.binding import SelfServing, Site, call_of
from a2a_grpc_bridge.server.departures import Departures
from a2a_grpc_bridge.server.exchange import OWN_HTTP2, TRAILERS, Exchange
from a2a_grpc_bridge.server.rpc.framings import FRAMINGS, PLAIN_JSON, Framing, unfit
from a2a_grpc_bridge.server.rpc.http_wire import HttpWire
from a2a_grpc_bridge.server.rpc.statuses import NOT_A_CALL

_MILLISECONDS = re.compile(r"[0-9]{1,10}")


def claim(exchange: Exchange, site: Site) -> SelfServing | None:
    """A method's path may follow an agent's name, as every other path may."""
    path = exchange.path
    if "." not in path or exchange.method == "OPTIONS":
        return None
    tenant = ""
    procedure = site.methods.find(path)
    if procedure is None:
        tenant, _, rest = path[1:].partition("/")
        procedure = site.methods.find(f"/{rest}")
    content_type = exchange.headers.get("content-type", "")
    framing = FRAMINGS.get(content_type) or FRAMINGS.get(content_type.partition(";")[0].strip().lower())
    if procedure is None and framing in (None, PLAIN_JSON):
        return None
    return RpcCall(exchange, site, framing, procedure, tenant and unquote(tenant))


class RpcCall(SelfServing):
    __slots__ = ("_exchange", "_framing", "_procedure", "_site", "_tenant")

    def __init__(
        self, exchange: Exchange, site: Site, framing: Framing | None, procedure: Procedure | None, tenant: str
    ) -> None:
        self._exchange = exchange
        self._site = site
        self._framing = framing
        self._procedure = procedure
        self._tenant = tenant

    def _checked(self) -> tuple[Framing, Procedure]:
        exchange = self._exchange
        framing = self._framing
        procedure = self._procedure
        if exchange.method != "POST":
            raise exchange.wrong_verb(["POST"])
        if procedure is None:
            raise e.MethodNotFoundError(f"there is no method {exchange.path[:200]}")
        if framing is None or procedure.shape not in framing.shapes:
            raise unfit(procedure.shape)
        if framing.needs_trailers and TRAILERS not in exchange.extensions:
            raise e.MethodNotFoundError("gRPC needs HTTP/2 with trailers; see the option http2, or use gRPC-Web")
        return framing, procedure

    async def serve(self, departures: Departures) -> None:
        framing, procedure = self._checked()
        exchange = self._exchange
        call = call_of(exchange, framing.transport)
        timeout = exchange.headers.get("connect-timeout-ms")
        if timeout and _MILLISECONDS.fullmatch(timeout):
            call.deadline = time.monotonic() + int(timeout) / 1000
        if exchange.path.endswith("Card"):  # Only a card says where the caller reached us.
            call.origin = exchange.origin
        allowance = Allowance(self._site.limits, call)
        try:
            answer = procedure.run(HttpWire(exchange, framing, call, allowance, self._tenant))
            if OWN_HTTP2 not in exchange.extensions:
                answer = departures.attend(exchange, answer)
            if call.deadline is None:
                await framing.end(exchange, await answer, None, "")
            else:
                async with asyncio.timeout(call.remaining()):
                    await framing.end(exchange, await answer, None, "")
        except TimeoutError:
            raise e.DeadlineExceededError("the call's deadline has passed") from None
        finally:
            allowance.release()

    async def fail(self, error: e.A2AError, challenge: str) -> None:
        if self._exchange.cut_short:
            return  # No status could be read after half a message. The server breaks the reply off.
        framing = None if error.http_status in NOT_A_CALL else self._framing
        await (framing or PLAIN_JSON).end(self._exchange, None, error, challenge)

"""HTTP toward an agent: replies within a limit, redirects kept to one origin, and failures as typed errors."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Mapping
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.http_exceptions import ContentEncodingError
from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc.limits import Limits
from a2a_grpc.service import Call, extensions_in
from a2a_grpc.validation import check_body
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.errors_up import read_error
from a2a_grpc_bridge.remote.sse import EventParser

_REDIRECTS = frozenset({301, 302, 303, 307, 308})
# In a burst of thousands on a busy machine, a connection can wait its turn for more than ten seconds.
_CONNECT_SECONDS = 30
_NO_DEADLINE = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS)
# The size of an error page that is still worth reading.
MAX_ERROR_SIZE = 1024 * 1024
# However much a compressed reply inflates to, it is taken in pieces of this size.
_READ_SIZE = 256 * 1024
_NOTHING = object()


class NotSentError(e.UnavailableError):
    """No connection was made, so the agent has certainly not seen the request."""


class HttpPeer:
    def __init__(self, limit: int, tls: ssl.SSLContext | None = None, follow: bool = False) -> None:
        self._limit = limit
        # A task holds its request, often twice, and more besides.
        self._room = Limits(max_message_size=4 * limit)
        self._follow = follow
        self._responses: WeakSet[aiohttp.ClientResponse] = WeakSet()
        self._session = aiohttp.ClientSession(
            # Idle connections are let go before a server would close them, since a send cannot be tried twice.
            connector=aiohttp.TCPConnector(limit=0, ssl=tls or True, keepalive_timeout=1.5),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def _open(
        self, verb: str, url: URL, headers: Mapping[str, str], body: bytes | None, call: Call
    ) -> aiohttp.ClientResponse:
        timeout = _NO_DEADLINE
        if (remaining := call.remaining()) is not None:
            timeout = aiohttp.ClientTimeout(total=remaining, sock_connect=_CONNECT_SECONDS, ceil_threshold=float("inf"))
            headers = {**headers, "grpc-timeout": f"{min(int(remaining * 1000) + 1, 99_999_999)}m"}
        for _ in range(5):
            response = await self._session.request(
                verb, url, headers=headers, data=body, timeout=timeout, allow_redirects=False
            )
            if response.status not in _REDIRECTS or "location" not in response.headers:
                self._responses.add(response)
                if call.extensions:
                    names = ("a2a-extensions", "x-a2a-extensions")
                    call.activated = extensions_in({name: response.headers.get(name, "") for name in names})
                return response
            response.release()
            target = url.join(URL(response.headers["location"]))
            if response.status == 303 and body is not None:
                break  # The agent has acted on the request, so it must not be sent again.
            if target.origin() != url.origin() and not self._follow:
                raise e.UnavailableError(f"the agent redirects to {target.origin()}; allow that with --follow")
            url = target
        raise e.InvalidAgentResponseError("the agent's redirects lead nowhere")

    async def _read(self, response: aiohttp.ClientResponse) -> Any:
        """The JSON of a whole reply. A failed reply that holds none raises what its status means."""
        limit = self._limit if response.ok else min(self._limit, MAX_ERROR_SIZE)
        chunks, size = [], response.content_length or 0
        if size <= limit:
            size = 0
            while size <= limit and not response.content.at_eof():
                chunks.append(await response.content.read(_READ_SIZE))
                size += len(chunks[-1])
        if size > limit and response.ok:
            raise e.ResourceExhaustedError.past("max_message_size", limit, "the agent's reply is too large")
        check_body(data := b"".join(chunks), self._room)
        try:
            body = codec.loads(data or (b"{}" if response.ok else b""))
        except ValueError:
            if response.ok:
                raise e.InvalidAgentResponseError(f"the agent's reply is not JSON ({response.content_type})") from None
            body = None
        if not response.ok:
            raise read_error(body.get("error") if type(body) is dict else None, response.status)
        return body

    async def fetch(self, verb: str, url: URL, headers: Mapping[str, str], body: bytes | None, call: Call) -> Any:
        try:
            async with await self._open(verb, url, headers, body, call) as response:
                return await self._read(response)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _typed(error) from None

    async def events(
        self, verb: str, url: URL, headers: Mapping[str, str], body: bytes | None, call: Call
    ) -> AsyncGenerator[Any, None]:
        """The JSON of each event. A plain reply, often an error, counts as the only event."""
        try:
            async with await self._open(verb, url, headers, body, call) as response:
                if not response.ok or response.content_type != "text/event-stream":
                    yield await self._read(response)
                    return
                parser = EventParser(self._limit)
                while chunk := await response.content.read(_READ_SIZE):
                    for data in parser.feed(chunk):
                        if (event := self._event(data)) is not _NOTHING:
                            yield event
                    if len(chunk) > 32_768:
                        await asyncio.sleep(0)  # An agent that floods us must not hold the loop.
                if parser.unfinished:
                    raise e.InvalidAgentResponseError("the agent's stream ended in the middle of an event")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _typed(error) from None

    def _event(self, data: bytes) -> Any:
        try:
            check_body(data, self._room)
            return codec.loads(data)
        except ValueError:
            if data.strip() in (b"", b"[DONE]"):
                return _NOTHING
            raise e.InvalidAgentResponseError("an event from the agent is not JSON") from None

    async def close(self) -> None:
        for response in list(self._responses):
            response.close()  # Closing the session alone would leave their readers waiting.
        await self._session.close()


def _typed(error: Exception) -> e.A2AError:
    # aiohttp's own texts hold URLs, which may hold secrets.
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = getattr(error, "certificate_error", None) or error.os_error
        reason = "connection refused" if isinstance(cause, ConnectionRefusedError) else cause
        return NotSentError(f"the agent cannot be reached: {reason}")
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return NotSentError("the agent cannot be reached: connecting timed out")
    if isinstance(error, TimeoutError):
        return e.DeadlineExceededError("the deadline passed while waiting for the agent")
    if isinstance(error, aiohttp.ClientResponseError | ValueError) or isinstance(error.__cause__, ContentEncodingError):
        return e.InvalidAgentResponseError("the agent's reply is not valid HTTP")
    return e.UnavailableError("the connection to the agent was lost")


async def fetch_json(url: URL, call: Call, tls: ssl.SSLContext | None, body: bytes | None = None) -> Any:
    """One small request on a connection of its own, for keys and tokens."""
    peer = HttpPeer(MAX_ERROR_SIZE, tls)
    try:
        return await peer.fetch("POST" if body else "GET", url, call.headers, body, call)
    finally:
        await peer.close()

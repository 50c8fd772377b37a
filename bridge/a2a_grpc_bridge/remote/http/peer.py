"""HTTP toward an agent: replies within a limit, redirects kept to one origin, and failures as typed errors."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.http_exceptions import ContentEncodingError
from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc.budget import SMALL
from a2a_grpc.limits import Limits
from a2a_grpc.service import Call, extensions_in
from a2a_grpc.transport.network import trust_settings
from a2a_grpc.transport.onward import Passage, passage_of
from a2a_grpc.transport.proxies import proxy_for
from a2a_grpc.validation import check_body
from a2a_grpc.weight import ITEM_BYTES
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.errors_up import read_refusal
from a2a_grpc_bridge.remote.credentials.masking import mask_error, masked_body, secrets_in
from a2a_grpc_bridge.remote.http.bodies import Body, PiecedBody
from a2a_grpc_bridge.remote.http.streams import StreamReader
from a2a_grpc_bridge.remote.tracebacks import without_frames
from a2a_grpc_bridge.remote.urls import exact_url

_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_MAX_REDIRECTS = 5
_MAX_HEADER_SIZE = 64 * 1024
# `grpc-timeout` has room for eight digits.
_LONGEST_TIMEOUT = 99_999_999
# In a burst of thousands on a busy machine, a connection can wait its turn for more than ten seconds.
_CONNECT_SECONDS = 30
_NO_DEADLINE = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS)
# The size of an error page that is still worth reading.
MAX_ERROR_SIZE = 1024 * 1024
# However much a compressed reply inflates to, it is taken in pieces of this size.
_READ_SIZE = 256 * 1024
_FLOOD_SIZE = 32 * 1024
# A reply's text, the parser's copy of it, and the values made of that.
_COPIES = 3
_FAILURES = (aiohttp.ClientError, OSError, ValueError)


class NotSentError(e.UnavailableError):
    """No connection was made, so the agent has certainly not seen the request."""


@dataclass(frozen=True)
class Tagged:
    document: Any
    etag: str


class HttpPeer:
    def __init__(self, limit: int, tls: ssl.SSLContext | None = None, follow: bool = False) -> None:
        self._limit = limit
        # A task holds its request, often twice, and more besides.
        self._room = Limits(max_message_size=4 * limit)
        self._follow = follow
        self._tls = tls
        self._route = lru_cache(maxsize=16)(self._find_route)
        self._responses: WeakSet[aiohttp.ClientResponse] = WeakSet()
        self._session = aiohttp.ClientSession(
            # Idle connections are let go before a server would close them, since a send cannot be tried twice.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1.5),
            cookie_jar=aiohttp.DummyCookieJar(),
            max_line_size=_MAX_HEADER_SIZE,
            max_field_size=_MAX_HEADER_SIZE,
        )

    def _find_route(self, scheme: str, host: str | None, port: int | None) -> tuple[URL | None, ssl.SSLContext | bool]:
        """The proxy, and whom to trust. aiohttp's `trust_env` would read .netrc too, in a thread, for each request."""
        secure = scheme == "https"
        proxy = proxy_for(host or "", port or 0, secure=secure)
        through = URL(proxy.geturl()) if proxy else None
        if not secure:
            return through, True
        return through, self._tls or _system_trust(*trust_settings())

    async def _open(
        self, verb: str, url: URL, headers: Mapping[str, str], body: Body | None, call: Call
    ) -> aiohttp.ClientResponse:
        timeout = _NO_DEADLINE
        remaining = call.remaining()
        if remaining is not None:
            timeout = aiohttp.ClientTimeout(total=remaining, sock_connect=_CONNECT_SECONDS, ceil_threshold=float("inf"))
            headers = {**headers, "grpc-timeout": f"{min(int(remaining * 1000) + 1, _LONGEST_TIMEOUT)}m"}
        if isinstance(body, PiecedBody):
            headers = {**headers, "content-length": str(body.length)}
            passage_of(call).carry(body.weight)
        elif body:
            passage_of(call).carry(len(body))
        for _ in range(_MAX_REDIRECTS):
            proxy, trust = self._route(url.scheme, url.raw_host, url.port)
            response = await self._session.request(
                verb, url, headers=headers, data=body, timeout=timeout, allow_redirects=False, proxy=proxy, ssl=trust
            )
            if response.status not in _REDIRECTS or "location" not in response.headers:
                self._responses.add(response)
                if call.extensions:
                    names = ("a2a-extensions", "x-a2a-extensions")
                    call.activated = extensions_in({name: response.headers.get(name, "") for name in names})
                return response
            response.release()
            if response.status == HTTPStatus.SEE_OTHER and body is not None:
                break  # The agent has acted on the request, so it must not be sent again.
            url = self._redirected(url, response.headers["location"])
        raise e.InvalidAgentResponseError("the agent's redirects lead nowhere")

    def _redirected(self, url: URL, location: str) -> URL:
        target = url.join(exact_url(location))
        if not self._follow and _origin(target) != _origin(url):
            raise e.UnavailableError(f"the agent redirects to {target.origin()}; allow that with --follow")
        return target

    async def _read(self, response: aiohttp.ClientResponse, call: Call) -> Any:
        """The JSON of a whole reply that succeeded."""
        data = await _body(response, self._limit, passage_of(call))
        if data is None:
            raise e.ResourceExhaustedError.past("max_message_size", self._limit, "the agent's reply is too large")
        check_body(data, self._room)
        try:
            return codec.loads(data or b"{}")
        except ValueError:
            raise e.InvalidAgentResponseError(f"the agent's reply is not JSON ({response.content_type})") from None

    async def _refusal(self, response: aiohttp.ClientResponse, call: Call) -> e.A2AError:
        if response.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            return NotSentError(f"the agent cannot be reached: the proxy answered HTTP {response.status}")
        data = bytes(await _body(response, min(self._limit, MAX_ERROR_SIZE), passage_of(call)) or b"")
        check_body(data, self._room)
        sent = response.request_info
        secrets = secrets_in([*sent.headers.items(), *sent.url.query.items()])
        # The body comes first, since a quotation that is cut short could end in the middle of a secret.
        error = read_refusal(response.status, response.headers, masked_body(data, secrets))
        mask_error(error, secrets)
        return error

    async def fetch(self, verb: str, url: URL, headers: Mapping[str, str], body: Body | None, call: Call) -> Any:
        try:
            async with await self._open(verb, url, headers, body, call) as response:
                if not response.ok:
                    raise await self._refusal(response, call)
                return await self._read(response, call)
        except _FAILURES as error:
            raise _failure(error) from None

    async def get(self, url: URL, headers: Mapping[str, str], call: Call, held: Tagged | None = None) -> Tagged:
        """Reads a document, or returns the one that is `held` if the server says that it is still good."""
        if held and held.etag:
            headers = {**headers, "if-none-match": held.etag}
        try:
            async with await self._open("GET", url, headers, None, call) as response:
                if held and response.status == HTTPStatus.NOT_MODIFIED:
                    return held
                if not response.ok:
                    raise await self._refusal(response, call)
                etag = response.headers.get("etag", "")
                return Tagged(await self._read(response, call), etag if etag.isascii() and etag.isprintable() else "")
        except _FAILURES as error:
            raise _failure(error) from None

    async def events(
        self, verb: str, url: URL, headers: Mapping[str, str], body: Body | None, call: Call
    ) -> AsyncGenerator[Any, None]:
        """The JSON of each event. A plain reply, often an error, counts as the only event."""
        try:
            async with await self._open(verb, url, headers, body, call) as response:
                if not response.ok:
                    raise await self._refusal(response, call)
                reader = StreamReader(response.content_type, self._limit, self._room)
                passage = passage_of(call)
                weight = 0
                while chunk := await response.content.read(_READ_SIZE):
                    for event in reader.feed(chunk):
                        if weight:
                            passage.hand_over()
                            weight = 0
                        events = [event]
                        del event  # Its JSON is freed once it has been read, and not with the next event.
                        yield events.pop()
                    if reader.pending >= SMALL:
                        weight = max(weight + _weight_of(chunk), _COPIES * reader.pending)
                        await passage.make_room(weight)
                    elif weight:  # It was a large event of a kind that is skipped.
                        passage.hand_over()
                        weight = 0
                    if len(chunk) > _FLOOD_SIZE:
                        await asyncio.sleep(0)  # An agent that floods us must not hold the loop.
                passage.hand_over()
                for event in reader.end():
                    yield event
        except _FAILURES as error:
            raise _failure(error) from None

    async def close(self) -> None:
        for response in list(self._responses):
            response.close()  # Closing the session alone would leave their readers waiting.
        await self._session.close()


@lru_cache(maxsize=1)
def _system_trust(file: str | None, directories: str | None) -> ssl.SSLContext:
    """OpenSSL reads the two settings itself. aiohttp's own context has them as they were when it was imported."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.raw_host, url.port


def _weight_of(chunk: bytes) -> int:
    """What a piece of JSON will take once it is parsed. Each value follows one of these three bytes."""
    return _COPIES * len(chunk) + ITEM_BYTES * sum(map(chunk.count, b",[{"))


async def _body(response: aiohttp.ClientResponse, limit: int, passage: Passage) -> bytearray | None:
    """None if it is larger than the limit. While there is no room nothing is read, which slows the agent."""
    if (response.content_length or 0) > limit:
        return None
    data = bytearray()
    weight = 0
    while not response.content.at_eof():
        chunk = await response.content.read(_READ_SIZE)
        if len(data) + len(chunk) > limit:
            return None
        data += chunk
        if len(data) >= SMALL:
            weight = max(weight + _weight_of(chunk), _COPIES * len(data))
            await passage.make_room(weight)
    return data


def _failure(error: Exception) -> e.A2AError:
    typed = _typed(error)
    without_frames(error)  # A response keeps the error that ended it.
    return typed


def _typed(error: Exception) -> e.A2AError:
    # aiohttp's own texts hold URLs, which may hold secrets.
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return NotSentError(f"the agent cannot be reached: the proxy answered HTTP {error.status}")
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return NotSentError("the agent cannot be reached: the proxy takes no connection")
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
    return e.showing(e.Symptom.CUT, e.UnavailableError("the connection to the agent was lost"))


async def fetch_json(url: URL, call: Call, tls: ssl.SSLContext | None, body: bytes | None = None) -> Any:
    """One small request on a connection of its own, for keys and tokens."""
    peer = HttpPeer(MAX_ERROR_SIZE, tls)
    try:
        return await peer.fetch("POST" if body else "GET", url, call.headers, body, call)
    finally:
        await peer.close()

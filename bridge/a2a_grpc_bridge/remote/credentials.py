"""Which headers go to an agent: some of the caller's, and our own."""

import inspect
import re
import string
from collections.abc import Awaitable, Callable, Collection, Mapping
from urllib.parse import quote

from a2a_grpc import types as t
from a2a_grpc.guard import Unchecked
from a2a_grpc.service import Call
from a2a_grpc.values import digest

Credentials = Callable[[], Mapping[str, str] | Awaitable[Mapping[str, str]]]
"""Returns the headers for one call, on any transport."""
_ALWAYS_PASSED = ("traceparent", "tracestate", "baggage", "x-trace-id", "x-task-id", "x-request-id", "idempotency-key")
_USUAL_CREDENTIALS = ("authorization", "x-api-key")
_PLAIN = string.punctuation.replace("%", "")
_NEVER_PASSED = {"host", "content-length", "content-type", "content-encoding", "transfer-encoding", "connection"}


def _header_of(scheme: t.SecurityScheme) -> str:
    """The header that meets a scheme. A client certificate or a query parameter cannot be passed on."""
    if scheme.HasField("api_key_security_scheme"):
        key = scheme.api_key_security_scheme
        return {"header": key.name.lower(), "cookie": "cookie"}.get(key.location, "")
    return "" if scheme.HasField("mtls_security_scheme") else "authorization"


def _as_variable(header: str) -> str:
    """CGI and WSGI servers read `X-Caller`, `x_caller` and `x.caller` as one header."""
    return re.sub(r"[^a-z0-9]", "_", header)


def _as_header(name: str) -> str:
    """Percent-encoded UTF-8, but only where a header needs it. Servers strip the spaces at a value's ends."""
    safe = _PLAIN if name != name.strip(" ") else f"{_PLAIN} "
    return quote(name, safe=safe, errors="surrogatepass")


class HeaderRules:
    """Of a call's headers, only those for tracing, its credentials and those in `forward` are passed on."""

    def __init__(
        self,
        own: Credentials | None,
        forward: Collection[str],
        pass_credentials: bool,
        pass_all: bool = False,
        caller_header: str | None = None,
    ) -> None:
        """`pass_all` is for calls that are this program's own, as a client's are.

        `caller_header` carries the name that authentication gave, and never anything that a caller sent.
        """
        self._caller_header = caller_header and caller_header.lower()
        self._tracing = self._unforgeable(_ALWAYS_PASSED)
        self._own = own
        self._pass_all = pass_all
        self._pass_credentials = pass_credentials
        usual = _USUAL_CREDENTIALS if pass_credentials else ()
        self._secrets = self._unforgeable({*usual, *map(str.lower, forward)})
        self._supplied: Collection[str] = ()

    def _unforgeable(self, names: Collection[str]) -> list[str]:
        """Leaves out each name that the agent could take for the caller's header."""
        reserved = self._caller_header and _as_variable(self._caller_header)
        return sorted(name for name in names if _as_variable(name) != reserved)

    @property
    def own_source(self) -> Credentials | None:
        return self._own

    def supplies(self, header: str) -> bool:
        return header in self._supplied

    def learn(self, card: t.AgentCard) -> None:
        if self._pass_credentials:
            declared = filter(None, map(_header_of, card.security_schemes.values()))
            self._secrets = self._unforgeable({*self._secrets, *declared} - _NEVER_PASSED)

    def passes(self, scheme: t.SecurityScheme) -> bool:
        """Whether it is a caller's own credentials that meet this scheme of the agent's."""
        header = _header_of(scheme)
        return header in self._secrets and header not in self._supplied

    def callers(self, call: Call) -> dict[str, str]:
        """The caller's credentials."""
        return {name: call.headers[name] for name in self._secrets if name in call.headers}

    def fingerprint(self, call: Call) -> str:
        """Names the caller's credentials without holding them. Stores keep this, so it can never change."""
        given = [text for pair in self.callers(call).items() for text in pair]
        return f"forwarded:{digest(*given)}" if given else ""

    async def own(self) -> dict[str, str]:
        if self._own is None:
            return {}
        headers = self._own()
        if inspect.isawaitable(headers):
            headers = await headers
        lowered = {name.lower(): value for name, value in headers.items()}
        self._supplied = list(lowered)
        return lowered

    async def outgoing(self, call: Call) -> dict[str, str]:
        if self._pass_all:
            return await self.own() | dict(call.headers)
        given = call.headers
        passed = {name: given[name] for name in (*self._tracing, *self._secrets) if name in given}
        if self._own:
            passed |= await self.own()
        if self._caller_header and call.caller.name and type(call.caller) is not Unchecked:
            passed[self._caller_header] = _as_header(call.caller.name)
        return passed

"""Which headers go to an agent: some of the caller's, and our own."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping

from a2a_grpc import types as t
from a2a_grpc.service import Call
from a2a_grpc.values import digest

Credentials = Callable[[], Mapping[str, str] | Awaitable[Mapping[str, str]]]
"""Returns the headers for one call, on any transport."""
_ALWAYS_PASSED = ("traceparent", "tracestate", "baggage", "x-trace-id", "x-task-id", "x-request-id", "idempotency-key")
_USUAL_CREDENTIALS = ("authorization", "x-api-key")
_NEVER_PASSED = {"host", "content-length", "content-type", "content-encoding", "transfer-encoding", "connection"}


def _header_of(scheme: t.SecurityScheme) -> str:
    """The header that meets a scheme. A client certificate or a query parameter cannot be passed on."""
    if scheme.HasField("api_key_security_scheme"):
        key = scheme.api_key_security_scheme
        return {"header": key.name.lower(), "cookie": "cookie"}.get(key.location, "")
    return "" if scheme.HasField("mtls_security_scheme") else "authorization"


class HeaderRules:
    """Of a call's headers, only those for tracing, its credentials and those in `forward` are passed on."""

    def __init__(
        self, own: Credentials | None, forward: Collection[str], pass_credentials: bool, pass_all: bool = False
    ) -> None:
        """`pass_all` is for calls that are this program's own, as a client's are."""
        self._own = own
        self._pass_all = pass_all
        self._pass_credentials = pass_credentials
        usual = _USUAL_CREDENTIALS if pass_credentials else ()
        self._secrets = sorted({*usual, *map(str.lower, forward)})
        self._supplied: Collection[str] = ()

    def learn(self, card: t.AgentCard) -> None:
        if self._pass_credentials:
            declared = filter(None, map(_header_of, card.security_schemes.values()))
            self._secrets = sorted({*self._secrets, *declared} - _NEVER_PASSED)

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
        passed = {name: given[name] for name in (*_ALWAYS_PASSED, *self._secrets) if name in given}
        return passed | await self.own() if self._own else passed

"""Which headers go to an agent: some of the caller's, and our own."""

import inspect
import math
import re
import string
import time
from collections.abc import Collection, Mapping
from urllib.parse import quote

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.guard import Unchecked
from a2a_grpc.service import Call
from a2a_grpc.values import digest
from a2a_grpc_bridge.remote.credentials.blame import Refused
from a2a_grpc_bridge.remote.credentials.masking import mask_error, secrets_in
from a2a_grpc_bridge.remote.credentials.sources import Credentials, Renewable
from a2a_grpc_bridge.remote.http.peer import NotSentError

_ALWAYS_PASSED = ("traceparent", "tracestate", "baggage", "x-trace-id", "x-task-id", "x-request-id", "idempotency-key")
USUAL_CREDENTIALS = ("authorization", "x-api-key")
_PLAIN = string.punctuation.replace("%", "")
_NEVER_PASSED = {"host", "content-length", "content-type", "content-encoding", "transfer-encoding", "connection"}
# While no token is accepted, a new one is fetched no more often than this.
_RENEWAL_SECONDS = 10


class OwnRefusedError(NotSentError):
    """The agent has refused the bridge itself, which is nothing that a caller can mend."""

    def __init__(self, message: str = "the agent refuses the bridge's own credentials") -> None:
        super().__init__(message)


def _header_of(scheme: t.SecurityScheme) -> str:
    """The header that meets a scheme. A client certificate or a query parameter cannot be passed on."""
    if scheme.HasField("api_key_security_scheme"):
        key = scheme.api_key_security_scheme
        return {"header": key.name.lower(), "cookie": "cookie"}.get(key.location, "")
    return "" if scheme.HasField("mtls_security_scheme") else "authorization"


def _ways_in(card: t.AgentCard) -> list[set[str]]:
    """The sets of headers that meet a card's requirements."""
    schemes = card.security_schemes
    required: list[Collection[str]] = [requirement.schemes for requirement in card.security_requirements]
    ways = required or [[name] for name in schemes]
    headers = ({_header_of(schemes[name]) for name in way if name in schemes} - {""} for way in ways)
    return [way for way in headers if way]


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
        usual = USUAL_CREDENTIALS if pass_credentials else ()
        self._secrets = self._unforgeable({*usual, *map(str.lower, forward)})
        self._forwarded = self._unforgeable([name.lower() for name in forward])
        self._supplied: Collection[str] = ()
        self._ways_in: list[set[str]] = []
        self._dropped: str | None = None
        self._renew_after = -math.inf

    def _unforgeable(self, names: Collection[str]) -> list[str]:
        """Leaves out each name that the agent could take for the caller's header."""
        reserved = self._caller_header and _as_variable(self._caller_header)
        return sorted(name for name in names if _as_variable(name) != reserved)

    @property
    def names_callers(self) -> bool:
        return bool(self._caller_header)

    @property
    def stands_between(self) -> bool:
        """Whether the calls are other people's, as a bridge's are."""
        return not self._pass_all

    def learn(self, card: t.AgentCard) -> None:
        self._ways_in = _ways_in(card)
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
            try:
                headers = await headers
            except e.UnauthenticatedError as error:
                if self.stands_between:
                    raise NotSentError(error.message) from None
                raise
        lowered = {name.lower(): value for name, value in headers.items()}
        self._supplied = list(lowered)
        return lowered

    def mask_own(self, error: e.A2AError, sent: Mapping[str, str]) -> None:
        mask_error(error, secrets_in(header for header in sent.items() if header[0] in self._supplied))

    def are_own_refused(self, error: e.A2AError | None, call: Call) -> bool:
        if not (self._supplied and isinstance(error, e.UnauthenticatedError)):
            return False
        if self._pass_all:
            return not any(name in call.headers for name in self._supplied)
        passable = [name for name in self._secrets if name not in self._supplied]
        refused = Refused(
            error=error,
            ours=self._supplied,
            callers=[name for name in passable if name in call.headers],
            passable=passable,
            forwarded=[name for name in passable if name in self._forwarded],
            ways_in=self._ways_in,
        )
        return refused.is_our_fault()

    def renew(self, refused: Mapping[str, str]) -> bool:
        """Drops the token in these headers. True if another try would have a new one."""
        if not isinstance(self._own, Renewable):
            return False
        now = time.monotonic()
        if now >= self._renew_after:
            self._renew_after = now + _RENEWAL_SECONDS
            self._dropped = refused.get("authorization")
            self._own.drop(refused)
        return refused.get("authorization") == self._dropped

    def note_accepted(self) -> None:
        self._renew_after = -math.inf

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

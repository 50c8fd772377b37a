"""The ways in which a caller can prove who it is, and what the card says of them."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from a2a_grpc import types as t
from a2a_grpc.errors import UnauthenticatedError
from a2a_grpc.service import ANONYMOUS, Call, Caller
from a2a_grpc_bridge.security.api_keys import ApiKeys
from a2a_grpc_bridge.security.certificates import ClientAuthorities, holder_of
from a2a_grpc_bridge.security.hook import AgentNotKnown, Hook, ask, ask_early
from a2a_grpc_bridge.security.slowing import Failures
from a2a_grpc_bridge.security.token_kinds import check_holder

_MUTUAL_TLS = t.SecurityScheme(mtls_security_scheme=t.MutualTlsSecurityScheme())
_Way = dict[str, t.StringList]
_AskHook = Callable[[Hook, Call], Awaitable[Caller | None]]
_GRANTED = ("api-key", "certificate")
"""The schemes whose callers get their scopes from `grant_scopes`."""


class Scheme(Protocol):
    name: str
    header: str
    declared: t.SecurityScheme

    async def identify(self, credential: str) -> Caller: ...


@dataclass(frozen=True, kw_only=True)
class Ways:
    """Those that are configured, in the order in which they are tried."""

    hook: Hook | None = None
    keys: ApiKeys | None = None
    tokens: Scheme | None = None
    token_options: object = None
    """Equal for as long as `tokens` need not be made again."""
    token_source: object = None
    """Equal for as long as a token that was accepted stays good."""
    authorities: ClientAuthorities | None = None

    @property
    def certificates_name_callers(self) -> bool:
        return bool(self.authorities) and not (self.hook or self.keys or self.tokens)


class _Proof(NamedTuple):
    ways: Ways
    voucher: Scheme | Hook | None
    """None is the caller's certificate."""
    caller: Caller
    """As the voucher named it, before any scopes were granted."""


class Authenticator:
    """Any one scheme is enough. A client certificate names the caller only where nothing else is asked for."""

    def __init__(self, ways: Ways, grants: Mapping[str, frozenset[str]], earlier: "Authenticator | None") -> None:
        """It takes over the failed attempts that an `earlier` one has counted."""
        self.ways = ways
        self._schemes: list[Scheme] = [scheme for scheme in (ways.keys, ways.tokens) if scheme]
        self._hook = ways.hook
        self._grants = grants
        self._failures: Failures = earlier._failures if earlier else Failures()
        challenges = ["Bearer" if scheme is ways.tokens else "ApiKey" for scheme in self._schemes]
        self.challenge = ", ".join(challenges) or "Bearer"

    def __call__(self, call: Call) -> Awaitable[Caller]:
        return self._authenticate(call, ask)

    async def before_agent_is_known(self, call: Call) -> Caller:
        """Gives the anonymous caller if the hook needs the agent's name. The guard then asks again."""
        try:
            return await self._authenticate(call, ask_early)
        except AgentNotKnown:
            return ANONYMOUS

    async def _authenticate(self, call: Call, ask_hook: _AskHook) -> Caller:
        self._check_authority(call)
        try:
            voucher, caller = await self._identify(call, ask_hook)
            if voucher is self.ways.tokens:
                check_holder(caller, call.certificate)
            if not caller.name:
                raise UnauthenticatedError("the credentials name no caller")
            if caller.expires is not None and caller.expires <= time.time():
                raise UnauthenticatedError("the credentials have expired")
        except UnauthenticatedError:
            # A call with no credentials guesses nothing, and is how some clients ask what is needed.
            if self._hook or any(scheme.header in call.headers for scheme in self._schemes):
                await self._failures.slow_down(call.peer)
            raise
        call.proof = _Proof(self.ways, voucher, caller)
        return self._with_grants(caller)

    async def _identify(self, call: Call, ask_hook: _AskHook) -> tuple[Scheme | Hook | None, Caller]:
        if self._hook:
            caller = await ask_hook(self._hook, call)
            if caller:
                return self._hook, caller
        for scheme in self._schemes:
            credential = call.headers.get(scheme.header)
            if credential:
                return scheme, await scheme.identify(credential)
        if call.certificate and self.ways.certificates_name_callers:
            return None, holder_of(call.certificate)
        wanted = " or ".join(scheme.header for scheme in self._schemes)
        where = f", in the header {wanted}" if wanted else ""
        raise UnauthenticatedError(f"credentials are needed{where}")

    def _check_authority(self, call: Call) -> None:
        if self.ways.authorities and self.ways.authorities.have_dropped(call.certificate):
            raise UnauthenticatedError("the client certificate's authority is not trusted any more")

    def _with_grants(self, caller: Caller) -> Caller:
        if caller.scheme in _GRANTED and caller.name in self._grants:
            return Caller(caller.name, self._grants[caller.name], caller.scheme, caller.expires, caller.claims)
        return caller

    def review(self, call: Call) -> None:
        """Judges a caller whom an earlier authenticator named, without asking a hook or an issuer again."""
        proof = call.proof
        if not isinstance(proof, _Proof):
            raise UnauthenticatedError("credentials are needed")
        if proof.ways is self.ways:
            return
        self._check_authority(call)
        if not self._still_vouches(proof, call):
            raise UnauthenticatedError("the credentials have been revoked")
        call.caller = self._with_grants(proof.caller)

    def _still_vouches(self, proof: _Proof, call: Call) -> bool:
        ways = self.ways
        if proof.voucher is None:
            return ways.certificates_name_callers
        if proof.voucher is proof.ways.keys:
            return ways.keys is not None and ways.keys.holder_of(call.headers.get(ApiKeys.header, "")) == proof.caller
        if proof.voucher is proof.ways.tokens:
            return ways.token_source == proof.ways.token_source
        return proof.voucher == ways.hook

    def declare(self, card: t.AgentCard, scopes: Sequence[str], hooked: bool) -> None:
        """Adds what is enforced here. `scopes` are those that every operation needs.

        What the card requires already is the hook's if `hooked`, and so one more way in. Otherwise it is an
        upstream's, and must be met as well.
        """

        def add(name: str, declared: t.SecurityScheme, needs: Sequence[str] = ()) -> dict[str, t.StringList]:
            while name in card.security_schemes:
                name += "-bridge"
            card.security_schemes[name].CopyFrom(declared)
            return {name: t.StringList(list=needs)}

        ways = [add(each.name, each.declared, scopes if each is self.ways.tokens else ()) for each in self._schemes]
        hooks_scheme = getattr(self._hook, "scheme", None)
        if hooks_scheme:
            ways.append(add("custom", hooks_scheme))
        given = [dict(requirement.schemes) for requirement in card.security_requirements]
        ways = [*given, *ways] if hooked else _both(ways, given)
        always = add("mutualTls", _MUTUAL_TLS) if self.ways.authorities else {}
        require(card, _both(ways, [always]))


def _both(ways: list[_Way], others: list[_Way]) -> list[_Way]:
    """The ways to meet one of each list. An empty list asks for nothing."""
    return [way | other for way in ways or [{}] for other in others or [{}]]


def require(owner: t.AgentCard | t.AgentSkill, ways: Sequence[Mapping[str, t.StringList]]) -> None:
    """Replaces the security requirements: any one of the ways will do."""
    requirements = [t.SecurityRequirement(schemes=way) for way in ways] if any(ways) else []
    del owner.security_requirements[:]
    owner.security_requirements.extend(requirements)

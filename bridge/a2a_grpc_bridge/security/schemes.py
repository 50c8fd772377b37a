"""The ways in which a caller can prove who it is, and what the card says of them."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

from a2a_grpc import types as t
from a2a_grpc.errors import UnauthenticatedError
from a2a_grpc.service import ANONYMOUS, Call, Caller
from a2a_grpc_bridge.security.api_keys import ApiKeys
from a2a_grpc_bridge.security.hook import AgentNotKnown, Hook, ask, ask_early
from a2a_grpc_bridge.security.slowing import Failures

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


@lru_cache(maxsize=1024)
def _certificate_holder(der: bytes) -> Caller:
    from cryptography import x509

    certificate = x509.load_der_x509_certificate(der)
    subject = certificate.subject
    alternatives = [
        str(name.value)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
    ]
    common = [str(part.value) for part in subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    name = next(iter(alternatives + common), subject.rfc4514_string())
    return Caller(name, scheme="certificate", expires=certificate.not_valid_after_utc.timestamp())


class _Proof(NamedTuple):
    authenticator: "Authenticator"
    voucher: Scheme | Hook | None
    """None is the caller's certificate."""
    caller: Caller
    """As the voucher named it, before any scopes were granted."""


class Authenticator:
    """Any one scheme is enough. A client certificate names the caller only where nothing else is asked for."""

    def __init__(
        self,
        schemes: Sequence[Scheme],
        hook: Hook | None,
        certificates: bool,
        grants: Mapping[str, frozenset[str]],
    ) -> None:
        self._schemes = schemes
        self._hook = hook
        self._certificates = certificates
        self._grants = grants
        self._failures = Failures()
        self.challenge = ", ".join("Bearer" if s.header == "authorization" else "ApiKey" for s in schemes) or "Bearer"

    def __call__(self, call: Call) -> Awaitable[Caller]:
        return self._authenticate(call, ask)

    async def before_agent_is_known(self, call: Call) -> Caller:
        """Gives the anonymous caller if the hook needs the agent's name. The guard then asks again."""
        try:
            return await self._authenticate(call, ask_early)
        except AgentNotKnown:
            return ANONYMOUS

    async def _authenticate(self, call: Call, ask_hook: _AskHook) -> Caller:
        try:
            voucher, caller = await self._identify(call, ask_hook)
            if not caller.name:
                raise UnauthenticatedError("the credentials name no caller")
            if caller.expires is not None and caller.expires <= time.time():
                raise UnauthenticatedError("the credentials have expired")
        except UnauthenticatedError:
            # A call with no credentials guesses nothing, and is how some clients ask what is needed.
            if self._hook or any(scheme.header in call.headers for scheme in self._schemes):
                await self._failures.slow_down(call.peer)
            raise
        call.proof = _Proof(self, voucher, caller)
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
        if call.certificate and self._certificates_name_callers:
            return None, _certificate_holder(call.certificate)
        wanted = " or ".join(scheme.header for scheme in self._schemes)
        where = f", in the header {wanted}" if wanted else ""
        raise UnauthenticatedError(f"credentials are needed{where}")

    @property
    def _certificates_name_callers(self) -> bool:
        return not (self._schemes or self._hook)

    def _with_grants(self, caller: Caller) -> Caller:
        if caller.scheme in _GRANTED and caller.name in self._grants:
            return Caller(caller.name, self._grants[caller.name], caller.scheme, caller.expires, caller.claims)
        return caller

    def review(self, call: Call) -> None:
        """Judges a caller whom an earlier authenticator named, without asking a hook or an issuer again."""
        proof = call.proof
        if not isinstance(proof, _Proof):
            raise UnauthenticatedError("credentials are needed")
        if proof.authenticator is self:
            return
        if not self._still_vouches(proof, call):
            raise UnauthenticatedError("the credentials have been revoked")
        call.proof = proof._replace(authenticator=self)
        call.caller = self._with_grants(proof.caller)

    def _still_vouches(self, proof: _Proof, call: Call) -> bool:
        if proof.voucher is None:
            return self._certificates_name_callers
        if isinstance(proof.voucher, ApiKeys):
            key = call.headers.get(ApiKeys.header, "")
            return any(isinstance(keys, ApiKeys) and keys.holder_of(key) == proof.caller for keys in self._schemes)
        return proof.voucher in (self._hook, *self._schemes)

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

        ways = [add(s.name, s.declared, scopes if s.header == "authorization" else ()) for s in self._schemes]
        hooks_scheme = getattr(self._hook, "scheme", None)
        if hooks_scheme:
            ways.append(add("custom", hooks_scheme))
        given = [dict(requirement.schemes) for requirement in card.security_requirements]
        ways = [*given, *ways] if hooked else _both(ways, given)
        always = add("mutualTls", _MUTUAL_TLS) if self._certificates else {}
        require(card, _both(ways, [always]))


def _both(ways: list[_Way], others: list[_Way]) -> list[_Way]:
    """The ways to meet one of each list. An empty list asks for nothing."""
    return [way | other for way in ways or [{}] for other in others or [{}]]


def require(owner: t.AgentCard | t.AgentSkill, ways: Sequence[Mapping[str, t.StringList]]) -> None:
    """Replaces the security requirements: any one of the ways will do."""
    requirements = [t.SecurityRequirement(schemes=way) for way in ways] if any(ways) else []
    del owner.security_requirements[:]
    owner.security_requirements.extend(requirements)

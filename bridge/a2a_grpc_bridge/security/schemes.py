"""The ways in which a caller can prove who it is, and what the card says of them."""

import hashlib
import inspect
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from a2a_grpc import types as t
from a2a_grpc.errors import SetupError, UnauthenticatedError
from a2a_grpc.service import Call, Caller
from a2a_grpc_bridge.files import read_text
from a2a_grpc_bridge.security.slowing import Failures

_MUTUAL_TLS = t.SecurityScheme(mtls_security_scheme=t.MutualTlsSecurityScheme())
_Way = dict[str, t.StringList]
Hook = Callable[[Call], Caller | Awaitable[Caller | None] | None]
"""A user's own check. None means that the call has no credentials that it accepts.

Its attribute `scheme`, if it has one, is the `SecurityScheme` that the card declares for it.
"""


class Scheme(Protocol):
    name: str
    header: str
    declared: t.SecurityScheme

    async def identify(self, credential: str) -> Caller: ...


class ApiKeys:
    name = "apiKey"
    header = "x-api-key"
    declared = t.SecurityScheme(api_key_security_scheme=t.APIKeySecurityScheme(location="header", name="X-API-Key"))

    def __init__(self, path: Path) -> None:
        # Looked up by digest, so that the time taken says nothing about a key.
        self._callers: dict[bytes, Caller] = {}
        for number, line in enumerate(read_text(path, "the key file").split("\n"), 1):
            name, _, key = (text.strip() for text in line.partition(":"))
            if not line.strip() or name.startswith("#"):
                continue
            if not (name and key):
                raise SetupError(f"{path}, line {number}: write one name:key on each line")
            if not (key.isascii() and key.isprintable()) or " " in key or {key[0], name[0]} & set("\"'"):
                raise SetupError(f"{path}, line {number}: a key is ASCII, with no spaces, quotes or comment after it")
            if not name.isprintable():
                raise SetupError(f"{path}, line {number}: the name {name!a} holds an invisible character")
            if (name.lower(), key.lower()) == ("name", "key"):
                raise SetupError(f"{path}, line {number}: this heading would be a key; put # before it")
            if self._callers.setdefault(_sha256(key), Caller(name, scheme="api-key")).name != name:
                raise SetupError(f"{path}, line {number}: this key already belongs to another name")
        if not self._callers:
            raise SetupError(f"{path} holds no keys; write one name:key on each line")

    async def identify(self, credential: str) -> Caller:
        caller = self._callers.get(_sha256(credential.strip()))
        if caller:
            return caller
        raise UnauthenticatedError("the API key is not valid")


def _sha256(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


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

    async def __call__(self, call: Call) -> Caller:
        try:
            return await self._authenticate(call)
        except UnauthenticatedError:
            # A call with no credentials guesses nothing, and is how some clients ask what is needed.
            if self._hook or any(scheme.header in call.headers for scheme in self._schemes):
                await self._failures.slow_down(call.peer)
            raise

    async def _authenticate(self, call: Call) -> Caller:
        caller = await self._identify(call)
        if not caller.name:
            raise UnauthenticatedError("the credentials name no caller")
        if caller.expires is not None and caller.expires <= time.time():
            raise UnauthenticatedError("the credentials have expired")
        if caller.scheme in ("api-key", "certificate") and caller.name in self._grants:
            return replace(caller, scopes=self._grants[caller.name])
        return caller

    async def _identify(self, call: Call) -> Caller:
        caller = await self._ask_hook(call)
        if caller:
            return caller
        for scheme in self._schemes:
            credential = call.headers.get(scheme.header)
            if credential:
                return await scheme.identify(credential)
        if call.certificate and not (self._schemes or self._hook):
            return _certificate_holder(call.certificate)
        wanted = " or ".join(scheme.header for scheme in self._schemes)
        where = f", in the header {wanted}" if wanted else ""
        raise UnauthenticatedError(f"credentials are needed{where}")

    async def _ask_hook(self, call: Call) -> Caller | None:
        if not self._hook:
            return None
        answer = self._hook(call)
        caller = await answer if inspect.isawaitable(answer) else answer
        if caller and not isinstance(caller, Caller):
            raise TypeError(f"the authenticate hook must return a Caller or None, not {type(caller).__name__}")
        return caller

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

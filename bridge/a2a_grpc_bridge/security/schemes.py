"""The ways in which a caller can prove who it is, and what the card says of them."""

import hashlib
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from a2a_grpc import types as t
from a2a_grpc.errors import SetupError, UnauthenticatedError
from a2a_grpc.service import Call, Caller
from a2a_grpc_bridge.files import read_text

Hook = Callable[[Call], Caller | Awaitable[Caller | None] | None]
"""A user's own check. None means that the call has no credentials that it accepts."""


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
            if self._callers.setdefault(_sha256(key), Caller(name, scheme="api-key")).name != name:
                raise SetupError(f"{path}, line {number}: this key already belongs to another name")
        if not self._callers:
            raise SetupError(f"{path} holds no keys; write one name:key on each line")

    async def identify(self, credential: str) -> Caller:
        if caller := self._callers.get(_sha256(credential.strip())):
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
        self.challenge = ", ".join("Bearer" if s.header == "authorization" else "ApiKey" for s in schemes) or "Bearer"

    async def __call__(self, call: Call) -> Caller:
        caller = await self._identify(call)
        if not caller.name:
            raise UnauthenticatedError("the credentials name no caller")
        if caller.scheme in ("api-key", "certificate") and caller.name in self._grants:
            return replace(caller, scopes=self._grants[caller.name])
        return caller

    async def _identify(self, call: Call) -> Caller:
        if self._hook:
            caller = self._hook(call)
            if caller := await caller if inspect.isawaitable(caller) else caller:
                return caller
        for scheme in self._schemes:
            if credential := call.headers.get(scheme.header):
                return await scheme.identify(credential)
        if call.certificate and not (self._schemes or self._hook):
            return _certificate_holder(call.certificate)
        wanted = " or ".join(scheme.header for scheme in self._schemes)
        raise UnauthenticatedError(f"credentials are needed{wanted and f', in the header {wanted}'}")

    def declare(self, card: t.AgentCard) -> None:
        """Adds what is enforced here to a card that declares nothing else, or else the hook's own schemes."""
        for scheme in self._schemes:
            card.security_schemes[scheme.name].CopyFrom(scheme.declared)
            card.security_requirements.add().schemes[scheme.name].SetInParent()
        if self._certificates:
            card.security_schemes["mutualTls"].mtls_security_scheme.SetInParent()
            for requirement in card.security_requirements or [card.security_requirements.add()]:
                requirement.schemes["mutualTls"].SetInParent()

"""Signs and verifies agent cards: JWS over RFC 8785 canonical JSON."""

import json
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jwt
import rfc8785
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from jwt.utils import base64url_encode

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidAgentResponseError, SetupError
from a2a_grpc.values import digest
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.cards_down import card_down
from a2a_grpc_bridge.files import read_text
from a2a_grpc_bridge.security.card_forms import Forms, current_forms, literal_forms, older_forms

logger = logging.getLogger("a2a_grpc")
MAX_SIGNATURES = 16
_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class _UnusableKeyError(ValueError):
    """Its text is safe to show."""


def _algorithms(public: Any) -> list[str]:
    if isinstance(public, rsa.RSAPublicKey):
        return ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]
    if isinstance(public, ec.EllipticCurvePublicKey) and public.curve.name in _CURVES:
        return [_CURVES[public.curve.name]]
    if isinstance(public, ed25519.Ed25519PublicKey):
        return ["EdDSA"]
    raise ValueError("not an RSA, EC or Ed25519 key")


class Signer:
    def __init__(self, path: Path, key_id: str | None) -> None:
        try:
            self._key: Any = serialization.load_pem_private_key(read_text(path, "the signing key").encode(), None)
            public = self._key.public_key()
            self._algorithm = _algorithms(public)[0]
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise SetupError(f"{path} is not an unencrypted RSA, EC or Ed25519 private key in PEM") from None
        der = public.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        self._key_id = key_id or digest(der)

    def sign(self, card: t.AgentCard) -> None:
        """Adds a signature over each canonical form, since verifiers accept any one that holds."""
        document = codec.encode(card)
        for payload in current_forms(document) | older_forms(card_down(document)):
            token = jwt.PyJWS().encode(payload, self._key, self._algorithm, {"typ": "JOSE", "kid": self._key_id})
            protected, _, signature = token.split(".")
            card.signatures.add(protected=protected, signature=signature)


class TrustedKeys:
    """Public keys from PEM or JWKS files. A card's own `jku` is never fetched: it would vouch for itself."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._keys: list[tuple[Any, list[str]]] = []
        self._warned = False
        for path in paths:
            text = read_text(path, "the trusted key")
            try:
                self._keys += [(key, _algorithms(key)) for key in _public_keys(text)]
            except json.JSONDecodeError as error:
                raise SetupError(f"{path} is neither PEM nor JSON: {error}") from None
            except (ValueError, TypeError, AttributeError, UnsupportedAlgorithm) as error:
                cause = f": {error}" if isinstance(error, _UnusableKeyError) else ""
                wanted = "public RSA, EC or Ed25519 keys, in PEM or a JWKS"
                raise SetupError(f"{path} must hold only {wanted}{cause}") from None

    def verify(self, document: codec.Json) -> codec.Json:
        """Returns the part of a card's JSON that a trusted key has signed."""
        signatures = document.get("signatures")
        if not signatures or type(signatures) is not list:
            raise InvalidAgentResponseError("the agent's card is not signed")
        for payload, form in _forms_of(document).items():
            if any(self._holds(signature, payload) for signature in signatures[:MAX_SIGNATURES]):
                if document.get("securitySchemes") and "securitySchemes" not in form and not self._warned:
                    self._warned = True
                    logger.warning("the card's signature does not cover its security schemes, so they are left out")
                return form
        raise InvalidAgentResponseError("the agent's card has no valid signature by a trusted key")

    def _holds(self, signature: Any, payload: bytes) -> bool:
        for key, algorithms in self._keys:
            with suppress(jwt.PyJWTError, LookupError, TypeError, ValueError):
                token = f"{signature['protected']}.{base64url_encode(payload).decode()}.{signature['signature']}"
                jwt.PyJWS().decode(token, key, algorithms)
                return True
        return False


def _public_keys(text: str) -> list[Any]:
    blocks = re.findall(r"-----BEGIN .*?-----END [^-]*-----", text, re.DOTALL)
    if blocks:
        return [_key_in_pem(block) for block in blocks]
    document = json.loads(text)
    listed = [key for key in document.get("keys", [document]) if key.get("use", "sig") == "sig"]
    if not listed:
        raise _UnusableKeyError("it has no key for signatures")
    return [_key_in_jwk(key) for key in listed]


def _key_in_pem(block: str) -> Any:
    label = block.removeprefix("-----BEGIN ").partition("-")[0]
    if not label.endswith("PUBLIC KEY"):
        raise _UnusableKeyError(f"it has a {label[:40].lower()}; take the public key from that")
    return serialization.load_pem_public_key(block.encode())


def _key_in_jwk(jwk: codec.Json) -> Any:
    """The library's own errors quote the key."""
    which = f"the key {jwk['kid']!r}" if "kid" in jwk else "a key"
    if "d" in jwk or "k" in jwk:
        raise _UnusableKeyError(f"{which} is secret")
    try:
        return jwt.PyJWK(jwk).key
    except (ValueError, TypeError, LookupError, jwt.PyJWTError):
        described = ", ".join(f"{name} {jwk[name]!r}" for name in ("kty", "crv", "alg") if name in jwk) or "no kty"
        raise _UnusableKeyError(f"{which}, with {described}, is of no known kind, or a part of it is wrong") from None


def _forms_of(document: codec.Json) -> Forms:
    """Every payload that a card which we were given may have been signed as."""
    forms: Forms = {}
    for make in (_parsed_forms, literal_forms, older_forms):
        with suppress(rfc8785.CanonicalizationError, RecursionError, ValueError):
            for payload, form in make(document).items():
                forms.setdefault(payload, form)
    return forms


def _parsed_forms(document: codec.Json) -> Forms:
    """A 1.0 card is signed without the keys that it carries for older callers."""
    return current_forms(codec.encode(codec.decode(document, t.AgentCard(), exact=False)))

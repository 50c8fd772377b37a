"""Signs and verifies agent cards: JWS over RFC 8785 canonical JSON."""

import json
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
from a2a_grpc.values import FieldError, digest
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.files import read_text

_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


def _algorithms(public: Any) -> list[str]:
    if isinstance(public, rsa.RSAPublicKey):
        return ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]
    if isinstance(public, ec.EllipticCurvePublicKey) and public.curve.name in _CURVES:
        return [_CURVES[public.curve.name]]
    if isinstance(public, ed25519.Ed25519PublicKey):
        return ["EdDSA"]
    raise ValueError("not an RSA, EC or Ed25519 key")


def _without_empties(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := _without_empties(item)) is not None} or None
    if isinstance(value, list | tuple):
        return [kept for item in value if (kept := _without_empties(item)) is not None] or None
    return None if value == "" else value


def _payloads(*documents: codec.Json) -> list[bytes]:
    """The specification's canonical form, and the official SDKs', which also drops every empty value."""
    bare = [{key: value for key, value in document.items() if key != "signatures"} for document in documents]
    return list(dict.fromkeys(rfc8785.dumps(form) for card in bare for form in (_without_empties(card), card)))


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
        for payload in _payloads(codec.encode(card)):
            token = jwt.PyJWS().encode(payload, self._key, self._algorithm, {"typ": "JOSE", "kid": self._key_id})
            protected, _, signature = token.split(".")
            card.signatures.add(protected=protected, signature=signature)


class TrustedKeys:
    """Public keys from PEM or JWKS files. A card's own `jku` is never fetched: it would vouch for itself."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._keys: list[tuple[Any, list[str]]] = []
        for path in paths:
            text = read_text(path, "the trusted key")
            try:
                blocks = re.findall(r"-----BEGIN .*?-----END [^-]*-----", text, re.S)
                keys = [serialization.load_pem_public_key(block.encode()) for block in blocks]
                if not keys:
                    document = json.loads(text)
                    keys = [jwt.PyJWK(key).key for key in document.get("keys") or [document]]
                self._keys += [(key, _algorithms(key)) for key in keys]
            except (ValueError, AttributeError, UnsupportedAlgorithm, jwt.PyJWTError):
                raise SetupError(f"{path} is not RSA, EC or Ed25519 public keys, in PEM or as a JWKS") from None

    def verify(self, document: codec.Json) -> codec.Json:
        """Returns the part of a card's JSON that a trusted key has signed."""
        signatures = document.get("signatures")
        if not signatures or type(signatures) is not list:
            raise InvalidAgentResponseError("the agent's card is not signed")
        forms = [document]
        with suppress(FieldError):
            # A 1.0 card is signed without the keys that it carries for older callers.
            forms.append(codec.encode(codec.decode(document, t.AgentCard(), exact=False)))
        for form in forms:
            with suppress(rfc8785.CanonicalizationError, RecursionError):
                if any(self._holds(s, payload) for payload in _payloads(form) for s in signatures[:16]):
                    return form
        raise InvalidAgentResponseError("the agent's card has no valid signature by a trusted key")

    def _holds(self, signature: Any, payload: bytes) -> bool:
        for key, algorithms in self._keys:
            with suppress(jwt.PyJWTError, LookupError, TypeError):
                token = f"{signature['protected']}.{base64url_encode(payload).decode()}.{signature['signature']}"
                jwt.PyJWS().decode(token, key, algorithms)
                return True
        return False

"""An issuer signs more than access tokens with the same keys. This tells them apart."""

import base64
import hashlib
from collections.abc import Mapping
from typing import Any

from a2a_grpc.errors import UnauthenticatedError
from a2a_grpc.service import Caller

Claims = Mapping[str, Any]
_ACCESS_TYPE = "at+jwt"
# Claims in which issuers state the kind: Cognito's and Keycloak's.
_KIND_CLAIMS = ("token_use", "typ")
_OTHER_KINDS = ("id", "id_token", "logout", "refresh", "offline")
_ONLY_IN_ID_TOKENS = ("at_hash", "c_hash", "s_hash")
_THUMBPRINT = "x5t#S256"


def _text(value: object) -> str:
    return str(value or "").lower().removeprefix("application/")


def why_not_a_bearer_token(header: Claims, claims: Claims) -> str:
    """Empty if nothing shows the token to be of another kind."""
    media_type = _text(header.get("typ"))
    kinds = [_text(claims.get(name)) for name in _KIND_CLAIMS]
    confirmation = claims.get("cnf")
    if "dpop" in kinds or (confirmation and set(confirmation) != {_THUMBPRINT}):
        return "it is bound to a key, as by DPoP, and this server takes only bearer tokens"
    if media_type.endswith(_ACCESS_TYPE):
        return ""
    if media_type.endswith("+jwt") or media_type in _OTHER_KINDS:
        return f"its type is {media_type}; send an access token"
    for kind in kinds:
        if kind in _OTHER_KINDS:
            return f"it is of the kind {kind}; send an access token"
    if "events" in claims:
        return "it tells of an event, such as a logout; send an access token"
    # Some issuers copy the nonce into access tokens too, and those say what they are.
    says_access = "access" in kinds or "bearer" in (*kinds, _text(claims.get("token_type")))
    if not says_access and any(name in claims for name in ("nonce", *_ONLY_IN_ID_TOKENS)):
        return "it is an ID token; send an access token"
    return ""


def check_holder(caller: Caller, certificate: bytes) -> None:
    """A token that is bound to a certificate counts only from the holder of that certificate, by RFC 8705."""
    confirmation = caller.claims.get("cnf")
    if not (isinstance(confirmation, Mapping) and _THUMBPRINT in confirmation):
        return
    thumbprint = base64.urlsafe_b64encode(hashlib.sha256(certificate).digest()).decode().rstrip("=")
    if not certificate or confirmation[_THUMBPRINT] != thumbprint:
        raise UnauthenticatedError("the token is bound to a client certificate that this connection did not show")

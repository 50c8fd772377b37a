"""Standard Webhooks signatures."""

import base64
import hmac
import re

from a2a_grpc.errors import SetupError

_ADVICE = (
    "webhook_secret: must be base64, with or without whsec_; make one with `openssl rand -base64 32`, "
    "and put spaces or commas between several"
)


def read_keys(secrets: str) -> list[bytes]:
    """There are several while one replaces another."""
    try:
        words = re.findall(r"[^\s,]+", secrets)
        keys = [base64.b64decode(word.removeprefix("whsec_"), validate=True) for word in words]
    except ValueError:
        raise SetupError(_ADVICE) from None
    if not keys or not all(keys):
        raise SetupError(_ADVICE)
    return keys


def sign(keys: list[bytes], id: str, timestamp: str, body: bytes) -> str:
    """The value of `webhook-signature`."""
    signatures = []
    for key in keys:
        signer = hmac.new(key, f"{id}.{timestamp}.".encode(), "sha256")
        signer.update(body)
        signatures.append(f"v1,{base64.b64encode(signer.digest()).decode()}")
    return " ".join(signatures)

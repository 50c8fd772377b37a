"""What the headers of a refusal tell its caller to do next. HTTP and gRPC use the same names."""

import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

from a2a_grpc import errors as e

MAX_ADVICE_SIZE = 4096
_METADATA_KEYS = {"www-authenticate": e.CHALLENGE, "payment-required": e.PAYMENT}
_LONGEST_WAIT = 999_999_999


def keep_advice(error: e.A2AError, headers: Mapping[str, str]) -> None:
    """Puts it into the error, where every transport can carry it. What the error already says stands."""
    for name, key in _METADATA_KEYS.items():
        text = headers.get(name, "").replace("\t", " ")
        if 0 < len(text) <= MAX_ADVICE_SIZE and text.isascii() and text.isprintable():
            error.metadata.setdefault(key, text)
    if "limit" in error.metadata:
        return  # A server of ours has said in the details whether waiting helps. Its header is there for any 429.
    wait = _wait(headers)
    if wait is not None and e.retry_after(error) is None:
        error.details.insert(0, e.retry_info(min(wait, _LONGEST_WAIT)))


def _wait(headers: Mapping[str, str]) -> float | None:
    pushback = headers.get("grpc-retry-pushback-ms", "")
    if re.fullmatch("[0-9]{1,12}", pushback):
        return int(pushback) / 1000
    text = headers.get("retry-after", "").strip()
    if not text:
        return None
    if re.fullmatch(r"[0-9]{1,20}(\.[0-9]{1,20})?", text):
        return float(text)
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time(), 0)

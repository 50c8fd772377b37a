"""What a receiver's answer means, by the rules of Standard Webhooks."""

import time
from datetime import UTC
from email.utils import parsedate_to_datetime

from a2a_grpc.engine.outbox import Attempt, Verdict

_VERDICTS = {410: Verdict.GONE, 429: Verdict.THROTTLED, 502: Verdict.THROTTLED, 504: Verdict.THROTTLED}
_LONGEST_RETRY_AFTER = 3600


def judge(status: int, retry_after: str | None) -> Attempt:
    if 200 <= status < 300:
        return Attempt(Verdict.TAKEN)
    seconds = min(_seconds(retry_after), _LONGEST_RETRY_AFTER) if retry_after else 0
    otherwise = Verdict.THROTTLED if seconds else Verdict.REFUSED
    return Attempt(_VERDICTS.get(status, otherwise), f"HTTP {status}", seconds)


def _seconds(retry_after: str) -> float:
    """It is a number of seconds or a date. Anything else asks for nothing."""
    if retry_after.isascii() and retry_after.isdigit():
        return float(retry_after)
    try:
        date = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return 0
    return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time(), 0)

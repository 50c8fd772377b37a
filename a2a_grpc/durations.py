"""Times as people write them: `30s`, `1h30m`, `7 days`."""

import re
from datetime import timedelta

_UNITS = (
    (0.001, "ms millisecond milliseconds"),
    (1, "s sec secs second seconds"),
    (60, "m min mins minute minutes"),
    (3600, "h hr hrs hour hours"),
    (86_400, "d day days"),
    (604_800, "w week weeks"),
)
_SECONDS_IN = {name: seconds for seconds, names in _UNITS for name in names.split()}
_TERM = re.compile(r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) ?(?:([A-Za-z]+) ?|$)")
_ADVICE = "write it as a number of seconds, or with a unit: 500ms, 30s, 5m, 2h or 7d"


def seconds_in(time: str | float | timedelta) -> float:
    """A plain number is of seconds. Raises `ValueError`, with advice."""
    if isinstance(time, timedelta):
        return time.total_seconds()
    if isinstance(time, bool):
        raise ValueError("must be a number")
    try:
        return float(time)
    except (TypeError, ValueError, OverflowError):
        if not isinstance(time, str):
            raise ValueError(_ADVICE) from None
    text = " ".join(time.split())
    if not re.fullmatch(f"(?:{_TERM.pattern})+", text):
        raise ValueError(_ADVICE)
    return sum(float(number) * _unit(unit or "s") for number, unit in _TERM.findall(text))


def _unit(name: str) -> float:
    if name == "M" or name.lower() not in _SECONDS_IN:  # To many, a capital M is a month.
        raise ValueError(_ADVICE)
    return _SECONDS_IN[name.lower()]

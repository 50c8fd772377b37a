"""JSON that is too large to hand to orjson whole.

orjson reserves 12 times a text that it reads, and 8 to 16 times a string that it writes. What it has written keeps
that reserve. If the system refuses it the memory to write, it crashes the process.
"""

import io
import json
import math
import os
import re
from typing import Any, NoReturn

import orjson

from a2a_grpc.budget import SMALL

_MOST_LEVELS = 1024  # As in orjson.
_HIGH = r"[89abAB].."
_LOW = r"[c-fC-F].."
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_LONE_SURROGATE = re.compile(rf"\\u[dD](?:{_HIGH}(?!\\u[dD]{_LOW})|{_LOW}(?<!\\u[dD]{_HIGH}\\u[dD]{_LOW}))")


def read(data: bytes | bytearray) -> Any:
    """Refuses what orjson does, with `ValueError`. Near the deepest nesting, it may raise `RecursionError`."""
    text = data.decode()
    value = json.loads(text, parse_constant=_refuse_number, parse_float=_finite)
    # Once escaped backslashes are out of the way, each one that is left begins an escape.
    if _SURROGATE.search(text) and _LONE_SURROGATE.search(text.replace("\\\\", "_")):
        raise ValueError("a string holds half of a surrogate pair")
    _check_depth(value)
    return value


def _refuse_number(text: str) -> NoReturn:
    raise ValueError(f"{text[:40]} is not a finite number")


def _finite(text: str) -> float:
    number = float(text)
    if math.isinf(number):
        _refuse_number(text)
    return number


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(_MOST_LEVELS + 1):
        nests = [each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)]
        if not nests:
            return
        level = [item for nest in nests for item in nest]
    raise ValueError("it is nested too deeply")


def write(value: Any) -> bytes:
    """The same bytes as orjson's, which gets each long string a piece at a time."""
    long_strings: list[str] = []
    mark = os.urandom(16).hex()
    first, *rest = orjson.dumps(_lightened(value, mark, long_strings)).split(mark.encode())
    written = io.BytesIO()
    written.write(first)
    for string, following in zip(long_strings, rest, strict=True):
        for start in range(0, len(string), SMALL):
            written.write(orjson.dumps(string[start : start + SMALL])[1:-1])
        written.write(following)
    return written.getvalue()


def _lightened(value: Any, mark: str, long_strings: list[str]) -> Any:
    """A copy in which the mark stands for each long string."""
    if type(value) is dict:
        return {key: _lightened(item, mark, long_strings) for key, item in value.items()}
    if type(value) is list:
        return [_lightened(item, mark, long_strings) for item in value]
    if type(value) is str and len(value) >= SMALL:
        long_strings.append(value)
        return mark
    return value

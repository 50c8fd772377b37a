"""A schema's regular expressions, compiled so that a match can be stopped. Python's own `re` cannot be."""

import math
import re

import regex

from a2a_grpc.skills.schemas.references import UnusableSchemaError

# The engine writes a counted repeat out in full.
MAX_EXPANDED_SIZE = 200_000
_COUNT = re.compile(r"(\)?)\{\s*([0-9]+)")
_TOKEN = re.compile(r"\\u\{([0-9a-fA-F]{1,6})\}|\\.|\[\^\]|\[(?:\\.|[^\]\\])*+\]?|\$", re.DOTALL)
# What JavaScript, whose expressions these are, writes otherwise.
_SPELLINGS = {"$": r"\Z", "[^]": r"[\s\S]"}


def _respelled(token: re.Match[str]) -> str:
    return f"\\U{token[1]:0>8}" if token[1] else _SPELLINGS.get(token[0], token[0])


def _expanded_size(pattern: str) -> int:
    """From above, as if each repeated group held all the others."""
    counts = [(bool(group), max(int(digits[:10]), 1)) for group, digits in _COUNT.findall(pattern)]
    flat = len(pattern) + sum(count for of_group, count in counts if not of_group)
    return flat * math.prod(count for of_group, count in counts if of_group)


def compiled(pattern: str) -> "regex.Pattern[str]":
    if len(pattern) > MAX_EXPANDED_SIZE or _expanded_size(pattern) > MAX_EXPANDED_SIZE:
        raise UnusableSchemaError(f"the pattern {pattern[:60]!r} repeats too much")
    try:
        return regex.compile(_TOKEN.sub(_respelled, pattern))
    except (regex.error, RecursionError, ValueError) as error:
        raise UnusableSchemaError(f"the pattern {pattern[:60]!r} cannot be read: {error}") from None

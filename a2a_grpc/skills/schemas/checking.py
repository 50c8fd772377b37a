"""Checks a value against a JSON Schema, in bounded time, and with no network."""

import asyncio
import datetime
import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

import jsonschema
from jsonschema import validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from a2a_grpc.errors import MAX_FIELD_ERRORS
from a2a_grpc.models import Violation
from a2a_grpc.skills.extensions import Schema, TypedSkill, pointer
from a2a_grpc.skills.schemas.keywords import CHECK, KEYWORDS, Check, timed
from a2a_grpc.skills.schemas.patterns import compiled
from a2a_grpc.skills.schemas.references import References, UnusableSchemaError

# The processor time in which a value must have been checked.
LEAST_SECONDS = 0.25
SECONDS_A_BYTE = 50e-6
MOST_SECONDS = 10
# A check that needs longer starts again on a thread. One is enough, since they would share the interpreter.
_SECONDS_ON_THE_LOOP = 0.003
_SMALL_JOB = 4096
_THREAD = ThreadPoolExecutor(1, "a2a-grpc-schemas")
_MAX_MESSAGE = 200
# A schema that names no draft is read as the newest that it is valid in.
_DRAFTS = (jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator)
_HOLD_VALUES = ("const", "default", "enum", "example", "examples")
_HOLD_NAMES = ("$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties")
# The library's own messages quote the value, which may be large or secret.
_MESSAGES = {
    "const": "must be {}",
    "enum": "must be one of {}",
    "exclusiveMaximum": "must be less than {}",
    "exclusiveMinimum": "must be greater than {}",
    "format": "must have the format {}",
    "maxItems": "must have at most {} items",
    "maxLength": "must have at most {} characters",
    "maxProperties": "must have at most {} properties",
    "maximum": "must be at most {}",
    "minItems": "must have at least {} items",
    "minLength": "must have at least {} characters",
    "minProperties": "must have at least {} properties",
    "minimum": "must be at least {}",
    "type": "must be of the type {}",
}
_NAME_THEIR_PROPERTIES = ("dependencies", "dependentRequired", "properties", "unevaluatedProperties")


def _parsed_by(parse: Callable[[str], object], mark: str) -> Callable[[object], bool]:
    """Like pydantic, which writes them so, it takes a time with no zone."""
    return lambda value: not isinstance(value, str) or (mark in value and parse(value.upper()) is not None)


_FORMATS = jsonschema.FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
_FORMATS.checks("date-time", raises=ValueError)(_parsed_by(datetime.datetime.fromisoformat, ":"))
_FORMATS.checks("time", raises=ValueError)(_parsed_by(datetime.time.fromisoformat, ":"))


@cache
def _bounded(draft: Any) -> Any:
    # People use `const` under the name of drafts that lack it.
    known = {"const": _DRAFTS[0].VALIDATORS["const"], **draft.VALIDATORS}
    keywords = {name: timed(KEYWORDS.get(name, keyword)) for name, keyword in known.items()}
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _draft_of(schema: Schema) -> Any:
    stated = schema.get("$schema") if isinstance(schema, dict) else None
    # People write these with either scheme.
    spellings = [stated, stated.replace("https:", "http:")] if isinstance(stated, str) else []
    named = [validators.validator_for({"$schema": text}, default=None) for text in spellings]  # type: ignore[arg-type]
    drafts: list[Any] = [draft for draft in (*named, *_DRAFTS) if draft]
    problems = []
    for draft in dict.fromkeys(drafts):
        try:
            draft.check_schema(schema, format_checker=None)
            return draft
        except jsonschema.SchemaError as error:
            problems.append(f"{pointer(error.path)}: {error.message[:_MAX_MESSAGE]}")
    raise UnusableSchemaError(f"it is not a valid JSON Schema: {problems[0]}")


class Checker:
    def __init__(self, schema: Schema) -> None:
        """Raises `UnusableSchemaError`."""
        draft = _draft_of(schema)
        self._references = References(schema)
        self._patterns: dict[str, Any] = {}
        self._keywords: set[str] = set()
        prepared = self._prepared(schema)
        if {"patternProperties", "unevaluatedProperties"} <= self._keywords:  # The library matches those by itself.
            raise UnusableSchemaError("patternProperties cannot be checked beside unevaluatedProperties")
        self._validator = _bounded(draft)(prepared, registry=Registry(), format_checker=_FORMATS)

    def _prepared(self, node: Any) -> Any:
        """A copy with no `$schema`, at which the library would go back to its own keywords."""
        if isinstance(node, list):
            return [self._prepared(item) for item in node]
        if not isinstance(node, dict):
            return node
        self._keywords.update(node)
        if isinstance(node.get("$ref"), str):
            self._references.follow(node)
        patterns = node.get("patternProperties")
        for pattern in [node.get("pattern"), *(patterns if isinstance(patterns, dict) else ())]:
            if isinstance(pattern, str) and pattern not in self._patterns:
                self._patterns[pattern] = compiled(pattern)
        copy = {}
        for key, value in node.items():
            if key in _HOLD_NAMES and isinstance(value, dict):
                copy[key] = {name: self._prepared(inner) for name, inner in value.items()}
            elif key != "$schema":
                copy[key] = value if key in _HOLD_VALUES else self._prepared(value)
        return copy

    async def check(self, value: Any) -> list[Violation]:
        """One more than an error lists, at most. A value that cannot be checked in its time has one that says so."""
        return (await check_all([(self, value)]))[0]

    def violations_until(self, deadline: float, value: Any) -> list[Violation]:
        """Raises `TimeoutError` when `time.thread_time` passes the deadline."""
        token = CHECK.set(Check(deadline, self._patterns))
        try:
            errors = islice(self._validator.iter_errors(value), MAX_FIELD_ERRORS + 1)
            return [Violation(tuple(error.path), _message(error), pointer(error.schema_path)) for error in errors]
        except (RecursionError, Unresolvable, KeyError):
            return [Violation((), "cannot be checked, since a $ref in its schema leads nowhere")]
        finally:
            CHECK.reset(token)


def input_checker(skill: TypedSkill) -> Checker:
    """Raises `UnusableSchemaError`."""
    if skill.input_schema is None:
        raise UnusableSchemaError(skill.problem)
    return Checker(skill.input_schema)


async def check_all(jobs: Sequence[tuple[Checker, Any]]) -> list[list[Violation]]:
    """The violations of each value. They share their time, so that many cost no more than one of their size."""
    if _size(jobs) < _SMALL_JOB:
        deadline = time.thread_time() + _SECONDS_ON_THE_LOOP
        with suppress(TimeoutError):
            return [checker.violations_until(deadline, value) for checker, value in jobs]
    return await asyncio.get_running_loop().run_in_executor(_THREAD, _in_their_time, jobs)


def _size(jobs: Sequence[tuple[Checker, Any]]) -> int:
    return len(json.dumps([value for _, value in jobs]))


def _in_their_time(jobs: Sequence[tuple[Checker, Any]]) -> list[list[Violation]]:
    deadline = time.thread_time() + min(LEAST_SECONDS + _size(jobs) * SECONDS_A_BYTE, MOST_SECONDS)
    found = []
    for checker, value in jobs:
        try:
            found.append(checker.violations_until(deadline, value))
        except TimeoutError:
            found.append([Violation((), "takes too long to check against its schema")])
    return found


def _message(error: Any) -> str:
    keyword = error.validator
    if keyword in _MESSAGES:
        text = _MESSAGES[keyword].format(json.dumps(error.validator_value, ensure_ascii=False))
        if error.schema.get(f"exclusive{keyword.title()}") is True:  # Draft 4
            text += ", and not equal to it"
    elif keyword in KEYWORDS or keyword in _NAME_THEIR_PROPERTIES:
        text = error.message
    else:
        text = f"does not meet the schema's {keyword}" if keyword else "is not allowed"
    return text[:_MAX_MESSAGE]

"""Typed questions: asking one, checking its answer, and asking again."""

import json
import sys
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from a2a_grpc import types as t
from a2a_grpc.errors import MAX_FIELD_ERRORS
from a2a_grpc.models import Mismatch, Violation, read_as
from a2a_grpc.skills import extensions as x
from a2a_grpc.task.events import agent_message
from a2a_grpc.values import new_id, read_value

if TYPE_CHECKING:
    from a2a_grpc.skills.schemas.checking import Checker

# The key in a task's notes for the id of its latest typed question, and where that question's type is defined.
_ASKED = "question"
# In the metadata of the parts that say what was wrong with the last answer, so that they do not pile up.
_COMPLAINT = "a2a-grpc/complaint"
_KEPT_CHECKERS = 64


def with_schema(content: Sequence[object], schema: Any, notes: dict[str, str]) -> t.Message:
    """A question's content with its schema, which is a type that pydantic validates or a JSON Schema."""
    from pydantic import TypeAdapter

    question = x.Question(schema if isinstance(schema, dict) else TypeAdapter(schema).json_schema(), new_id())
    part = x.question_part(question)
    _checker(read_value(part.data))  # A schema that cannot be used is the executor's mistake. No answer would mend it.
    message = agent_message(*content) if content else t.Message()
    message.parts.append(part)
    home = [schema.__module__, schema.__qualname__] if isinstance(schema, type) else []
    notes[_ASKED] = json.dumps([question.id, *home])
    return message


def _checker(schema: x.Schema) -> "Checker":
    return _compiled(json.dumps(schema, sort_keys=True))


@lru_cache(maxsize=_KEPT_CHECKERS)
def _compiled(schema: str) -> "Checker":
    from a2a_grpc.skills.schemas.checking import Checker

    return Checker(json.loads(schema))


async def complaints(asked: t.TaskStatus, message: t.Message, notes: dict[str, str]) -> list[t.Part]:
    """What is wrong with an answer; nothing if it is right."""
    if _ASKED not in notes:
        return []
    id, *home = json.loads(notes[_ASKED])
    question = x.question_in(asked.message.parts)
    if question is None or question.id != id:
        return []  # One that an executor wrote by hand is left to that executor.
    answer = x.answer_in(message.parts)
    if answer is None:
        return _complain("it needs one data part that fits the schema")
    if answer.id and answer.id != id:
        return _complain("it is for another question")
    violations = await _checker(question.schema).check(answer.value)
    if violations:
        return _list(violations)
    return _by_validators(home, answer.value)


def _by_validators(home: list[str], value: Any) -> list[t.Part]:
    """A type's validators may refuse what its schema allows. One that was defined in a function cannot be found."""
    from pydantic import TypeAdapter

    try:
        module, name = home
        kind = attrgetter(name)(sys.modules[module])
    except (AttributeError, KeyError, ValueError):
        return []
    try:
        read_as(TypeAdapter(kind), value, "data")
    except Mismatch as mismatch:
        return complaints_of(mismatch)
    return []


def complaints_of(mismatch: Mismatch) -> list[t.Part]:
    return _list(mismatch.violations)


def _list(violations: Sequence[Violation]) -> list[t.Part]:
    listed = violations[:MAX_FIELD_ERRORS]
    lines = [f"{x.pointer(each.steps)}: {each.message}" if each.steps else each.message for each in listed]
    return _complain("; ".join(lines), x.violations_part(listed))


def _complain(reason: str, *more: t.Part) -> list[t.Part]:
    parts = [t.Part(text=f"The answer was not accepted: {reason}"), *more]
    for part in parts:
        part.metadata[_COMPLAINT] = True
    return parts


def asked_again(status: t.TaskStatus, complaints: Sequence[t.Part]) -> list[t.Part]:
    return [*(part for part in status.message.parts if _COMPLAINT not in part.metadata), *complaints]

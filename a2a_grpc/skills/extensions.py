"""The A2A project's draft extensions for typed skills and questions. Only this module knows their URIs and shapes.

Media Type Schemas gives a media type a JSON Schema, Skill Invocation Hints gives a skill its media types, and
Structured Input asks a question with a schema.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, islice
from typing import Any, TypeAlias

from google.protobuf.struct_pb2 import Struct, Value

from a2a_grpc import types as t
from a2a_grpc.models import Violation
from a2a_grpc.values import FieldError, fill_struct, fill_value, read_struct, read_value

SCHEMAS_URI = "https://a2a-protocol.org/extensions/media-type-schemas/v1"
HINTS_URI = "https://a2a-protocol.org/extensions/skill-invocation-hints/v1"
QUESTIONS_URI = "https://github.com/a2aproject/experimental-ext-structured-input/tree/main/v1"
SCHEMA_MEDIA_TYPE = "application/schema+json"
_QUESTION = "input_schema"
_ANSWER = "structured_input"
_ERRORS = "validation_error"
# Below the parameters and their list.
_ENTRY_DEPTH = 3
# All the ways to leave out some of six parameters.
_MOST_VARIANTS = 2**6

Schema: TypeAlias = dict[str, Any] | bool
_MediaType: TypeAlias = tuple[str, frozenset[tuple[str, str]]]
"""Its type and subtype, and its parameters."""


@dataclass(frozen=True, kw_only=True)
class TypedSkill:
    id: str
    description: str = ""
    input_type: str
    """The media type that selects the skill."""
    input_schema: Schema | None
    """None only if `problem` says why."""
    output_type: str = ""
    output_schema: Schema | None = None
    problem: str = ""
    """Why a schema that the card promises cannot be had."""


@dataclass(frozen=True)
class Question:
    schema: Schema
    id: str = ""


@dataclass(frozen=True)
class Answer:
    value: Any
    id: str = ""
    tagged: bool = field(default=True, kw_only=True)
    """False for the lone data part of a caller who does not know the extension."""


def add_skill(card: t.AgentCard, skill: TypedSkill) -> None:
    """Publishes the schemas of a skill that the card lists already. Raises `FieldError` for one nested too deeply."""
    listed = next(listed for listed in card.skills if listed.id == skill.id)
    hint = {"skillId": skill.id, "canonicalInputMode": skill.input_type}
    _add_schema(card, skill.input_type, skill.input_schema)
    _add_mode(listed.input_modes, skill.input_type)
    if skill.output_schema is not None:
        hint["canonicalOutputMode"] = skill.output_type
        _add_schema(card, skill.output_type, skill.output_schema)
        _add_mode(listed.output_modes, skill.output_type)
    if skill.id not in _texts(_entries(card, HINTS_URI, "skills"), "skillId"):
        _append(_declare(card, HINTS_URI), "skills", hint)


def declare_questions(card: t.AgentCard) -> None:
    _declare(card, QUESTIONS_URI).params["jsonschema_draft"] = "2020-12"


def _declare(card: t.AgentCard, uri: str) -> t.AgentExtension:
    extensions = card.capabilities.extensions
    for extension in extensions:
        if extension.uri == uri:
            return extension
    return extensions.add(uri=uri)


def _add_mode(modes: Any, media_type: str) -> None:
    if media_type not in modes:
        modes.append(media_type)


def _add_schema(card: t.AgentCard, media_type: str, schema: Schema | None) -> None:
    declared = _texts(_entries(card, SCHEMAS_URI, "schemas"), "mediaType")
    if not any(matches(media_type, each) for each in declared):
        _append(_declare(card, SCHEMAS_URI), "schemas", {"mediaType": media_type, "schema": rounded(schema)})


def _append(extension: t.AgentExtension, key: str, entry: Mapping[str, Any]) -> None:
    item = Value()
    fill_value(item, entry, exact=True, depth=_ENTRY_DEPTH)
    extension.params.fields[key].list_value.values.append(item)


def rounded(schema: Any) -> Any:
    """A bound such as 2**63 - 1 must stay a number, so it becomes the nearest that protobuf's JSON values hold."""
    if isinstance(schema, dict):
        return {key: rounded(value) for key, value in schema.items()}
    if isinstance(schema, list | tuple):
        return [rounded(value) for value in schema]
    if type(schema) is int and 53 < schema.bit_length() < 1024:
        return float(schema)
    return schema


def fit_schemas(extension: Any) -> list[str]:
    """Changes an extension in a card's JSON, so that no schema keeps protobuf from holding the others.

    Returns the media types of those that were taken out.
    """
    params = extension.get("params") if isinstance(extension, dict) and extension.get("uri") == SCHEMAS_URI else None
    entries = params.get("schemas") if isinstance(params, dict) else None
    lost = []
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and "schema" in entry:
            try:
                entry["schema"] = rounded(entry["schema"])
                fill_value(Value(), entry, exact=True, depth=_ENTRY_DEPTH)
            except (FieldError, RecursionError):
                del entry["schema"]
                lost.append(_text(entry, "mediaType"))
    return lost


def has_typed_skills(card: t.AgentCard) -> bool:
    """A quick look, which reads no schema."""
    return any(extension.uri in (SCHEMAS_URI, HINTS_URI) for extension in card.capabilities.extensions)


def typed_skills(card: t.AgentCard) -> list[TypedSkill]:
    """Those of any card. An odd entry costs only itself."""
    schemas: dict[_MediaType, dict[str, Any]] = {}
    for entry in map(read_struct, _entries(card, SCHEMAS_URI, "schemas")):
        schemas.setdefault(_parsed(_text(entry, "mediaType")), entry)
    descriptions = {skill.id: skill.description for skill in card.skills}
    skills: dict[str, TypedSkill] = {}
    # One revision of the drafts has the hints beside the schemas.
    for hint in map(read_struct, _entries(card, HINTS_URI, "skills") + _entries(card, SCHEMAS_URI, "skills")):
        id = _text(hint, "skillId")
        input_type = _text(hint, "canonicalInputMode")
        output_type = _text(hint, "canonicalOutputMode")
        if not (id and input_type) or id in skills:
            continue
        input_schema, problem = _schema_of(input_type, schemas)
        output_schema = None
        if output_type:
            output_schema, output_problem = _schema_of(output_type, schemas)
            problem = problem or output_problem
        skills[id] = TypedSkill(
            id=id,
            description=descriptions.get(id, ""),
            input_type=input_type,
            input_schema=input_schema,
            output_type=output_type,
            output_schema=output_schema,
            problem=problem,
        )
    return list(skills.values())


def _entries(card: t.AgentCard, uri: str, key: str) -> list[Struct]:
    entries = []
    for extension in card.capabilities.extensions:
        if extension.uri == uri and key in extension.params.fields:
            items = extension.params.fields[key].list_value.values
            entries += [item.struct_value for item in items]
    return entries


def _texts(entries: Iterable[Struct], key: str) -> list[str]:
    return [entry.fields[key].string_value for entry in entries if key in entry.fields]


def _text(entry: Mapping[str, Any], key: str) -> str:
    value = entry.get(key)
    return value if isinstance(value, str) else ""


def _schema_of(media_type: str, entries: Mapping[_MediaType, dict[str, Any]]) -> tuple[Schema | None, str]:
    """The schema, or else why there is none."""
    entry = next((entries[variant] for variant in _variants(media_type) if variant in entries), None)
    if entry is None:
        return None, f"the card has no schema for {media_type!r}"
    schema = entry.get("schema")
    dialect = _text(entry, "dialect")
    if isinstance(schema, dict) and dialect:
        return {"$schema": dialect} | schema, ""
    if isinstance(schema, dict | bool):
        return schema, ""
    if "url" in entry:
        return None, f"the schema of {media_type!r} is at a URL, and none is ever fetched; give it inline"
    return None, f"the schema of {media_type!r} is missing, nested too deeply or not an object"


def _variants(media_type: str) -> list[_MediaType]:
    """The declared types that it matches. The one that names most parameters is meant, and comes first."""
    kind, parameters = _parsed(media_type)
    ordered = sorted(parameters)
    subsets = (subset for size in range(len(ordered), 0, -1) for subset in combinations(ordered, size))
    return [(kind, frozenset(subset)) for subset in (*islice(subsets, _MOST_VARIANTS), ())]


def matches(given: str, declared: str) -> bool:
    """Whether a part's media type is a declared one. It may have more parameters, and another case."""
    if given == declared:
        return bool(given)
    if _kind(given) != _kind(declared):
        return False
    return _parameters(declared) <= _parameters(given)


def _parsed(media_type: str) -> _MediaType:
    return _kind(media_type), _parameters(media_type)


def _kind(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def _parameters(media_type: str) -> frozenset[tuple[str, str]]:
    pairs = (item.partition("=") for item in media_type.split(";")[1:] if item.strip())
    return frozenset((name.strip().lower(), value.strip().strip('"')) for name, _, value in pairs)


def selections(parts: Iterable[t.Part], skills: Sequence[TypedSkill]) -> list[tuple[int, TypedSkill]]:
    """Each part that is in a skill's input type: its index, and the skill."""
    found = []
    for index, part in enumerate(parts):
        media_type = part.media_type or _older_label(part)
        if media_type:
            fitting = [skill for skill in skills if matches(media_type, skill.input_type)]
            if fitting:  # The one that names most parameters is meant.
                found.append((index, max(fitting, key=lambda skill: skill.input_type.count(";"))))
    return found


def _older_label(part: t.Part) -> str:
    """Before 1.0 a data part had no media type, so people put one in its metadata."""
    fields = part.metadata.fields
    return next((fields[key].string_value for key in ("mimeType", "mediaType") if key in fields), "")


def question_part(question: Question) -> t.Part:
    part = _tagged(rounded(question.schema), type=_QUESTION, id=question.id)
    part.media_type = SCHEMA_MEDIA_TYPE
    return part


def answer_part(answer: Answer) -> t.Part:
    return _tagged(answer.value, type=_ANSWER, id=answer.id)


def violations_part(violations: Iterable[Violation]) -> t.Part:
    """In JSON Schema's basic output format."""
    errors = [
        {"keywordLocation": each.keyword, "instanceLocation": pointer(each.steps), "error": each.message}
        for each in violations
    ]
    return _tagged({"valid": False, "errors": errors}, type=_ERRORS)


def pointer(steps: Iterable[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)


def _tagged(value: Any, **tag: str) -> t.Part:
    part = t.Part()
    fill_value(part.data, value, exact=True)
    fill_struct(part.metadata, {QUESTIONS_URI: {key: text for key, text in tag.items() if text}}, exact=True)
    return part


def _tag_of(part: t.Part) -> dict[str, Any]:
    fields = part.metadata.fields
    return read_struct(fields[QUESTIONS_URI].struct_value) if QUESTIONS_URI in fields else {}


def _with_tag(parts: Iterable[t.Part], kind: str) -> list[t.Part]:
    return [part for part in parts if part.HasField("data") and _tag_of(part).get("type") == kind]


def question_in(parts: Iterable[t.Part]) -> Question | None:
    for part in _with_tag(parts, _QUESTION):
        schema = read_value(part.data)
        if isinstance(schema, dict | bool):
            return Question(schema, _text(_tag_of(part), "id"))
    return None


def is_answer(part: t.Part) -> bool:
    return bool(_with_tag([part], _ANSWER))


def answer_in(parts: Sequence[t.Part]) -> Answer | None:
    """The one part that is tagged as the answer or, with none, the one data part."""
    tagged = _with_tag(parts, _ANSWER)
    candidates = tagged or [part for part in parts if part.HasField("data")]
    if len(candidates) != 1:
        return None
    tag = _tag_of(candidates[0])
    return Answer(read_value(candidates[0].data), _text(tag, "id"), tagged=bool(tagged))

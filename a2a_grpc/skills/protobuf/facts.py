"""What a schema says of one value, gathered from all that its `$ref`, `allOf` and lone alternatives bring in."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from a2a_grpc.skills.extensions import Schema
from a2a_grpc.skills.schemas.references import References, UnusableSchemaError

MAX_STEPS = 200_000
MAX_CHAIN = 64
NULL = "null"
TYPES = frozenset({NULL, "boolean", "integer", "number", "string", "array", "object"})
_TYPE_OF = {type(None): NULL, bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}
_UNIONS = ("anyOf", "oneOf")
# Schemas often leave `type` out where another keyword makes it plain.
_IMPLIED = {"properties": "object", "additionalProperties": "object", "items": "array", "prefixItems": "array"}
# Each use of a schema reads these through, however large they are.
_READ_WHOLE = ("$ref", "type", "enum", "const", "default")
_LETTERS_TO_A_STEP = 100


@dataclass
class Facts:
    parts: list[dict[str, Any]] = field(default_factory=list)
    """The schemas that all hold, outermost first."""
    types: frozenset[str] = TYPES
    """Whatever is a number may be an integer too."""
    values: list[Any] | None = None
    """All that it may be, if they are listed."""
    alternatives: list["Facts"] = field(default_factory=list)
    """Of unions that leave a real choice."""
    names: dict[int, str] = field(default_factory=dict)
    """What references call the parts, by their ids."""

    def all(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def text(self, keyword: str) -> str:
        return next((value for value in self.all(keyword) if isinstance(value, str)), "")

    def numbers(self, keyword: str) -> list[float]:
        return [value for value in self.all(keyword) if type(value) in (int, float)]

    @property
    def kinds(self) -> frozenset[str]:
        """The types besides null, with no integer beside number."""
        kinds = self.types - {NULL}
        if self.types == TYPES:
            implied = {kind for keyword, kind in _IMPLIED.items() if self.all(keyword)}
            kinds = frozenset(implied) or kinds
        return kinds - {"integer"} if "number" in kinds else kinds

    @property
    def nullable(self) -> bool:
        """A schema that only implies its type does not mean to allow null."""
        return NULL in self.types and (self.types != TYPES or len(self.kinds) > 1)

    def narrow(self, other: "Facts") -> None:
        self.parts += other.parts
        self.alternatives += other.alternatives
        self.names = other.names | self.names
        self.types &= other.types
        if other.values is not None:
            self.allow_only(other.values)

    def allow_only(self, values: list[Any]) -> None:
        if self.values is not None:
            known = set(map(repr, self.values))
            values = [value for value in values if repr(value) in known]
        self.values = values
        self.types &= _with_integers(_TYPE_OF.get(type(value), "object") for value in values)


def _with_integers(types: Iterable[str]) -> frozenset[str]:
    found = frozenset(types)
    return found | {"integer"} if "number" in found else found


class Allowance:
    """Bounds the work on all the schemas of one card. References can make it grow far beyond their size."""

    def __init__(self, steps: int = MAX_STEPS) -> None:
        self.left = steps

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise UnusableSchemaError(f"it is too large: the limit is {MAX_STEPS:,} steps to read")


class Gatherer:
    def __init__(self, root: Schema, allowance: Allowance) -> None:
        self.allowance = allowance
        self._references = References(root)

    def gather(self, schemas: Iterable[Any], chain: tuple[int, ...] = ()) -> Facts:
        """`chain` has the ids of the schemas that led here without entering a value."""
        facts = Facts()
        for schema in schemas:
            more = self._gather(schema, chain)
            self.allowance.spend(1 + len(more.parts) + len(more.alternatives) + len(more.values or ()))
            facts.narrow(more)
        return facts

    def _gather(self, schema: Any, chain: tuple[int, ...]) -> Facts:
        if not isinstance(schema, dict):
            return Facts(types=frozenset()) if schema is False else Facts()
        if id(schema) in chain:
            raise UnusableSchemaError("a $ref leads back to itself")
        if len(chain) >= MAX_CHAIN:
            raise UnusableSchemaError(f"it is too deep: the limit is {MAX_CHAIN} references and unions in a row")
        chain = (*chain, id(schema))
        values = [schema[keyword] for keyword in _READ_WHOLE if keyword in schema]
        self.allowance.spend(len(repr(values)) // _LETTERS_TO_A_STEP)
        facts = Facts([schema], _stated_types(schema))
        if isinstance(schema.get("enum"), list):
            facts.allow_only(schema["enum"])
        if "const" in schema:
            facts.allow_only([schema["const"]])
        if isinstance(schema.get("$ref"), str):
            target = self._references.follow(schema)
            facts.narrow(self.gather([target], chain))
            facts.names.setdefault(id(target), schema["$ref"].rpartition("/")[2])
        if isinstance(schema.get("allOf"), list):
            facts.narrow(self.gather(schema["allOf"], chain))
        for keyword in _UNIONS:
            if isinstance(schema.get(keyword), list):
                facts.narrow(_either([self.gather([branch], chain) for branch in schema[keyword]]))
        if schema.get("nullable") is True:  # OpenAPI 3.0
            facts.types |= {NULL}
        return facts


def _stated_types(schema: dict[str, Any]) -> frozenset[str]:
    stated = schema.get("type", [])
    names = stated if isinstance(stated, list) else [stated]
    # Draft 3 has "any" and schemas here.
    if not names or any(name == "any" or isinstance(name, dict) for name in names):
        return TYPES
    for name in names:
        if not (isinstance(name, str) and name in TYPES):
            raise UnusableSchemaError(f"{str(name)[:60]!r} is not a type of JSON Schema")
    return _with_integers(names)


def _either(branches: list[Facts]) -> Facts:
    types = frozenset().union(*(branch.types for branch in branches))
    real = [branch for branch in branches if branch.types - {NULL}]
    if len(real) == 1:
        facts = real[0]
    else:
        facts = Facts(alternatives=real)
        if all(branch.values is not None for branch in real):
            facts.values = [value for branch in real for value in branch.values or ()]
    facts.types = types
    if facts.values is not None and NULL in types:
        facts.values = [*facts.values, None]
    return facts

"""An agent's typed gRPC service, as its card describes it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from a2a_grpc import types as t
from a2a_grpc.skills.extensions import TypedSkill, typed_skills
from a2a_grpc.skills.protobuf import model, naming
from a2a_grpc.skills.protobuf.declaring import Declarations
from a2a_grpc.skills.protobuf.facts import MAX_STEPS, Allowance
from a2a_grpc.skills.protobuf.shapes import Record, reachable
from a2a_grpc.skills.protobuf.shaping import number_of, shape_of
from a2a_grpc.skills.schemas.references import UnusableSchemaError

MAX_FIELDS = 20_000
MAX_CARD_STEPS = 5 * MAX_STEPS
# What generators make from a service's name.
_OF_SERVICE = """
    {}Client {}Server New{}Client Register{}Server Unimplemented{}Server Unsafe{}Server
    {}Grpc {}Proto {}OuterClass {}Stub {}AsyncStub {}Servicer
"""


@dataclass(frozen=True, kw_only=True)
class Method:
    """One skill's two methods."""

    skill: TypedSkill
    name: str
    stream_name: str
    description: str
    input: str
    """A message's name, as `output` and `event` are."""
    output: str
    event: str
    input_shape: Record
    output_shape: Record | None


@dataclass(frozen=True, kw_only=True)
class Contract:
    package: str
    service: str
    description: str
    methods: list[Method]
    """With none, there is no service."""
    messages: dict[str, model.Message]
    enums: dict[str, model.Enum]
    left_out: dict[str, str]
    """Why a typed skill has no method, by its id."""

    @property
    def full_name(self) -> str:
        return f"{self.package}.{self.service}"

    @property
    def file_name(self) -> str:
        name = self.package.removesuffix(".v1")
        # Go builds a file whose name ends in `_test` or `_linux` only for that.
        return f"{name}/v1/{name.replace('_', '')}.proto"

    @property
    def problems(self) -> list[str]:
        return [f"the skill {id[:100]!r} has no typed method: {why}" for id, why in self.left_out.items()]


@dataclass(frozen=True)
class _Shaped:
    skill: TypedSkill
    input: Record
    output: Record | None

    @property
    def roots(self) -> list[Record]:
        return [self.input, self.output] if self.output else [self.input]


def contract_of(card: t.AgentCard, reserved: Iterable[str] = ()) -> Contract:
    """Never fails: a schema that cannot be used costs only its skill. No message gets a `reserved` name."""
    shaped, left_out = _shape_skills(typed_skills(card))
    ours = [model.PROGRESS, model.OUTPUT, model.FILE]
    scope = naming.Scope(naming.RESERVED_TYPES)
    scope.reserve(f"{each.name}{end}" for each in ours for end in ("", "OrBuilder"))
    wish = naming.pascal(card.name, "Agent")
    service = scope.take(wish, f"{wish}Agent", also=_OF_SERVICE.split())
    scope.reserve(reserved)  # Only now, since the service's name reaches the wire.
    roots = [root for each in shaped for root in each.roots]
    shapes = dict.fromkeys([*roots, *(shape for root in roots for shape in reachable(root))])
    declared = Declarations(list(shapes), scope)
    messages = declared.messages
    methods = []
    for each, (name, stream_name) in zip(shaped, _method_names([each.skill.id for each in shaped]), strict=True):
        method = Method(
            skill=each.skill,
            name=name,
            stream_name=stream_name,
            description=naming.comment(each.skill.description),
            input=declared.names[each.input],
            output=declared.names[each.output] if each.output else model.OUTPUT.name,
            event=scope.take(f"{name}Event", f"{name}StreamEvent", also=("{}OrBuilder",)),
            input_shape=each.input,
            output_shape=each.output,
        )
        messages[method.event] = model.event_message(method.event, method.output)
        methods.append(method)
    needed = ours if any(method.output_shape is None for method in methods) else [model.PROGRESS]
    return Contract(
        package=naming.package_of(card.name),
        service=service,
        description=naming.comment(card.description),
        methods=methods,
        messages=messages | {message.name: message for message in needed},
        enums=declared.enums,
        left_out=left_out,
    )


def _shape_skills(skills: list[TypedSkill]) -> tuple[list[_Shaped], dict[str, str]]:
    shaped = []
    left_out = {}
    owners: dict[str, str] = {}
    steps_left = MAX_CARD_STEPS
    fields_left = MAX_FIELDS
    for skill in skills:
        allowance = Allowance(min(MAX_STEPS, steps_left))
        steps_left -= allowance.left
        try:
            owner = owners.setdefault(skill.input_type.lower(), skill.id)
            if owner != skill.id:
                raise UnusableSchemaError(f"its input's media type selects the skill {owner[:100]!r}")
            found = _shape_skill(skill, allowance)
            size = sum(_size(root) for root in found.roots)
            if size > fields_left:
                raise UnusableSchemaError(f"the card is too large: the limit is {MAX_FIELDS:,} fields and values")
            fields_left -= size
            shaped.append(found)
        except UnusableSchemaError as error:
            left_out[skill.id] = str(error)
        steps_left += max(allowance.left, 0)
    return shaped, left_out


def _shape_skill(skill: TypedSkill, allowance: Allowance) -> _Shaped:
    if skill.problem or skill.input_schema is None:
        raise UnusableSchemaError(skill.problem)
    name = naming.pascal(skill.id, "Skill")
    try:
        request = shape_of(skill.input_schema, f"{name}Request", allowance, is_output=False)
    except UnusableSchemaError as error:
        raise UnusableSchemaError(f"its input schema: {error}") from None
    if skill.output_schema is None:
        return _Shaped(skill, request, None)
    try:
        return _Shaped(skill, request, shape_of(skill.output_schema, f"{name}Response", allowance, is_output=True))
    except UnusableSchemaError as error:
        raise UnusableSchemaError(f"its output schema: {error}") from None


def _size(root: Record) -> int:
    return sum(1 + len(shape.properties if isinstance(shape, Record) else shape.numbers) for shape in reachable(root))


def _method_names(ids: list[str]) -> list[tuple[str, str]]:
    """These reach the wire. So ids that clash are told apart by themselves, and never by their order."""
    wishes = {id: naming.pascal(id, "Skill") for id in ids}
    keys = Counter(naming.key_of(wish) for wish in wishes.values())
    scope = naming.Scope(naming.RESERVED_METHODS)
    names = {}
    for id in sorted(ids):
        wish = wishes[id]
        if keys[naming.key_of(wish)] > 1 or not naming.snake(id):
            wish += str(number_of(id))
        names[id] = scope.take(wish, f"{wish}Skill")
    streams = {id: scope.take(f"{names[id]}Stream", f"{names[id]}EventStream") for id in sorted(ids)}
    return [(names[id], streams[id]) for id in ids]

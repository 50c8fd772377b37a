"""Reads a card that a person wrote. They can mend it, so a wrong value is an error, and not just left out."""

import difflib
import logging
from pathlib import Path
from typing import Any, TypeGuard

from a2a_grpc import types as t
from a2a_grpc.errors import SetupError
from a2a_grpc.skills.extensions import TypedSkill, add_skill, has_typed_skills, typed_skills
from a2a_grpc.skills.schemas.references import UnusableSchemaError
from a2a_grpc.values import FieldError
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.cards_up import reshape_card
from a2a_grpc_bridge.dialects.salvage import Problems, camel_keys
from a2a_grpc_bridge.files import read_text
from a2a_grpc_bridge.remote.cards.defaults import complete_card

logger = logging.getLogger("a2a_grpc")
_CARD_KEYS = [field.json_name for field in t.AgentCard.DESCRIPTOR.fields]
_OLDER_KEYS = (
    "$schema",
    "additionalInterfaces",
    "authentication",
    "preferredTransport",
    "protocolVersion",
    "protocolVersions",
    "security",
    "supportsAuthenticatedExtendedCard",
    "supportsExtendedAgentCard",
    "url",
)
_COMMON_KEYS = frozenset({"name", "version", "description", "url", "$schema"})
_SHOWN_KEYS = 10
_LIKENESS = 0.75


def load_card(path: Path, base: t.AgentCard | None = None) -> t.AgentCard:
    """Its fields, and each of its capabilities, replace those of `base`.

    One that has typed skills and no name is an addition to the agent's own card. With no `base`, it stays nameless.
    """
    card = _parse(path)
    if not card.name and has_typed_skills(card):
        return with_addition(base, card) if base else card
    if base:
        _inherit(card.capabilities, base.capabilities)
        _inherit(card, base)
    if not card.name:
        raise SetupError(f"{path}: name: is required")
    if not card.capabilities.HasField("streaming"):
        card.capabilities.streaming = True
    _complete(card)
    return card


def is_whole(given: t.AgentCard | None) -> TypeGuard[t.AgentCard]:
    """Whether an operator's card stands in for the agent's own, which is then never read."""
    return given is not None and bool(given.name)


def with_addition(own: t.AgentCard, addition: t.AgentCard) -> t.AgentCard:
    """The agent keeps the skills and extensions that the addition does not name."""
    card = t.AgentCard.FromString(addition.SerializeToString())
    ids = {skill.id for skill in addition.skills}
    uris = {extension.uri for extension in addition.capabilities.extensions}
    card.skills.extend(skill for skill in own.skills if skill.id not in ids)
    card.capabilities.extensions.extend(each for each in own.capabilities.extensions if each.uri not in uris)
    _inherit(card.capabilities, own.capabilities)
    _inherit(card, own)
    _complete(card)
    return card


def _complete(card: t.AgentCard) -> None:
    """Adds what 1.0 requires, and what the drafts for typed skills ask a card to say twice."""
    typed = typed_skills(card)
    ids = {skill.id for skill in card.skills}
    card.skills.extend(t.AgentSkill(id=skill.id) for skill in typed if skill.id not in ids)
    complete_card(card)
    listed = {skill.id: skill for skill in card.skills}
    for skill in typed:
        if skill.problem:
            continue
        # A skill's own modes replace the card's, and it takes what it took before.
        own = listed[skill.id]
        if not own.input_modes:
            own.input_modes.extend(card.default_input_modes)
        if skill.output_type and not own.output_modes:
            own.output_modes.extend(card.default_output_modes)
        add_skill(card, skill)


def _parse(path: Path) -> t.AgentCard:
    try:
        written = codec.loads(read_text(path, "the card").encode())
    except ValueError as error:
        raise SetupError(f"{path} is not JSON: {error}") from None
    if type(written) is not dict:
        raise SetupError(f"{path}: must be an object")
    _check_keys(path, written)
    problems = Problems()
    document = reshape_card(written, problems)
    try:
        card = codec.decode(document, t.AgentCard(), exact=True)
    except FieldError as error:
        raise SetupError(f"{path}: {error}") from None
    if has_typed_skills(card) and not typed_skills(card):
        problems.note((), "it gives no typed skill; an entry of params.skills needs skillId and canonicalInputMode")
    for skill in typed_skills(card):
        _check_input_schema(path, skill)
    for sentence in problems.sentences:
        logger.warning("%s: %s", path, sentence)
    return card


def _check_input_schema(path: Path, skill: TypedSkill) -> None:
    """The agent counts on us to check its input, so it is not served behind a schema that checks nothing."""
    from a2a_grpc.skills.schemas.checking import input_checker  # It takes long to import, and few servers need it.

    try:
        input_checker(skill)
    except UnusableSchemaError as error:
        raise SetupError(f"{path}: the input of the skill {skill.id[:100]!r} cannot be checked: {error}") from None


def _check_keys(path: Path, written: codec.Json) -> None:
    spelled = camel_keys({key: key for key in written})
    known = [*_CARD_KEYS, *_OLDER_KEYS]
    unknown = [key for camel, key in spelled.items() if camel not in known]
    absent = [key for key in _CARD_KEYS if key not in spelled]
    for key in unknown:
        for meant in difflib.get_close_matches(key, absent, 1, _LIKENESS):
            raise SetupError(f"{path}: {key}: is not a field of a card; did you mean {meant}?")
    # Many a file that is no card has a name and a version.
    if spelled.keys().isdisjoint(known) or (len(unknown) > 1 and spelled.keys() & known <= _COMMON_KEYS):
        keys = ", ".join(map(repr, list(written)[:_SHOWN_KEYS])) or "none"
        raise SetupError(f"{path} is not an agent's card; its keys are {keys}")
    for key in unknown:
        logger.warning("%s: %r is not a field of a card, and is left out", path, key)


def _inherit(own: Any, base: Any) -> None:
    given = {field for field, _ in own.ListFields()}
    own.MergeFrom(type(own)(**{field.name: value for field, value in base.ListFields() if field not in given}))

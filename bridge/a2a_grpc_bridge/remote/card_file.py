"""Reads a card that a person wrote. They can mend it, so a wrong value is an error, and not just left out."""

import difflib
import logging
from pathlib import Path
from typing import Any

from a2a_grpc import types as t
from a2a_grpc.errors import SetupError
from a2a_grpc.values import FieldError
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.cards_up import reshape_card
from a2a_grpc_bridge.dialects.salvage import Problems, camel_keys
from a2a_grpc_bridge.files import read_text
from a2a_grpc_bridge.remote.card_defaults import complete_card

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
    """Its fields, and each of its capabilities, replace those of `base`."""
    card = _parse(path)
    if base:
        _inherit(card.capabilities, base.capabilities)
        _inherit(card, base)
    if not card.name:
        raise SetupError(f"{path}: name: is required")
    if not card.capabilities.HasField("streaming"):
        card.capabilities.streaming = True
    complete_card(card)
    return card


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
    for sentence in problems.sentences:
        logger.warning("%s: %s", path, sentence)
    return card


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

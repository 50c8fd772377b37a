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
from a2a_grpc_bridge.dialects.salvage import Problems
from a2a_grpc_bridge.files import read_text
from a2a_grpc_bridge.remote.card_defaults import complete_card

logger = logging.getLogger("a2a_grpc")
_CARD_KEYS = [field.json_name for field in t.AgentCard.DESCRIPTOR.fields]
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
    problems = Problems()
    document = reshape_card(written, problems)
    try:
        card = codec.decode(document, t.AgentCard(), exact=True)
    except FieldError as error:
        raise SetupError(f"{path}: {error}") from None
    # Other generations have other keys, so only a near miss of an absent one is a mistake.
    absent = [key for key in _CARD_KEYS if key not in document]
    for key in document.keys() - _CARD_KEYS:
        for meant in difflib.get_close_matches(key, absent, 1, _LIKENESS):
            raise SetupError(f"{path}: {key}: is not a field of a card; did you mean {meant}?")
    for sentence in problems.sentences:
        logger.warning("%s: %s", path, sentence)
    return card


def _inherit(own: Any, base: Any) -> None:
    given = {field for field, _ in own.ListFields()}
    own.MergeFrom(type(own)(**{field.name: value for field, value in base.ListFields() if field not in given}))

"""Reads an agent's card, of any generation, and notes what is wrong with it."""

from a2a_grpc import types as t
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.cards_up import card_up
from a2a_grpc_bridge.dialects.salvage import Problems
from a2a_grpc_bridge.remote.cards.defaults import complete_card


def read_card(document: codec.Json, problems: list[str]) -> t.AgentCard:
    """Keeps every value that can be read, and fills in the required ones that are missing."""
    found = Problems()
    if any("_" in key for key in document):
        found.note((), "its keys are in snake_case")
    card = codec.decode(card_up(document, found), t.AgentCard(), exact=False)
    # No caller could ask for an extension that has no name, so one that is required would shut them all out.
    named = [extension for extension in card.capabilities.extensions if extension.uri]
    if len(named) < len(card.capabilities.extensions):
        found.lose(("capabilities", "extensions"), "one has no uri")
        card.capabilities.ClearField("extensions")
        card.capabilities.extensions.extend(named)
    for name in complete_card(card):
        found.note((), f"{name} is missing")
    problems += found.sentences
    return card

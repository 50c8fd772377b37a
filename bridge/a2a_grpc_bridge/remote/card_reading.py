"""Reads an agent's card, of any generation, and notes what is wrong with it."""

import difflib
from pathlib import Path
from typing import Any

from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.service import Call
from a2a_grpc.values import FieldError
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.cards_up import card_up
from a2a_grpc_bridge.files import read_text
from a2a_grpc_bridge.remote.http import HttpPeer

CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_CARD_KEYS = [field.json_name for field in t.AgentCard.DESCRIPTOR.fields]


async def fetch_card(peer: HttpPeer, url: URL, call: Call) -> tuple[URL, codec.Json]:
    """Returns where the card was found, and its JSON. `url` is the card's own, or the agent's base."""
    bases = dict.fromkeys((url.raw_path.rstrip("/"), ""))
    places = [url.with_path(base + path, encoded=True, keep_query=True) for base in bases for path in CARD_PATHS]
    if url.path.endswith(".json"):
        places = [url]
    elif len(bases) > 1:
        places.insert(len(CARD_PATHS), url)
    refusal: e.A2AError | None = None
    for place in places:
        try:
            document = await peer.fetch("GET", place, {**call.headers, "accept": "application/json"}, None, call)
        except (e.UnavailableError, e.DeadlineExceededError):
            raise
        except (e.UnauthenticatedError, e.PermissionDeniedError) as error:
            refusal = error
        except e.A2AError:
            continue
        else:
            if type(document) is dict and not document.keys().isdisjoint(("skills", "capabilities", "url")):
                return place, document
    tried = ", ".join(place.raw_path for place in places)
    raise refusal or e.InvalidAgentResponseError(f"the agent has no card at {tried}; give its card's URL, or --card")


def read_card(document: Any, problems: list[str]) -> t.AgentCard:
    """Keeps every field that can be read, and fills in the required ones that are missing."""
    card = t.AgentCard()
    if any("_" in key for key in document):
        problems.append("its keys are in snake_case")
    for key, value in card_up(document).items():
        try:
            card.MergeFrom(codec.decode({key: value}, t.AgentCard(), exact=False))
        except FieldError as error:
            problems.append(f"{error}, so it is left out")
    problems += [f"{name} is missing" for name in complete_card(card)]
    return card


def complete_card(card: t.AgentCard) -> list[str]:
    """Fills in required fields, and returns their names."""
    missing = []

    def need(owner: Any, prefix: str = "", **defaults: Any) -> None:
        for name, default in defaults.items():
            if not getattr(owner, name):
                missing.append(prefix + owner.DESCRIPTOR.fields_by_name[name].json_name)
                owner.MergeFrom(type(owner)(**{name: default}))

    need(card, name="Agent")
    need(card, description=card.name, version="0", default_input_modes=["*/*"], default_output_modes=["*/*"])
    need(
        card,
        skills=[t.AgentSkill(id="default", name=card.name, description=card.description, tags=["default"])],
    )
    for index, skill in enumerate(card.skills):
        label = skill.name or skill.id or f"skill-{index}"
        need(skill, f"skills[{index}].", id=label, name=label, description=label, tags=[label])
    return missing


def _inherit(own: Any, base: Any) -> None:
    given = {field for field, _ in own.ListFields()}
    own.MergeFrom(type(own)(**{field.name: value for field, value in base.ListFields() if field not in given}))


def load_card(path: Path, base: t.AgentCard | None = None) -> t.AgentCard:
    """Reads a card that a person wrote. Its fields, and each of its capabilities, replace those of `base`."""
    try:
        document = card_up(codec.loads(read_text(path, "the card").encode()))
        card = codec.decode(document, t.AgentCard(), exact=True)
    except FieldError as error:
        raise e.SetupError(f"{path}: {error}") from None
    except ValueError as error:
        raise e.SetupError(f"{path} is not JSON: {error}") from None
    # Other generations have other keys, so only a near miss of an absent one is a mistake.
    for key in document.keys() - _CARD_KEYS:
        for meant in difflib.get_close_matches(key, [k for k in _CARD_KEYS if k not in document], 1, 0.75):
            raise e.SetupError(f"{path}: {key}: is not a field of a card; did you mean {meant}?")
    if base:
        _inherit(card.capabilities, base.capabilities)
        _inherit(card, base)
    if not card.name:
        raise e.SetupError(f"{path}: name: is required")
    if not card.capabilities.HasField("streaming"):
        card.capabilities.streaming = True
    complete_card(card)
    return card

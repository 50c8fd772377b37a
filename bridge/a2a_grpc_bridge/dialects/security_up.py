"""Finds a card's security schemes and requirements, in whichever generation's place, and writes them as 1.0's."""

from contextlib import suppress
from typing import Any

from a2a_grpc_bridge import codec
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.salvage import Problems, camel_keys
from a2a_grpc_bridge.dialects.schemes_up import scheme_up

# Alternatives multiply, and a card may be anyone's. These bound one list, and the text added to all of them.
MAX_REQUIREMENTS = 100
_MAX_ADDED_SIZE = 1_000_000
_MAX_PLACE_SIZE = 200


def security_up(card: Json, skills: list[Json], problems: Problems) -> None:
    """Changes the card and its skills in place, but nothing inside them."""
    declared = _declared(card)
    if not declared and _holds_schemes(card.get("security")):
        card["authentication"] = card.pop("security")
    if not declared and card.get("authentication"):
        declared = _from_authentication(card["authentication"], problems)
        if not _requirements(card):
            card["securityRequirements"] = [{"schemes": {name: {}}} for name in declared]
    other_flows: dict[str, list[str]] = {}
    if declared:
        card["securitySchemes"] = _schemes_up(declared, other_flows, problems)
    room = _MAX_ADDED_SIZE
    for owner in (card, *skills):
        listed = _requirements(owner)
        if listed:
            owner["securityRequirements"] = [_requirement_up(item, declared) for item in listed]
            room = _allow_other_flows(owner["securityRequirements"], other_flows, room)


def _declared(card: Json) -> Json:
    schemes = card.get("securitySchemes") or camel_keys(card.get("components")).get("securitySchemes")
    if type(schemes) is list:
        return {_name_of(scheme, index): scheme for index, scheme in enumerate(schemes)}
    return schemes if type(schemes) is dict else {}


def _holds_schemes(security: Any) -> bool:
    """Whether schemes stand where requirements should."""
    listed = security if type(security) is list else [security]
    return any(type(item) is dict and type(item.get("type")) is str for item in listed)


def _name_of(scheme: Any, index: int) -> str:
    """For a scheme that stands in a list."""
    names = [scheme.get(key) for key in ("id", "name", "scheme", "type")] if type(scheme) is dict else [scheme]
    return next((name for name in names if name and type(name) is str), f"scheme-{index}")


def _from_authentication(authentication: Any, problems: Problems) -> Json:
    """0.1 only names its schemes. What more there is to know may be in `credentials`, as JSON text."""
    fields = camel_keys(authentication)
    listed = fields.get("schemes", authentication)
    extra = fields.get("credentials")
    if type(extra) is str:
        with suppress(ValueError):
            extra = codec.loads(extra.encode())
    # Only a key needs it, and these alone are copied, as the list may be long.
    place = {key: value for key, value in camel_keys(extra).items() if key in ("in", "location", "name", "headerName")}
    if len(repr(place)) > _MAX_PLACE_SIZE:
        place = {}
    if type(listed) is not list:
        listed = [listed]
    declared = {}
    for index, item in enumerate(listed):
        name = _name_of(item, index)
        if name.lower() in ("none", "public"):
            continue
        scheme = item
        if type(item) is str and item.lower() in ("bearer", "basic"):
            scheme = {"type": "http", "scheme": item}
        elif type(item) is str:
            scheme = place | {"type": item}
        if _is_usable(scheme):
            declared[name] = scheme
        else:
            problems.lose(("authentication", name), "does not say how to authenticate")
    return declared


def _is_usable(scheme: Any) -> bool:
    """A bare "apiKey" does not say where the key goes."""
    read = scheme_up(scheme)
    key = read.get("", {}).get("apiKeySecurityScheme")
    return bool(read) and (key is None or bool(key["name"] and key["location"]))


def _schemes_up(declared: Json, other_flows: dict[str, list[str]], problems: Problems) -> Json:
    """Notes in `other_flows` the names of the schemes that each one was split into."""
    schemes: Json = {}
    for name, old in declared.items():
        read = list(scheme_up(old).items())
        if not read:
            # It stays as an empty scheme, since requirements may name it.
            problems.note(("securitySchemes", name), "is no kind of scheme that A2A has, so its fields are left out")
            schemes[name] = {} if type(old) is dict else old
            continue
        if not _is_usable(old):
            problems.note(("securitySchemes", name), "does not say where its key goes")
        _, schemes[name] = read[0]
        for flow, scheme in read[1:]:
            other = f"{name}.{flow}"
            if other not in declared:
                schemes[other] = scheme
                other_flows.setdefault(name, []).append(other)
    return schemes


def _requirements(owner: Json) -> list[Any]:
    listed = owner.get("securityRequirements") or owner.get("security") or []
    return listed if type(listed) is list else [listed]


def _requirement_up(old: Any, declared: Json) -> Any:
    if type(old) is str:
        return {"schemes": {old: {}}}
    if type(old) is not dict:
        return old
    needs = old
    inner = old.get("schemes")
    if type(inner) is dict:
        needs = inner
    elif old.keys() == {"schemes"} and "schemes" not in declared:
        if inner is None:
            needs = {}
        elif type(inner) is list and all(type(name) is str for name in inner):
            needs = dict.fromkeys(inner)
    return {"schemes": {name: {"list": _scopes(scopes)} for name, scopes in needs.items()}}


def _scopes(given: Any) -> Any:
    if type(given) is dict:
        given = given.get("list", given.get("scopes"))
    return given.split() if type(given) is str else given


def _allow_other_flows(listed: list[Any], other_flows: dict[str, list[str]], room: int) -> int:
    """Adds a copy of each requirement for each scheme that was split from one of its own. Returns the room left."""
    if not other_flows:
        return room
    for requirement in list(listed):
        if type(requirement) is not dict:
            continue
        ways = [requirement["schemes"]]
        size = len(repr(requirement))
        for name in requirement["schemes"]:
            swaps = [(way, other) for other in other_flows.get(name, ()) for way in ways]
            for way, other in swaps:
                if len(listed) >= MAX_REQUIREMENTS or size > room:
                    return room
                room -= size
                swapped = {other if key == name else key: scopes for key, scopes in way.items()}
                ways.append(swapped)
                listed.append({"schemes": swapped})
    return room

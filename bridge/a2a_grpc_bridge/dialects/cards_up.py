"""Reads the card of any generation as 1.0's."""

from typing import Any

from a2a_grpc import types as t
from a2a_grpc.skills.extensions import fit_schemas
from a2a_grpc.values import TOO_DEEP
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.salvage import Problems, camel_keys, salvage
from a2a_grpc_bridge.dialects.security_up import MAX_REQUIREMENTS, security_up

__all__ = ["MAX_REQUIREMENTS", "card_up", "reshape_card"]


def card_up(old: Any, problems: Problems | None = None) -> Any:
    """An agent's card as 1.0's JSON, without the values that cannot be read."""
    if type(old) is not dict:
        return old
    problems = problems or Problems()
    return salvage(reshape_card(old, problems), t.AgentCard.DESCRIPTOR, problems)


def reshape_card(old: Json, problems: Problems) -> Json:
    """Moves each value to its place in 1.0, whether it can be read or not."""
    card = camel_keys(old)
    _interfaces_up(card)
    _capabilities_up(card, problems)
    skills = []
    if type(card.get("skills")) is list:
        card["skills"] = [camel_keys(skill) if type(skill) is dict else skill for skill in card["skills"]]
        skills = _objects(card["skills"])
    security_up(card, skills, problems)
    return card


def _objects(items: Any) -> list[Json]:
    return [item for item in items if type(item) is dict] if type(items) is list else []


def _interfaces_up(card: Json) -> None:
    listed = card.get("supportedInterfaces")
    if _objects(listed):
        card["supportedInterfaces"] = [_interface_up(item) if type(item) is dict else item for item in listed or ()]
        return
    card.pop("signatures", None)  # They were made over the older form.
    stated = card.get("protocolVersion")
    version = ".".join(str(stated).split(".")[:2])[:20] if type(stated) in (str, float, int) else ""
    main = {"url": card.get("url"), "transport": card.get("preferredTransport")}
    distinct = {}
    for item in (main, *_objects(card.get("additionalInterfaces"))):
        if item.get("url"):
            binding = item.get("transport") or item.get("protocolBinding") or "JSONRPC"
            interface = {"url": item["url"], "protocolBinding": binding, "protocolVersion": version}
            distinct[repr(interface)] = interface
    if distinct or not listed:
        card["supportedInterfaces"] = list(distinct.values())


def _interface_up(old: Json) -> Json:
    """Drafts of 1.0 kept the older name for the binding."""
    return {"protocolBinding": old.get("transport")} | camel_keys(old)


def _capabilities_up(card: Json, problems: Problems) -> None:
    capabilities = card.get("capabilities") or {}
    if type(capabilities) is list:
        capabilities = {name: True for name in capabilities if type(name) is str}
    if type(capabilities) is dict:
        capabilities = camel_keys(capabilities)
        if card.get("supportsAuthenticatedExtendedCard") is True:
            capabilities["extendedAgentCard"] = True
        for extension in _objects(capabilities.get("extensions")):
            for media_type in fit_schemas(extension):
                problems.lose((), f"the schema of {media_type[:100]!r} is {TOO_DEEP}")
    card["capabilities"] = capabilities

"""Reads the card of any generation as 1.0's."""

import re
from typing import Any

from a2a_grpc_bridge.codec import Json

SCHEME_MEMBERS = {
    "apiKey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openIdConnect": "openIdConnectSecurityScheme",
    "mutualTLS": "mtlsSecurityScheme",
}
_FLOWS = ("authorizationCode", "clientCredentials", "deviceCode", "implicit", "password")
MAX_REQUIREMENTS = 100


def _camel(data: Any) -> Json:
    members = data.items() if type(data) is dict else ()
    return {re.sub("_([a-z])", lambda m: m[1].upper(), key): value for key, value in members if value is not None}


def _objects(items: Any) -> list[Json]:
    return [item for item in items if type(item) is dict] if type(items) is list else []


def card_up(old: Any) -> Any:
    if type(old) is not dict:
        return old
    card = _security_up(_camel(old))
    if not card.get("supportedInterfaces"):
        card.pop("signatures", None)  # They were made over the older form.
        version = ".".join(str(card.get("protocolVersion", "")).split(".")[:2])
        main = {"url": card.get("url"), "transport": card.get("preferredTransport")}
        listed = [
            {
                "url": item["url"],
                "protocolBinding": item.get("transport") or "JSONRPC",
                "protocolVersion": version,
            }
            for item in (main, *_objects(card.get("additionalInterfaces")))
            if item.get("url")
        ]
        card["supportedInterfaces"] = [item for index, item in enumerate(listed) if item not in listed[:index]]
    capabilities = card.get("capabilities")
    if type(capabilities) is list:
        capabilities = {name: True for name in capabilities if type(name) is str}
    card["capabilities"] = _camel(capabilities)
    if card.get("supportsAuthenticatedExtendedCard") is True:
        card["capabilities"]["extendedAgentCard"] = True
    if type(card.get("skills")) is list:
        card["skills"] = [_security_up(_camel(skill)) if type(skill) is dict else skill for skill in card["skills"]]
    if type(schemes := card.get("securitySchemes")) is dict:
        card["securitySchemes"] = {}
        for name, scheme in schemes.items():
            (_, card["securitySchemes"][name]), *others = _schemes_up(scheme).items()
            for flow, other in others:
                card["securitySchemes"].setdefault(f"{name}.{flow}", other)
                for owner in (card, *_objects(card.get("skills"))) if len(schemes) < MAX_REQUIREMENTS else ():
                    _allow_instead(owner, name, f"{name}.{flow}")
    elif type(names := _camel(card.get("authentication")).get("schemes")) is list:
        http = [name for name in names if type(name) is str and name.lower() in ("bearer", "basic")]
        card["securitySchemes"] = {name: {"httpAuthSecurityScheme": {"scheme": name}} for name in http}
        card["securityRequirements"] = [{"schemes": {name: {}}} for name in http]
    return card


def _security_up(owner: Json) -> Json:
    if "securityRequirements" not in owner and "security" in owner:
        owner["securityRequirements"] = [
            {"schemes": {name: {"list": scopes} for name, scopes in item.items()}}
            for item in _objects(owner["security"])
        ]
    return owner


def _uncased(owner: Any, choice: str) -> Any:
    """The JavaScript SDK serves a choice as it holds it in memory: `{choice: {"$case": name, "value": …}}`."""
    held = owner.get(choice) if type(owner) is dict else None
    return {held["$case"]: held.get("value")} if type(held) is dict and type(held.get("$case")) is str else owner


def _schemes_up(old: Any) -> Json:
    """1.0 has room for one OAuth flow in a scheme, so there is a scheme for each, by the flow's name."""
    old = _uncased(old, "scheme")
    if type(old) is dict and type(oauth := old.get("oauth2SecurityScheme")) is dict and "flows" in oauth:
        old = old | {"oauth2SecurityScheme": oauth | {"flows": _uncased(oauth["flows"], "flow")}}
    if type(old) is not dict or not (member := SCHEME_MEMBERS.get(str(old.get("type")))) or member in old:
        return {"": old}
    flows = _camel(old.get("flows"))
    each = {name: {member: old | {"flows": {name: flows[name]}}} for name in _FLOWS if name in flows}
    return each or {"": {member: old | {"location": old.get("in"), "flows": None}}}


def _allow_instead(owner: Json, name: str, other: str) -> None:
    listed = _objects(owner.get("securityRequirements"))
    needing = [item["schemes"] for item in listed if type(item.get("schemes")) is dict and name in item["schemes"]]
    # Alternatives multiply, and a card may be anyone's.
    if needing and len(listed) < MAX_REQUIREMENTS:
        swapped = [{"schemes": {other if key == name else key: item[key] for key in item}} for item in needing]
        owner["securityRequirements"] = listed + swapped

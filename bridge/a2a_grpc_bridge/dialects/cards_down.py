"""Writes a card for older generations. It adds keys and removes none, so one document serves all."""

from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.cards_up import SCHEME_MEMBERS


def card_down(card: Json) -> Json:
    interfaces = [i for i in card["supportedInterfaces"] if "url" in i and "protocolBinding" in i]
    old = [i for i in interfaces if i.get("protocolVersion") == "0.3"] or interfaces
    old = sorted(old, key=lambda interface: interface["protocolBinding"] != "JSONRPC")
    result: Json = _security_down(card) | {
        "protocolVersion": "0.3.0",
        "skills": list(map(_security_down, card["skills"])),
    }
    if old:
        result |= {
            "url": old[0]["url"],
            "preferredTransport": old[0]["protocolBinding"],
            "additionalInterfaces": [{"url": i["url"], "transport": i["protocolBinding"]} for i in old],
        }
    if "provider" in card:
        result["provider"] = {"organization": "", "url": ""} | card["provider"]
    if card["capabilities"].get("extendedAgentCard"):
        result["supportsAuthenticatedExtendedCard"] = True
    if schemes := card.get("securitySchemes"):
        result["securitySchemes"] = {name: _scheme_down(scheme) for name, scheme in schemes.items()}
        kinds = [scheme.get("scheme") or scheme.get("type") for scheme in result["securitySchemes"].values()]
        result["authentication"] = {"schemes": list(filter(None, kinds))}
    return result


def _security_down(owner: Json) -> Json:
    if "securityRequirements" not in owner:
        return owner
    listed = [item.get("schemes", {}) for item in owner["securityRequirements"]]
    return owner | {"security": [{name: scopes.get("list", []) for name, scopes in item.items()} for item in listed]}


def _scheme_down(scheme: Json) -> Json:
    for kind, member in SCHEME_MEMBERS.items():
        if member in scheme:
            old: Json = scheme | scheme[member] | {"type": kind}
            if "location" in old:
                old["in"] = old.pop("location")
            if "flows" in old:
                old["flows"] = {name: {"scopes": {}} | flow for name, flow in old["flows"].items()}
            return old
    return scheme

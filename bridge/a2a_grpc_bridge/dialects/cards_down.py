"""Writes a card for older generations. It adds keys and removes none, so one document serves all."""

from a2a_grpc.generations import V0_3
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.schemes_up import SCHEME_MEMBERS

PROTOCOL_VERSION = "0.3.0"
# A client takes the first that it has. Those before 0.2.4 know only the first, and only as JSON-RPC.
_BINDINGS = ("JSONRPC", "GRPC", "HTTP+JSON")
# What 0.3 requires of each type of scheme and each flow, and ProtoJSON leaves out when it is empty.
_REQUIRED: dict[str, Json] = {
    "apiKey": {"name": ""},
    "http": {"scheme": ""},
    "oauth2": {"flows": {}},
    "openIdConnect": {"openIdConnectUrl": ""},
    "authorizationCode": {"authorizationUrl": "", "tokenUrl": "", "scopes": {}},
    "clientCredentials": {"tokenUrl": "", "scopes": {}},
    "implicit": {"authorizationUrl": "", "scopes": {}},
    "password": {"tokenUrl": "", "scopes": {}},
}


def card_down(card: Json) -> Json:
    result = _security_down(card) | _interfaces_down(card["supportedInterfaces"])
    result["protocolVersion"] = PROTOCOL_VERSION
    result["skills"] = [_security_down(skill) for skill in card["skills"]]
    if "provider" in card:
        result["provider"] = {"organization": "", "url": ""} | card["provider"]
    capabilities = card["capabilities"]
    if capabilities.get("extensions"):
        extensions = [{"uri": ""} | extension for extension in capabilities["extensions"]]
        result["capabilities"] = capabilities | {"extensions": extensions}
    if capabilities.get("extendedAgentCard"):
        result["supportsAuthenticatedExtendedCard"] = True
    if card.get("securitySchemes"):
        schemes = {name: _scheme_down(scheme) for name, scheme in card["securitySchemes"].items()}
        kinds = [scheme.get("scheme") or scheme.get("type") for scheme in schemes.values()]
        result["securitySchemes"] = schemes
        result["authentication"] = {"schemes": [kind for kind in kinds if kind]}
    return result


def _interfaces_down(interfaces: list[Json]) -> Json:
    whole = [interface for interface in interfaces if "url" in interface and "protocolBinding" in interface]
    by_version: dict[str, list[Json]] = {}
    for interface in whole:
        by_version.setdefault(interface.get("protocolVersion", ""), []).append(interface)
    offered = sorted(by_version.get(V0_3.version, whole), key=_rank)
    if not offered:
        return {}
    return {
        "url": offered[0]["url"],
        "preferredTransport": offered[0]["protocolBinding"],
        "additionalInterfaces": [{"url": each["url"], "transport": each["protocolBinding"]} for each in offered],
    }


def _rank(interface: Json) -> int:
    binding = interface["protocolBinding"]
    return _BINDINGS.index(binding) if binding in _BINDINGS else len(_BINDINGS)


def _security_down(owner: Json) -> Json:
    if "securityRequirements" not in owner:
        return owner
    listed = [item.get("schemes", {}) for item in owner["securityRequirements"]]
    return owner | {"security": [{name: scopes.get("list", []) for name, scopes in item.items()} for item in listed]}


def _scheme_down(scheme: Json) -> Json:
    for kind, member in SCHEME_MEMBERS.items():
        if member in scheme:
            old: Json = _REQUIRED.get(kind, {}) | scheme | scheme[member] | {"type": kind}
            if "location" in old:
                old["in"] = old.pop("location")
            if "flows" in old:
                old["flows"] = {name: _REQUIRED.get(name, {}) | flow for name, flow in old["flows"].items()}
            return old
    return scheme

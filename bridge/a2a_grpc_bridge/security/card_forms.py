"""The payloads that a card is signed as. The specification and each official SDK make theirs differently."""

import json
from collections.abc import Callable
from typing import Any

import rfc8785

from a2a_grpc import types as t
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.cards_down import PROTOCOL_VERSION

Forms = dict[bytes, Json]
"""Each payload, with as much of the card as a signature over it vouches for."""

# The fields that a2a.proto marks as required, other than those that the codec always writes.
_REQUIRED: dict[str, Json] = {
    "AgentInterface": {"url": "", "protocolBinding": "", "protocolVersion": ""},
    "AgentProvider": {"url": "", "organization": ""},
    "APIKeySecurityScheme": {"location": "", "name": ""},
    "HTTPAuthSecurityScheme": {"scheme": ""},
    "OAuth2SecurityScheme": {"flows": {}},
    "OpenIdConnectSecurityScheme": {"openIdConnectUrl": ""},
    "AuthorizationCodeOAuthFlow": {"authorizationUrl": "", "tokenUrl": "", "scopes": {}},
    "ClientCredentialsOAuthFlow": {"tokenUrl": "", "scopes": {}},
    "DeviceCodeOAuthFlow": {"deviceAuthorizationUrl": "", "tokenUrl": "", "scopes": {}},
}

# The fields of 0.3's card. Its Python SDK signs these alone, and of them only those that are not at their default.
_OLD_CARD = (
    *("name", "description", "version", "url", "preferredTransport", "protocolVersion", "additionalInterfaces"),
    *("provider", "documentationUrl", "iconUrl", "capabilities", "defaultInputModes", "defaultOutputModes"),
    *("skills", "security", "securitySchemes", "supportsAuthenticatedExtendedCard"),
)
_OLD_DEFAULTS = {"preferredTransport": "JSONRPC", "protocolVersion": PROTOCOL_VERSION}
_OLD_CAPABILITIES = ("streaming", "pushNotifications", "stateTransitionHistory", "extensions")
_OLD_SKILL = ("id", "name", "description", "tags", "examples", "inputModes", "outputModes", "security")
_OLD_SCHEMES = {
    "apiKey": ("description", "in", "name"),
    "http": ("description", "scheme", "bearerFormat"),
    "oauth2": ("description", "flows", "oauth2MetadataUrl"),
    "openIdConnect": ("description", "openIdConnectUrl"),
    "mutualTLS": ("description",),
}
_OLD_FLOWS = ("authorizationCode", "clientCredentials", "implicit", "password")
_OLD_FLOW = ("authorizationUrl", "tokenUrl", "refreshUrl", "scopes")


def literal_forms(document: Json) -> Forms:
    """A document as it stands, in case it has fields that we do not know."""
    return {_canonical(form): form for form in (document, _without_empties(document) or {})}


def current_forms(card: Json) -> Forms:
    """For a card as the codec writes it.

    The official SDKs drop every empty value, while the specification adds those that are required. The JavaScript
    SDK also loses the security schemes of a card that it has parsed.
    """
    schemeless = _without(card, "securitySchemes")
    forms = {
        _canonical(_without_empties(card) or {}): card,
        _canonical(card): card,
        _canonical(_with_required(card, t.AgentCard.DESCRIPTOR)): card,
    }
    forms.setdefault(_canonical(_without_empties(schemeless) or {}), schemeless)
    return forms


def older_forms(document: Json) -> Forms:
    """For a 0.3 card. Its Python SDK does not follow RFC 8785: it escapes all but ASCII."""
    card = _only(document, _OLD_CARD)
    card["capabilities"] = _only(card.get("capabilities"), _OLD_CAPABILITIES)
    if type(card.get("skills")) is list:
        card["skills"] = [_only(skill, _OLD_SKILL) for skill in card["skills"]]
    card["securitySchemes"] = _each(card.get("securitySchemes"), _old_scheme)
    signed = {key: value for key, value in card.items() if _OLD_DEFAULTS.get(key) != value}
    signed["securitySchemes"] = _each(card["securitySchemes"], lambda scheme: _without(scheme, "type"))
    payload = json.dumps(_without_empties(signed), separators=(",", ":"), sort_keys=True)
    return {payload.encode(): card}


def _old_scheme(scheme: Any) -> Json:
    kind = scheme.get("type") if type(scheme) is dict else None
    kept = _only(scheme, ("type", *_OLD_SCHEMES.get(str(kind), ())))
    if "flows" in kept:
        kept["flows"] = _each(_only(kept["flows"], _OLD_FLOWS), lambda flow: _only(flow, _OLD_FLOW))
    return kept


def _only(owner: Any, keys: tuple[str, ...]) -> Json:
    return {key: owner[key] for key in keys if key in owner} if type(owner) is dict else {}


def _each(members: Any, change: Callable[[Any], Json]) -> Json:
    return {key: change(value) for key, value in members.items()} if type(members) is dict else {}


def _without(document: Json, name: str) -> Json:
    return {key: value for key, value in document.items() if key != name}


def _without_empties(value: Any) -> Any:
    """None if nothing is left."""
    if isinstance(value, dict):
        members = {key: _without_empties(item) for key, item in value.items()}
        return {key: item for key, item in members.items() if item is not None} or None
    if isinstance(value, list | tuple):
        return [item for item in map(_without_empties, value) if item is not None] or None
    return None if value == "" else value


def _with_required(value: Any, message: Any) -> Any:
    if message is None or message.file is not t.DESCRIPTOR:
        return value
    if isinstance(value, list | tuple):
        return [_with_required(item, message) for item in value]
    if message.GetOptions().map_entry:
        return {key: _with_required(item, message.fields_by_name["value"].message_type) for key, item in value.items()}
    fields = message.fields_by_camelcase_name
    members = {key: _with_required(item, fields[key].message_type) for key, item in value.items()}
    return _REQUIRED.get(message.name, {}) | members


def _canonical(document: Json) -> bytes:
    # RFC 8785 knows only doubles, and the library refuses an `int` beyond 2**53.
    return rfc8785.dumps(json.loads(json.dumps(_without(document, "signatures")), parse_int=float))

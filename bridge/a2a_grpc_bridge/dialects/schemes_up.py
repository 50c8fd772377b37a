"""Reads one security scheme as 1.0's, from any generation's shape, or from OpenAPI's."""

import re
from typing import Any

from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.salvage import camel_keys
from a2a_grpc_bridge.dialects.spellings import first

SCHEME_MEMBERS = {
    "apiKey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openIdConnect": "openIdConnectSecurityScheme",
    "mutualTLS": "mtlsSecurityScheme",
}
"""1.0's member for each `type` of the generations before it."""
# What a type is called, in lower case and with no punctuation, and the fields that the name implies.
_TYPES: dict[str, tuple[str, Json]] = {
    "apikey": ("apiKey", {}),
    "http": ("http", {}),
    "httpauth": ("http", {}),
    "bearer": ("http", {"scheme": "bearer"}),
    "httpbearer": ("http", {"scheme": "bearer"}),
    "jwt": ("http", {"scheme": "bearer", "bearerFormat": "JWT"}),
    "basic": ("http", {"scheme": "basic"}),
    "httpbasic": ("http", {"scheme": "basic"}),
    "oauth": ("oauth2", {}),
    "oauth2": ("oauth2", {}),
    "openidconnect": ("openIdConnect", {}),
    "oidc": ("openIdConnect", {}),
    "mutualtls": ("mutualTLS", {}),
    "mtls": ("mutualTLS", {}),
}
# Fields that only one type has.
_TELLING_FIELDS = {
    **dict.fromkeys(("in", "in_", "location", "headerName"), "apiKey"),
    **dict.fromkeys(("flows", "tokenUrl", "authorizationUrl", "oauth2MetadataUrl"), "oauth2"),
    "openIdConnectUrl": "openIdConnect",
    "scheme": "http",
}
_LOCATIONS = ("header", "query", "cookie")
_HEADER_NAME = re.compile(r"x-[a-z0-9_-]+|authorization", re.IGNORECASE)
_FLOWS = ("authorizationCode", "clientCredentials", "deviceCode", "implicit", "password")
_SWAGGER_FLOWS = {"accessCode": "authorizationCode", "application": "clientCredentials"}


def scheme_up(old: Any) -> dict[str, Json]:
    """1.0 has room for one OAuth flow in a scheme, so there is a scheme for each, by the flow's name.

    There is none if its meaning is not plain.
    """
    kind, fields = _kind_and_fields(old)
    if not kind:
        return {}
    member = SCHEME_MEMBERS[kind]
    if kind == "apiKey":
        fields = _api_key(fields)
    if kind == "oauth2":
        flows = _flows(fields)
        if flows:
            return {name: {member: fields | {"flows": {name: flow}}} for name, flow in flows.items()}
    return {"": {member: fields}}


def _type_named(name: Any) -> tuple[str, Json]:
    plain = re.sub("[^a-z0-9]", "", name.lower()) if type(name) is str else ""
    return _TYPES.get(plain.removesuffix("securityscheme"), ("", {}))


def _kind_and_fields(old: Any) -> tuple[str, Json]:
    if type(old) is str:
        return _type_named(old)
    fields = camel_keys(_uncased(old, "scheme"))
    if fields.keys() == {"root"}:  # How pydantic holds a union.
        fields = camel_keys(fields["root"])
    for key, value in fields.items():
        kind, implied = _type_named(key)
        if kind and type(value) is dict:
            return kind, implied | camel_keys(value)
    kind, implied = _type_named(fields.get("type"))
    if kind:
        return kind, implied | fields
    if type(fields.get("type")) is str:  # Its author meant some other mechanism.
        return "", {}
    return next((kind for key, kind in _TELLING_FIELDS.items() if key in fields), ""), fields


def _uncased(owner: Any, choice: str) -> Any:
    """The JavaScript SDK serves a choice as it holds it in memory: `{choice: {"$case": name, "value": …}}`."""
    held = owner.get(choice) if type(owner) is dict else None
    if type(held) is dict and type(held.get("$case")) is str:
        return {held["$case"]: held.get("value")}
    return owner


def _api_key(fields: Json) -> Json:
    header = first(fields, "headerName", "header")
    name = header or first(fields, "name", "keyName", "parameterName")
    location = first(fields, "location", "in", "in_")
    if type(location) is str and location.lower() in _LOCATIONS:
        location = location.lower()
    elif location is None and (header or (type(name) is str and _HEADER_NAME.fullmatch(name))):
        location = "header"
    return fields | {"name": name, "location": location}


def _flows(fields: Json) -> Json:
    given = camel_keys(_uncased(fields.get("flows"), "flow"))
    if not given and ("tokenUrl" in fields or "authorizationUrl" in fields):
        given = {_only_flow(fields): fields}
    flows = {name: given[name] for name in _FLOWS if name in given}
    # An odd flow must not take the scheme's own name from a sound one.
    return {name: _with_scopes(flows[name]) for name in sorted(flows, key=lambda name: type(flows[name]) is not dict)}


def _only_flow(fields: Json) -> str:
    """Swagger 2 has one flow, whose fields lie in the scheme itself."""
    named = fields.get("flow")
    if type(named) is str:
        return _SWAGGER_FLOWS.get(named, named)
    if "authorizationUrl" not in fields:
        return "clientCredentials"
    return "authorizationCode" if "tokenUrl" in fields else "implicit"


def _with_scopes(flow: Any) -> Any:
    """A scope's name matters even when its description is missing."""
    scopes = flow.get("scopes") if type(flow) is dict else None
    if type(scopes) is list and all(type(name) is str for name in scopes):
        return flow | {"scopes": dict.fromkeys(scopes, "")}
    if type(scopes) is dict:
        return flow | {"scopes": {name: "" if text is None else text for name, text in scopes.items()}}
    return flow

"""A card whose names and descriptions try to become code, and whose schema has every kind of field."""

from a2a_grpc import types as t
from a2a_grpc.skills.extensions import TypedSkill, add_skill
from a2a_grpc_bridge import codec

TEXT = 'a "b" """ \'\'\' \\ \\u000a */ /* `x` $(x) ${x} {{ 7 * 7 }} \ufeff \u202e é 🙂\ngo:generate x\r\nboom(); \\'
PROPERTIES = {
    "from": {"type": "string", "description": TEXT, "examples": [TEXT]},
    "self": {"type": "boolean"},
    "seat 2b": {"type": "integer"},
    "count": {"type": "integer", "format": "uint64", "minimum": 0},
    "sizes": {"type": "array", "items": {"type": "integer", "format": "uint64", "minimum": 2**63}},
    "name": {"type": "number", "examples": [0.5]},
    "get_name": {"type": "string"},
    "marshal": {"type": "string"},
    "__proto__": {"type": "string"},
    "名前": {"type": "string"},
    "kind": {"enum": ["None", "a b", "*/"], "description": TEXT},
    "kinds": {"type": "array", "items": {"enum": ["x", "y"]}},
    "legs": {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/Connect"}},
    "prices": {"type": "object", "additionalProperties": {"type": "number"}, "examples": [{'"': 1.5}]},
    "either": {"type": ["string", "array"], "examples": [[1, None, {"a": [True, "b"]}]]},
    "free": {"type": "object", "examples": [{"a": 1}]},
}
SCHEMA = {
    "title": "Client",
    "description": TEXT,
    "type": "object",
    "properties": PROPERTIES,
    "required": list(PROPERTIES),
    "$defs": {"Connect": {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}},
}
SKILLS = {
    "close": (SCHEMA, SCHEMA),
    "close_skill": ({"type": "string"}, None),
    "send": ({"type": "object"}, {"type": "array", "items": {"type": "integer"}}),
    "import": ({"title": "v2beta", "type": "object", "properties": {}}, None),
    "client": (True, None),
    "str": (True, None),
    "get2nd": (True, None),
    "../../up": (True, None),
    TEXT: (True, None),
}


def awkward_card(folder, name="../Shop JS */"):
    card = t.AgentCard(name=name, description=TEXT)
    for index, (id, (takes, gives)) in enumerate(SKILLS.items()):
        card.skills.add(id=id, description=TEXT)
        modes = {"input_type": f"application/in{index}+json", "output_type": f"application/out{index}+json"}
        add_skill(card, TypedSkill(id=id, input_schema=takes, output_schema=gives, **modes))
    path = folder / "awkward.json"
    path.write_bytes(codec.dumps(codec.encode(card)))
    return path

"""An agent's card is read value by value, with its security in whatever shape."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_grpc import types as t
from a2a_grpc.errors import SetupError
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.remote.cards.file import load_card
from a2a_grpc_bridge.remote.cards.reading import read_card

FLOW = {"tokenUrl": "https://id.example/token", "scopes": {"read": "Read", "write": "Write"}}
NEEDS = [{"schemes": {"oauth": {"list": ["read", "write"]}}}, {"schemes": {"key": {"list": ["a"]}}}]
SKILL = {"name": "Find", "description": "Finds", "tags": ["a", "b"], "examples": ["x", "y"]}
CARD = {
    "name": "Trains",
    "description": "Books trains",
    "version": "2",
    "iconUrl": "https://example.com/icon",
    "provider": {"organization": "Rail", "url": "https://example.com"},
    "supportedInterfaces": [
        {"url": "https://example.com/a", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"},
        {"url": "example.com:443", "protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": "t"},
    ],
    "capabilities": {"streaming": True, "extensions": [{"uri": "urn:x", "required": True, "description": "X"}]},
    "defaultInputModes": ["text/plain", "image/png"],
    "defaultOutputModes": ["text/plain", "image/png"],
    "skills": [SKILL | {"id": "one", "securityRequirements": NEEDS}, SKILL | {"id": "two"}],
    "securitySchemes": {
        "key": {"apiKeySecurityScheme": {"location": "header", "name": "Key", "description": "A key"}},
        "oauth": {"oauth2SecurityScheme": {"description": "OAuth", "flows": {"clientCredentials": FLOW}}},
    },
    "securityRequirements": NEEDS,
}
CARD = json.loads(json.dumps(CARD))


def read(document):
    problems = []
    before = copy.deepcopy(document)
    card = read_card(document, problems)
    assert document == before
    return card, problems


def places(value, place=()):
    yield place, value
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(item, (*place, step))


def changed(place, *value):
    """The card with one value replaced, or else removed."""
    document = copy.deepcopy(CARD)
    owner = document
    for step in place[:-1]:
        owner = owner[step]
    if value:
        (owner[place[-1]],) = value
    else:
        del owner[place[-1]]
    return document


LEAVES = [place for place, value in places(CARD) if isinstance(value, str | bool)]
ANYWHERE = [place for place, _ in places(CARD) if place]
WORDS = st.sampled_from(
    ["type", "schemes", "list", "flows", "scheme", "$case", "value", "in", "apiKey", "oauth2", "url"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


def test_a_correct_card_has_no_problems():
    assert read(CARD) == (codec.decode(CARD, t.AgentCard(), exact=True), [])


@pytest.mark.parametrize("odd", [7, {"input": "x"}, [["x"]]], ids=repr)
def test_an_odd_value_costs_only_itself_and_is_named(odd):
    for place in LEAVES:
        card, problems = read(changed(place, odd))
        assert card == read(changed(place))[0], place
        last_key = next(step for step in reversed(place) if isinstance(step, str))
        assert any(last_key in problem and "left out" in problem for problem in problems), place


@settings(max_examples=400)
@given(st.sampled_from([*ANYWHERE, ("security",), ("authentication",), ("components",), ("url",)]), JSON)
def test_whatever_stands_in_one_place_the_rest_of_the_card_is_read(place, value):
    card, _ = read(changed(place, value))
    others = {key: value for key, value in codec.encode(card).items() if key != place[0]}
    assert others == {key: value for key, value in CARD.items() if key != place[0]}


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(["security", "authentication", "securitySchemes", "url", "skills"]), JSON))
def test_any_older_card_can_be_read(document):
    assert read(document | {"name": "Trains"})[0].name == "Trains"


def test_a_parameter_nested_too_deeply_does_not_cost_its_extension():
    params = {"deep": json.loads("[" * 40 + "]" * 40), "kept": 1}
    card, problems = read(CARD | {"capabilities": {"extensions": [{"uri": "urn:x", "params": params}]}})
    assert dict(card.capabilities.extensions[0].params) == {"kept": 1}
    assert "params.deep: nested too deeply" in problems[0]


def test_a_value_whose_meaning_is_plain_is_kept_and_named():
    card, problems = read(CARD | {"defaultInputModes": "text/csv", "capabilities": {"streaming": "true"}})
    assert (card.default_input_modes, card.capabilities.streaming, len(problems)) == (["text/csv"], True, 2)


def test_a_card_full_of_faults_gives_a_short_list_of_them():
    card, problems = read({"name": "x", "skills": [{"id": "s", "tags": [1] * 5000 + ["kept"]}]})
    assert (card.skills[0].tags, len(problems)) == (["kept"], 101)


def test_schemes_with_many_flows_do_not_multiply_a_card():
    flows = dict.fromkeys(["authorizationCode", "clientCredentials", "password"], FLOW)
    schemes = {f"s{index}": {"type": "oauth2", "flows": flows} for index in range(20)}
    needs = [{name: ["x" * 100] for name in schemes}]
    document = {"securitySchemes": schemes, "skills": [{"id": "s", "security": needs}] * 200}
    assert read(document)[0].ByteSize() < len(json.dumps(document)) + 1_100_000


KEY = {"api_key_security_scheme": {"location": "header", "name": "X-Pay"}}
BEARER = {"http_auth_security_scheme": {"scheme": "bearer"}}
OAUTH = {"oauth2_security_scheme": {"flows": {"client_credentials": {"token_url": "u", "scopes": {"a": ""}}}}}


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"type": "apiKey", "in_": "header", "name": "X-Pay"}, KEY),
        ({"type": "API_KEY", "location": "HEADER", "name": "X-Pay"}, KEY),
        ({"type": "apiKey", "header_name": "X-Pay"}, KEY),
        ({"type": "apiKey", "name": "X-Pay"}, KEY),
        ({"in": "header", "name": "X-Pay"}, KEY),
        ({"root": {"type": "apiKey", "in": "header", "name": "X-Pay"}}, KEY),
        ({"api_key_security_scheme": {"in": "header", "name": "X-Pay"}, "mtls_security_scheme": None}, KEY),
        ({"type": "bearer"}, BEARER),
        ({"scheme": "bearer"}, BEARER),
        ({"type": "HTTPAuthSecurityScheme", "scheme": "bearer"}, BEARER),
        ({"type": "oauth2", "flows": {"client_credentials": {"token_url": "u", "scopes": ["a"]}}}, OAUTH),
        ({"type": "oauth2", "flow": "application", "tokenUrl": "u", "scopes": {"a": None}}, OAUTH),
        ({"open_id_connect_url": "u"}, {"open_id_connect_security_scheme": {"open_id_connect_url": "u"}}),
        ({"type": "mutualTls"}, {"mtls_security_scheme": {}}),
    ],
    ids=json.dumps,
)
def test_a_scheme_whose_meaning_is_plain_is_kept(given, meant):
    card, problems = read(CARD | {"securitySchemes": {"s": given}})
    assert (card.security_schemes["s"], problems) == (t.SecurityScheme(**meant), [])


@pytest.mark.parametrize("key", ["security", "securityRequirements", "security_requirements"])
@pytest.mark.parametrize(
    "given",
    [
        [{"my_jwt": ["profile"]}],
        {"my_jwt": ["profile"]},
        [{"my_jwt": "profile"}],
        [{"my_jwt": {"list": ["profile"]}}],
        [{"schemes": {"my_jwt": ["profile"]}}],
        [{"schemes": {"my_jwt": {"list": ["profile", 5]}}}, 5],
    ],
    ids=json.dumps,
)
def test_a_requirement_is_kept_in_any_place_and_shape(key, given):
    card, _ = read({key: given, "skills": [{"id": "s", key: given}]})
    meant = [t.SecurityRequirement(schemes={"my_jwt": t.StringList(list=["profile"])})]
    assert list(card.security_requirements) == list(card.skills[0].security_requirements) == meant


@pytest.mark.parametrize("odd", [5, {"schemes": 5}, {"jwt": 5}, {"schemes": {"jwt": None}}, [[]]], ids=json.dumps)
def test_an_odd_requirement_never_becomes_one_that_lets_anyone_in(odd):
    assert all(requirement.schemes for requirement in read({"security": [odd]})[0].security_requirements)


@pytest.mark.parametrize(
    "document",
    [
        {"components": {"securitySchemes": {"pay": {"type": "apiKey", "in": "header", "name": "X-Pay"}}}},
        {"securitySchemes": [{"type": "apiKey", "in": "header", "name": "X-Pay"}]},
        {"security": [{"type": "apiKey", "in": "header", "name": "X-Pay"}]},
        {"authentication": {"type": "apiKey", "in": "header", "name": "X-Pay"}},
        {"authentication": {"schemes": ["ApiKey"], "credentials": '{"in": "header", "name": "X-Pay"}'}},
    ],
    ids=json.dumps,
)
def test_a_scheme_is_found_in_any_generations_place(document):
    assert list(read(document)[0].security_schemes.values()) == [t.SecurityScheme(**KEY)]


@pytest.mark.parametrize(
    ("document", "named"),
    [
        ({"securitySchemes": {"pay": {"type": "x402"}}}, "securitySchemes.pay: is no kind of scheme"),
        ({"securitySchemes": {"pay": {"type": "apiKey"}}}, "securitySchemes.pay: does not say where"),
        ({"authentication": {"schemes": ["apiKey"]}}, "authentication.apiKey: does not say how"),
    ],
)
def test_a_scheme_that_cannot_be_understood_is_named(document, named):
    assert any(problem.startswith(named) for problem in read(document)[1])


def test_a_card_file_takes_the_same_shapes_but_refuses_an_odd_value(tmp_path):
    path = tmp_path / "card.json"
    path.write_text(json.dumps({"name": "x", "securitySchemes": {"s": {"type": "bearer"}}}))
    assert load_card(path).security_schemes["s"] == t.SecurityScheme(**BEARER)
    path.write_text(json.dumps(changed(("skills", 1, "examples", 0), {"input": "x"})))
    with pytest.raises(SetupError, match=r"skills\[1\]\.examples\[0\]: must be a string"):
        load_card(path)

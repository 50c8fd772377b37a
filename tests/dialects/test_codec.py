"""The codec against protobuf's own `json_format`, and the rules that it adds."""

import json

import orjson
import pytest
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_grpc import types as t
from a2a_grpc.values import FieldError
from a2a_grpc_bridge import codec
from tests.support.strategies import JSON, messages

KINDS = [getattr(t, name) for name in t.DESCRIPTOR.message_types_by_name]


def printed(ours, theirs):
    """Ours, less the required fields that we print at their default and `json_format` leaves out."""
    if isinstance(ours, dict):
        return {key: printed(ours[key], theirs.get(key, ours[key])) for key in ours if key in theirs or ours[key]}
    return [printed(*pair) for pair in zip(ours, theirs, strict=True)] if isinstance(ours, list) else ours


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
@settings(max_examples=25)
@given(data=st.data())
@pytest.mark.slow
def test_every_message_is_written_and_read_as_json_format_does(kind, data):
    message = data.draw(messages(kind))
    if kind is t.AgentCard:
        message.capabilities.SetInParent()  # It is required, so it is always printed.
    text, theirs = orjson.dumps(codec.encode(message)), json_format.MessageToDict(message)
    assert printed(json.loads(text), theirs) == theirs
    assert json_format.Parse(text, kind()) == message
    assert codec.decode(codec.loads(text), kind(), exact=True) == message
    for options in ({}, {"preserving_proto_field_name": True, "use_integers_for_enums": True}):
        written = json_format.MessageToJson(message, **options).encode()
        assert codec.decode(codec.loads(written), kind(), exact=True) == message


@settings(max_examples=400)
@given(data=st.data(), value=JSON)
def test_any_value_in_any_field_is_refused_by_name_or_read_as_json_format_does(data, value):
    kind = data.draw(st.sampled_from(KINDS))
    key = data.draw(st.sampled_from([field.json_name for field in kind.DESCRIPTOR.fields]))
    try:
        ours = codec.decode({key: value}, kind(), exact=True)
    except FieldError as error:
        assert error.path.startswith(key)
    else:
        assert ours == json_format.ParseDict({key: value}, kind(), ignore_unknown_fields=True)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        *(({"pageSize": text}, {"page_size": 10}) for text in ("10", "1e1", "10.0", "1E+1", "100e-1", "+10")),
        ({"pageSize": "-0"}, {"page_size": 0}),
        ({"pageSize": "2147483647.0"}, {"page_size": 2**31 - 1}),
        *(({"status": value}, {"status": t.TASK_STATE_WORKING}) for value in ("2", 2, 2.0)),
        ({"status": "0"}, {}),
    ],
    ids=str,
)
def test_a_number_is_read_in_each_form_that_the_newest_json_format_takes(fields, expected):
    assert codec.decode(fields, t.ListTasksRequest(), exact=True) == t.ListTasksRequest(**expected)


@pytest.mark.parametrize(
    "fields",
    [
        *({"pageSize": text} for text in ("1.5", "1e-1", "1e10", "1e999", "nan", " 1", "", "0x1", "1" * 5000, True)),
        *({"status": value} for value in ("99", "2.5", 2.5, True, "")),
    ],
    ids=lambda fields: str(fields)[:30],
)
def test_what_is_no_such_number_is_refused(fields):
    with pytest.raises(FieldError, match="must be"):
        codec.decode(fields, t.ListTasksRequest(), exact=True)


def test_an_empty_page_prints_its_required_fields():
    page = json.loads(orjson.dumps(codec.encode(t.ListTasksResponse())))
    assert page == {"tasks": [], "nextPageToken": "", "pageSize": 0, "totalSize": 0}


@pytest.mark.parametrize(
    ("given_time", "written"),
    [
        ("2030-01-31T12:00:00", "2030-01-31T12:00:00Z"),
        ("2030-01-31 12:00:00.5", "2030-01-31T12:00:00.500Z"),
        ("2030-01-31T12:00:00.1234567", "2030-01-31T12:00:00.123456700Z"),
        ("2030-01-31T12:00:00.123456789+02:00", "2030-01-31T10:00:00.123456789Z"),
        ("1969-12-31T23:59:59.25Z", "1969-12-31T23:59:59.250Z"),
    ],
)
def test_a_time_is_written_in_utc_and_one_without_a_zone_is_utc(given_time, written):
    assert codec.encode(codec.decode({"timestamp": given_time}, t.TaskStatus(), exact=True)) == {"timestamp": written}


@pytest.mark.parametrize("text", ["+/8=", "+/8", "-_8=", "-_8", "+/\r\n8=\n"])
def test_bytes_are_read_in_either_alphabet_with_or_without_padding(text):
    assert codec.decode({"raw": text}, t.Part(), exact=True).raw == b"\xfb\xff"


@pytest.mark.parametrize("text", ["aGk=aGk=", "a", "data:text/plain;base64,aGk=", "é"])
def test_what_is_not_base64_is_never_half_read(text):
    with pytest.raises(FieldError, match="raw: must be base64"):
        codec.decode({"raw": text}, t.Part(), exact=False)


@given(st.integers() | st.integers(10**18, 10**25) | st.integers(-(10**400), -(10**399)))
def test_an_integer_of_any_size_is_parsed_exactly(number):
    assert codec.loads(b'{"n": %d, "s": "\\u0000%d"}' % (number, number)) == {"n": number, "s": f"\0{number}"}


@pytest.mark.parametrize("text", [b"NaN", b'"\\ud83d"', b'"\xff"', b"1e999"])
def test_a_long_number_nearby_lets_nothing_else_by(text):
    with pytest.raises(ValueError, match="column"):
        codec.loads(b"[%d, %b]" % (10**30, text))

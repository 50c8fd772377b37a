"""An agent's stream gives the same events however it is framed, labelled and split."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_grpc import errors as e
from a2a_grpc.limits import Limits
from a2a_grpc_bridge.remote.http.streams import StreamReader

SSE = "text/event-stream"
MEDIA_TYPES = st.sampled_from([SSE, "application/json", "application/x-ndjson", "application/json-seq", "text/plain"])
TEXTS = st.text('{}[]"\\\n\x1e,:é a', max_size=8)
VALUES = st.recursive(
    TEXTS | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=5
)
EVENTS = st.lists(st.dictionaries(TEXTS, VALUES, max_size=2).map(lambda inner: {"result": inner}), max_size=4)


def as_data(text):
    return "".join(f"data: {line}\n" for line in text.split("\n"))


FRAMINGS = {
    "lines": lambda text: f"{text}\n",
    "Windows lines, kept alive": lambda text: f": still here\r\n\r\n{text}\r\n",
    "RFC 7464": lambda text: f"\x1e{text}\n",
    "a record inside SSE": lambda text: "".join(f"data: {line}\n" for line in f"\x1e{text}".split("\n")) + "\n",
    "separator after": lambda text: f"{text}\x1e",
    "nothing between": lambda text: text,
    "SSE": lambda text: f"{as_data(text)}\n",
    "SSE with names": lambda text: f"event: ping\ndata: <3\n\nid: 1\nevent: task-update\n{as_data(text)}\n",
}


def read(pieces, media_type=SSE, limit=100_000):
    reader = StreamReader(media_type, limit, Limits(max_message_size=limit))
    return [*(event for piece in pieces for event in reader.feed(piece)), *reader.end()]


@settings(max_examples=300)
@given(
    EVENTS, st.sampled_from(list(FRAMINGS)), MEDIA_TYPES, st.sampled_from([None, 2]), st.booleans(), st.integers(1, 40)
)
@pytest.mark.slow
def test_each_event_is_given_as_soon_as_it_has_arrived(events, framing, media_type, indent, marked, size):
    reader = StreamReader(media_type, 100_000, Limits())
    for index, event in enumerate(events):
        mark = "\ufeff" if marked and not index else ""
        data = (mark + FRAMINGS[framing](json.dumps(event, indent=indent, ensure_ascii=False))).encode()
        assert [got for at in range(0, len(data), size) for got in reader.feed(data[at : at + size])] == [event]
    assert list(reader.end()) == []


@given(EVENTS.filter(bool), st.sampled_from(["lines", "RFC 7464", "SSE"]), st.data())
def test_a_stream_that_ends_inside_an_event_is_known_to_be_cut(events, framing, data):
    stream = "".join(FRAMINGS[framing](json.dumps(event)) for event in events).rstrip()
    missing = data.draw(st.integers(1, len(json.dumps(events[-1])) - 1))
    assert read([stream.encode()]) == events
    with pytest.raises(e.InvalidAgentResponseError) as raised:
        read([stream[:-missing].encode()])
    assert raised.value.symptom is e.Symptom.CUT


@pytest.mark.parametrize("stream", [b'[{"a": 1},\r\n{"b": [2]}]', b'{"a": 1}\n{"b": [2]}\n[DONE]\n'])
def test_an_array_of_events_and_a_closing_word_are_understood(stream):
    assert read([stream], "application/json") == [{"a": 1}, {"b": [2]}]


@pytest.mark.parametrize("name", [b"ping", b"usage", b"end"])
@pytest.mark.parametrize("data", [b"", b"\xff", b"12:00", b"5", b"{}", b'{"status": "ok"}', b'{"message": "hi"}'])
def test_a_named_event_that_holds_nothing_of_a2a_is_skipped(name, data):
    assert read([b'event: %b\ndata: %b\n\ndata: {"a": 1}\n\n' % (name, data)]) == [{"a": 1}]


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b"no seats", e.InternalError),
        (b'"no seats"', e.InternalError),
        (b'{"error": "no seats"}', e.InternalError),
        (b'{"code": -32005, "message": "no seats"}', e.ContentTypeNotSupportedError),
    ],
)
def test_an_error_event_with_no_envelope_is_raised(data, kind):
    with pytest.raises(kind, match=r"^no seats$"):
        read([b"event: error\ndata: %b\n\n" % data])


@pytest.mark.parametrize("start", [b'{"a": "', b'{"a": [', b"{}\nwords"])
def test_a_json_text_that_never_ends_is_refused_at_the_limit(start):
    assert len(read([b'{"a": "%b"}\n' % (b"x" * 91)] * 50, limit=100)) == 50
    with pytest.raises(e.ResourceExhaustedError, match="max_message_size is 100"):
        read([start, *[b"1"] * 100], limit=100)


def test_a_json_text_of_countless_objects_is_refused_before_its_end():
    with pytest.raises(e.ResourceExhaustedError, match="too many JSON values"):
        read([b"{" * 100_001], limit=1_000_000)

"""Reading Server-Sent Events, against the WHATWG rules written out plainly."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_grpc.errors import ResourceExhaustedError
from a2a_grpc_bridge.remote.http.sse import EventParser

PIECES = ["data", "data:", "data: ", ":", " ", "event: x", "id", "é", "\ufeff", "\u2028", "\x0b", "{}"]
STREAMS = st.lists(st.sampled_from([*PIECES, *["\n", "\r", "\r\n"] * 3]), max_size=30).map("".join)


def by_the_rules(text):
    events, data, kind = [], [], ""
    for line in re.split("\r\n|\r|\n", text.removeprefix("\ufeff"))[:-1]:
        name, _, value = line.partition(":")
        if name == "data":
            data.append(value.removeprefix(" "))
        elif name == "event":
            kind = value.removeprefix(" ")
        elif not line:
            if data:
                events.append((kind.encode()[:100], "\n".join(data).encode()))
            data, kind = [], ""
    return events


@settings(max_examples=500)
@given(STREAMS)
def test_any_stream_split_at_any_byte_gives_the_same_events(text):
    stream = text.encode()
    splits = [(stream[:at], stream[at:]) for at in range(len(stream) + 1)]
    for pieces in (*splits, [bytes([byte]) for byte in stream]):
        parser = EventParser(1000)
        assert [event for piece in pieces for event in parser.feed(piece)] == by_the_rules(text)


def test_an_event_of_the_limits_size_passes_however_many_came_before():
    parser = EventParser(100)
    assert parser.feed(b": note\r\ndata: %b\r\n\r\n" % (b"x" * 100) * 50) == [(b"", b"x" * 100)] * 50


@pytest.mark.parametrize("piece", [b"data: xxxxx", b"data: x\n", b"data\n", b": no end"])
def test_an_event_or_a_line_that_never_ends_is_refused_at_the_limit(piece):
    parser = EventParser(100)
    with pytest.raises(ResourceExhaustedError, match="max_message_size is 100"):
        parser.feed(piece * 200)

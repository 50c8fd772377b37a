"""A protobuf message is judged by its bytes, before it is built."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_grpc import types as t
from a2a_grpc.errors import ResourceExhaustedError
from a2a_grpc.limits import MIB, Limits
from a2a_grpc.types import v03
from a2a_grpc.weight import ITEM_BYTES, check_reply, check_request, weigh
from tests.support.calls import request
from tests.support.pressure import sized

LIMITS = Limits(max_message_size=MIB, max_parts=100)
MANY = 150_000


def in_message(fields):
    return sized(2, fields)


def in_data(value):
    return in_message(sized(5, sized(4, value)))


@pytest.mark.parametrize(
    ("data", "limit"),
    [
        (in_message(b"\x2a\x00" * MANY), "max_parts"),
        (in_message(b"\xaa\x00\x00" * MANY), "max_parts"),
        (in_message(b"\x2a\x00") * MANY, "values"),
        (in_message(b"\x7b\x2a\x01\xff\x7c" + b"\x2a\x00" * MANY), "max_parts"),
        (in_message(b"\x42\x00" * MANY), "values"),
        (in_data(sized(6, b"\x0a\x00" * MANY)), "values"),
        (in_data(sized(5, b"\x0a\x00" * MANY)), "values"),
        (in_data(b"\x2a\x00\x32\x00" * MANY), "values"),
        (b"\x78\x00" * MANY, "values"),
    ],
    ids=["parts", "padded tags", "merged", "after a group", "references", "list", "struct", "replaced", "unknown"],
)
def test_a_request_of_countless_empty_items_is_refused_however_it_is_written(data, limit):
    with pytest.raises(ResourceExhaustedError, match=f"the limit {limit} is"):
        check_request(data, t.SendMessageRequest, LIMITS)


def test_the_older_generation_and_agents_replies_are_judged_too():
    with pytest.raises(ResourceExhaustedError, match="max_parts"):
        check_request(sized(1, b"\x2a\x00" * MANY), v03.SendMessageRequest, LIMITS)
    check_reply(sized(4, sized(4, b"") * MANY), t.Task, MIB)
    with pytest.raises(ResourceExhaustedError, match="the agent's reply"):
        check_reply(sized(4, sized(4, b"") * 3 * MANY), t.Task, MIB)


def test_files_and_texts_weigh_their_size_whatever_they_hold():
    lookalike = "\x0a\x00\x2a\x00" * MANY
    data = request(lookalike, t.Part(raw=lookalike.encode()), t.Part(data={"string_value": lookalike}))
    data = data.SerializeToString()
    assert len(data) <= check_request(data, t.SendMessageRequest, LIMITS) < len(data) + 10 * ITEM_BYTES


def test_values_weigh_far_more_than_their_bytes():
    assert weigh(in_data(sized(6, b"\x0a\x00" * 10_000)), t.SendMessageRequest) > 10_000 * ITEM_BYTES


@given(st.binary(min_size=1, max_size=40), st.sampled_from([bytes, in_message, in_data]))
def test_any_bytes_are_weighed_or_refused_and_nothing_else_happens(piece, wrap):
    data = wrap(piece * (3000 // len(piece)))
    with suppress(ResourceExhaustedError):
        assert check_request(data, t.SendMessageRequest, LIMITS) >= len(data)

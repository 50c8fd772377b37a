"""Large JSON takes another way than small, which must make no difference but to memory."""

import subprocess
import sys

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_grpc.budget import SMALL
from a2a_grpc_bridge import codec, large_json

PADDING = b" " * codec.LARGE_TEXT
IN_STRINGS = [rb"\ud83d", rb"\uDBFF", rb"\ude00", rb"\uDC00", rb"\ud7ff", rb"\u0000", rb"\\", b"\\", rb"\"", b"ud83d"]
IN_STRINGS += [b"a", b"\n", b"\x7f", b"\xff", b"\xed\xa0\x80", b"\xc0\x80", "é😀".encode()]
STRINGS = st.lists(st.sampled_from(IN_STRINGS), max_size=4).map(lambda pieces: b'"%b"' % b"".join(pieces))
ODD = [b"NaN", b"Infinity", b"-Infinity", b"1e999", b"-1e999", b"1e-999", b"-0", b"-0.0", b"01", b"1.", b"null", b""]
ODD += [b"\x0c1", b"\xef\xbb\xbf1", "1".encode("utf-16"), "[1]".encode("utf-16-le"), "\u0661".encode()]
NUMBERS = (st.integers() | st.integers(10**18, 10**400) | st.floats()).map(lambda number: repr(number).encode())
TEXTS = st.recursive(
    STRINGS | NUMBERS | st.sampled_from(ODD),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: b"[%b]" % b",".join(items))
        | st.lists(st.tuples(STRINGS, inner).map(b":".join), max_size=3).map(lambda items: b"{%b}" % b",".join(items))
    ),
    max_leaves=4,
)
LONG = st.tuples(st.text(min_size=1, max_size=5), st.integers(0, 3)).map(lambda made: made[0] * (SMALL // 2 * made[1]))
VALUES = st.recursive(
    st.none() | st.floats() | st.text() | LONG,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def outcome(text):
    try:
        return repr(codec.loads(text))
    except ValueError:
        return "refused"


@settings(max_examples=300)
@given(STRINGS | TEXTS)
@pytest.mark.slow
def test_a_large_text_is_read_or_refused_as_a_small_one_is(text):
    assert outcome(text + PADDING) == outcome(text)


@pytest.mark.parametrize("padding", [b"", PADDING], ids=["small", "large"])
@pytest.mark.parametrize("recursion_limit", [1000, 3000])
def test_a_text_of_any_size_may_nest_equally_deep(padding, recursion_limit):
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(recursion_limit)
    try:
        assert type(codec.loads(b"[" * 1024 + b"1" + b"]" * 1024 + padding)) is list
        with pytest.raises(ValueError, match=r"depth|deep"):
            codec.loads(b"[" * 1025 + b"]" * 1025 + padding)
    finally:
        sys.setrecursionlimit(usual)


@given(VALUES)
def test_json_that_is_written_in_pieces_is_the_same(value):
    assert large_json.write(value) == codec.write(value) == orjson.dumps(value)


UNDER_A_CAP = """
import re, resource
from a2a_grpc.memory import HEAP
from a2a_grpc_bridge import codec

def allow(more):
    used = int(re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
    resource.setrlimit(resource.RLIMIT_DATA, (used + more, resource.RLIM_INFINITY))

value = ["x" * 10_000_000]
allow(250_000_000)
kept = [codec.write(value) for _ in range(5)]
HEAP.tighten()
allow(50_000_000)
assert codec.loads(codec.write(value)) == value
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts all mappings as data")
def test_large_json_reserves_little_more_than_it_uses():
    subprocess.run([sys.executable, "-c", UNDER_A_CAP], check=True, timeout=120)

"""Whatever bytes an agent answers with, a caller of the bridge gets a result or a typed error."""

import gzip
import itertools
import json
import tracemalloc
import zlib

import pytest

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.values import read_struct
from tests.support.calls import client, collect, running, state, texts
from tests.support.scripted import old_task, scripted
from tests.support.wire import Scripted, head, rpc

LIMIT = 1_000_000
SSE = head(200, "text/event-stream")
GZIP = "content-encoding: gzip"


@pytest.fixture(scope="module", params=["1.0", "0.3", "http+json"])
async def agent(request):
    async with (
        Scripted().listening() as scripted,
        running(scripted.url, dialect=request.param, max_message_size=LIMIT) as bridge,
        client(bridge) as calls,
    ):
        scripted.dialect, scripted.bridge, scripted.calls = request.param, bridge, calls
        yield scripted


def both_ways(agent):
    return lambda: agent.calls.send("hi"), lambda: collect(agent.calls.stream("hi"))


def task_reply(agent, finished=True, **fields):
    name = "completed" if finished else "working"
    if agent.dialect == "0.3":
        return json.dumps({"result": {"kind": "task", "id": "t", "status": {"state": name}, **fields}}).encode()
    result = {"task": {"id": "t", "status": {"state": f"TASK_STATE_{name.upper()}"}, **fields}}
    return json.dumps(result if agent.dialect == "http+json" else {"result": result}).encode()


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        pytest.param([b"\x00\xff\x13garbage\r\n\r\n"], e.InvalidAgentResponseError, id="not HTTP"),
        pytest.param([], e.UnavailableError, id="nothing"),
        pytest.param([head(), b"\x00\xffgarbage"], e.InvalidAgentResponseError, id="not JSON"),
        pytest.param([head()], e.InvalidAgentResponseError, id="no body"),
        pytest.param([head(), b"[1]"], e.InvalidAgentResponseError, id="other JSON"),
        pytest.param([head(), b"[" * 100_000], e.InvalidAgentResponseError, id="deep JSON"),
        pytest.param([head(), b'{"jsonrpc": "2.0", "result": null}'], e.InvalidAgentResponseError, id="no result"),
        pytest.param([head(), b'{"result": {"task": 5}, "task": 5}'], e.InvalidAgentResponseError, id="wrong type"),
        pytest.param([head(200, "text/html"), b"<html>Sign in</html>"], e.InvalidAgentResponseError, id="HTML"),
        pytest.param([head(502, "text/html"), b"<html>Bad gateway</html>"], e.UnavailableError, id="HTML 502"),
        pytest.param([head(500, "text/plain"), b"oops"], e.InternalError, id="500"),
        pytest.param([head(401, "text/html"), b"<html>No</html>"], e.UnauthenticatedError, id="401"),
        pytest.param([head(403, "text/event-stream")], e.PermissionDeniedError, id="403"),
        pytest.param([head(429), b'{"detail": "slow down"}'], e.ResourceExhaustedError, id="429"),
        pytest.param([head(200, "a/b", "content-length: 99"), b"{"], e.UnavailableError, id="cut short"),
        pytest.param([head(200, "application/json", GZIP), b"not gzip"], e.InvalidAgentResponseError, id="bad gzip"),
        pytest.param([head(307, "a/b", "location: /")], e.InvalidAgentResponseError, id="redirect loop"),
        pytest.param([SSE], e.InvalidAgentResponseError, id="no event"),
        pytest.param([SSE, b'data: {"result": {"ta'], e.InvalidAgentResponseError, id="half an event"),
        pytest.param([SSE, b"data: <html>\n\n"], e.InvalidAgentResponseError, id="event not JSON"),
        pytest.param([head(), b'{"error": {"code": -32005}}'], e.ContentTypeNotSupportedError, id="JSON error"),
    ],
)
async def test_a_broken_reply_is_a_typed_error(agent, answer, kind):
    agent.answer = answer
    for attempt in both_ways(agent):
        with pytest.raises(e.A2AError) as raised:
            await attempt()
        assert type(raised.value) is kind
        assert "log has the details" not in raised.value.message


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        (b'data: {"result": {"ta', e.InvalidAgentResponseError),
        (b'event: error\ndata: {"error": {"code": -32005}}\n\n', e.ContentTypeNotSupportedError),
    ],
)
async def test_a_stream_that_breaks_after_its_first_event_ends_with_the_error(agent, ending, kind):
    agent.answer = [SSE, b"data: %b\n\n" % task_reply(agent, finished=False), ending]
    events = agent.calls.stream("hi")
    assert state(await anext(events)) == t.TASK_STATE_WORKING
    with pytest.raises(kind):
        await collect(events)


async def test_a_stream_is_read_in_any_form_that_the_rules_allow(agent):
    lines = task_reply(agent, artifacts=[{"artifactId": "a", "parts": [{"text": "E"}]}]).split(b", ")
    event = b",\rdata:".join(lines).replace(b'"E"', '"é\u2028"'.encode())
    stream = b"\xef\xbb\xbf: hello\r\n\r\nretry: 5\nid: 1\nevent: update\ndata:%b\r\n\r" % event
    agent.answer = [head(200, "Text/Event-Stream; charset=utf-8"), *(bytes([byte]) for byte in stream)]
    events = await collect(agent.calls.stream("hi"))
    assert (texts(*events), state(events[-1])) == (["é\u2028"], t.TASK_STATE_COMPLETED)


@pytest.mark.parametrize(
    ("media_type", "frame"),
    [
        ("application/x-ndjson", b"%b\n"),
        ("text/event-stream", b"%b\x1e"),
        ("application/json", b"event: ping\ndata: now\n\nevent: task\ndata: %b\n\n"),
    ],
)
async def test_a_stream_is_read_in_any_framing_under_any_media_type(agent, media_type, frame):
    last = task_reply(agent, artifacts=[{"artifactId": "a", "parts": [{"text": "done"}]}])
    agent.answer = [head(200, media_type), frame % task_reply(agent, finished=False), frame % last]
    events = await collect(agent.calls.stream("hi"))
    assert (state(events[0]), state(events[-1])) == (t.TASK_STATE_WORKING, t.TASK_STATE_COMPLETED)
    assert texts(*events) == ["done"]


def inflating(start, filler):
    """About 200 KB that inflate to 200 MB."""
    packer = zlib.compressobj(wbits=31)
    first = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    return first + (packer.compress(filler * (1_000_000 // len(filler))) + packer.flush(zlib.Z_FULL_FLUSH)) * 200


def endless(*start, filler):
    return lambda: itertools.chain(start, itertools.repeat(filler * (50_000 // len(filler)), 4000))


@pytest.mark.parametrize(
    ("answer", "streaming", "kind"),
    [
        pytest.param(endless(SSE, b"data: ", filler=b"x"), True, e.ResourceExhaustedError, id="line"),
        pytest.param(endless(SSE, filler=b"data: " + b"x" * 90 + b"\n"), True, e.ResourceExhaustedError, id="event"),
        pytest.param(endless(head(), b'"', filler=b"x"), False, e.ResourceExhaustedError, id="body"),
        pytest.param(endless(head(503, "text/html"), filler=b"x"), False, e.UnavailableError, id="error page"),
        pytest.param(endless(b"HTTP/1.1 200 OK\r\nx: ", filler=b"x"), False, e.InvalidAgentResponseError, id="header"),
        pytest.param(
            lambda: [head(200, "application/json", GZIP), inflating(b'"', b"x")],
            False,
            e.ResourceExhaustedError,
            id="compressed body",
        ),
        pytest.param(
            lambda: [head(200, "text/event-stream", GZIP), inflating(b"data: ", b"x")],
            True,
            e.ResourceExhaustedError,
            id="compressed line",
        ),
    ],
)
async def test_a_reply_without_end_is_refused_in_bounded_memory(agent, answer, streaming, kind):
    agent.answer = answer()
    tracemalloc.start()
    try:
        with pytest.raises(kind) as raised:
            await both_ways(agent)[streaming]()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 * LIMIT
    assert agent.written < 50 * LIMIT  # The sockets' buffers hold the difference.
    assert kind is not e.ResourceExhaustedError or raised.value.metadata == {"limit": "max_message_size"}


async def test_a_reply_of_millions_of_tiny_values_is_refused_before_it_is_parsed():
    async with scripted("0.3") as dense, running(dense.url) as bridge, client(bridge) as calls:
        dense.tasks["t1"] = old_task("completed", metadata={"zeros": [0] * 4_200_000})
        with pytest.raises(e.ResourceExhaustedError, match="too many JSON values"):
            await calls.get("t1")


async def test_a_compressed_reply_within_the_limit_is_read(agent):
    agent.answer = [head(200, "application/json", GZIP), gzip.compress(task_reply(agent, contextId="c" * 900))]
    assert (await agent.calls.send("hi")).context_id == "c" * 900


async def test_a_small_reply_that_inflates_to_forty_megabytes_is_read_whole():
    size = 40_000_000
    async with Scripted().listening() as agent, running(agent.url, dialect="1.0") as bridge, client(bridge) as calls:
        agent.dialect = "1.0"
        reply = task_reply(agent, artifacts=[{"artifactId": "a", "parts": [{"text": "a" * size}]}])
        agent.answer = [head(200, "application/json", GZIP), gzip.compress(reply)]
        assert len((await calls.send("hi")).artifacts[0].parts[0].text) == size


async def test_a_replys_large_integers_become_strings_with_a_warning_and_the_rest_is_kept(agent, caplog):
    kept = {"seats": 2, "edge": 2**53, "a": None, "b": {}, "c": []}
    large = {"id": 2**63 - 1, "wide": -(10**30) - 1, "vast": 10**400}
    agent.answer = [head(), task_reply(agent, metadata=kept | large, colour="blue")]
    task = await agent.calls.send("hi")
    assert read_struct(task.metadata) == kept | {key: str(number) for key, number in large.items()}
    assert "does not fit a double" in caplog.text


async def test_a_reply_nested_too_deeply_is_refused_by_its_path(agent):
    agent.answer = [head(), task_reply(agent, metadata=json.loads('{"a":' * 31 + "1" + "}" * 31))]
    with pytest.raises(e.InvalidAgentResponseError, match=r"task\.metadata\.a\.a.*nested too deeply"):
        await agent.calls.send("hi")


async def test_an_agents_own_code_message_and_data_survive_two_bridges_and_grpc(agent):
    error = {"code": -32050, "message": "désolé", "data": {"left": 0, "id": 2**63 - 1, "more": [None, {}]}}
    agent.answer = [head(), json.dumps({"error": error}).encode()]
    async with running(f"grpc://{agent.bridge.grpc}") as second:
        message = {"messageId": "m", "role": "user", "parts": [{"text": "hi"}]}
        reply = await rpc(second, "message/send", {"message": message})
    assert reply.json["error"] == error | {"data": error["data"] | {"id": str(2**63 - 1)}}


async def test_an_errors_data_nested_too_deeply_does_not_replace_the_error(agent):
    agent.answer = [head(), b'{"error": {"code": -32005, "data": %b}}' % (b"[" * 1000 + b"]" * 1000)]
    async with client(agent.bridge, "0.3") as calls:
        with pytest.raises(e.ContentTypeNotSupportedError) as raised:
            await calls.send("hi")
    assert "nested too deeply" in raised.value.details[0]["value"]["details"]


@pytest.mark.parametrize(("code", "kind"), [(-32007, e.UnauthenticatedError), (-32009, e.UnsupportedOperationError)])
async def test_the_codes_of_01_keep_the_meaning_that_they_had_then(code, kind):
    async with Scripted().listening() as scripted, client(scripted, "0.1") as calls:
        scripted.answer = [head(), b'{"error": {"code": %d, "message": "no"}}' % code]
        with pytest.raises(kind, match="no"):
            await calls.send("hi")

"""HTTP/2 itself, frame by frame: windows, limits, broken rules, and how a connection ends."""

import asyncio
import logging

import pytest
from hyperframe import frame as h

from a2a_grpc import budget
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc.limits import MAX_METADATA_SIZE, MIB
from a2a_grpc_bridge.server.http2 import connection, lifetime
from a2a_grpc_bridge.server.http2.frames import Code
from tests.support.calls import chunks, client, eventually, request, state, texts
from tests.support.http2 import FIRST_WINDOW, WIDE_OPEN, peer
from tests.support.one_port import envelope, one_port, raise_for
from tests.support.operating import metric
from tests.support.pressure import heavy

NO_TASK = t.GetTaskRequest(id="none")


@pytest.fixture(scope="module")
async def server():
    async with one_port(demo) as server:
        yield server


def events_in(messages):
    return [t.StreamResponse.FromString(data) for data in messages]


async def data_until(caller, size):
    body = b""
    while len(body) < size:
        body += (await caller.next(h.DataFrame)).data
    return body


async def test_events_that_are_ready_share_a_frame_and_a_lone_one_does_not_wait_for_more(server):
    async with peer(server) as caller:
        caller.call("SendStreamingMessage", request("chunks 200"))
        frames = []
        while "END_STREAM" not in (frame := await caller.frame()).flags:
            frames.append(frame)
        assert len(frames) < 20
        caller.call("SendStreamingMessage", request("slow"))
        assert b"slow" in (await caller.next(h.DataFrame)).data


async def test_a_reader_who_pauses_gets_only_its_window_holds_up_nobody_and_then_gets_all(server, monkeypatch):
    async with peer(server, window=1000) as caller:
        paused = caller.call("SendStreamingMessage", request("chunks 5000"))
        begun = await data_until(caller, 1000)
        # The pause outlasts every time limit that a connection has.
        for name in ("IDLE_SECONDS", "PING_SECONDS", "WARNING_SECONDS", "PARTING_SECONDS"):
            monkeypatch.setattr(lifetime, name, 0.01)
        for _ in range(2):
            assert isinstance(await caller.frame(), h.PingFrame)
        assert len(begun) == 1000
        assert await metric(server, "a2a_open_streams") == 1  # Its events have not been read into a buffer.
        assert (await caller.reply(caller.call("GetTask", NO_TASK)))[1]["grpc-status"] == "5"
        caller.send(h.WindowUpdateFrame(paused, 100 * MIB))
        messages, trailers = await caller.reply(paused, begun)
        assert (texts(*events_in(messages)), trailers["grpc-status"]) == (chunks(5000), "0")


async def test_a_reader_who_opens_its_window_and_leaves_the_socket_full_is_not_buffered_for():
    async with one_port(heavy) as server, peer(server, window=WIDE_OPEN) as caller, client(server) as calls:
        stream = caller.call("SendStreamingMessage", request("make:50000 " * 600))
        await eventually(lambda: _done(calls))
        assert await metric(server, "a2a_open_streams") == 1
        messages, trailers = await caller.reply(stream)
        assert (sum(len(data) > 50_000 for data in messages), trailers["grpc-status"]) == (600, "0")


async def _done(calls):
    return (await calls.list(status=t.TASK_STATE_COMPLETED, history_length=0)).tasks


async def test_a_window_may_shrink_below_nothing_and_grow_again_by_a_setting(server):
    def window(size):
        return h.SettingsFrame(settings={h.SettingsFrame.INITIAL_WINDOW_SIZE: size})

    async with peer(server, window=100) as caller:
        stream = caller.call("SendStreamingMessage", request("chunks 3"))
        begun = await data_until(caller, 100)
        caller.send(window(0), h.WindowUpdateFrame(stream, 101))
        begun += (await caller.next(h.DataFrame)).data
        assert len(begun) == 101
        caller.send(window(FIRST_WINDOW))
        assert texts(*events_in((await caller.reply(stream, begun))[0])) == chunks(3)


async def test_a_deadline_frees_a_large_reply_that_its_reader_has_not_taken():
    async with one_port(heavy) as server, peer(server) as caller:
        caller.call("SendMessage", request("make:1000000"), extra=[("grpc-timeout", "1S")])
        assert (await caller.next(h.RstStreamFrame)).error_code == Code.CANCEL


async def test_a_reply_that_is_not_taken_draws_on_the_budget_until_its_stream_ends(monkeypatch):
    monkeypatch.setattr(budget, "WAIT_SECONDS", 0.05)
    async with one_port(heavy, max_buffered_bytes=4 * MIB) as server, peer(server) as caller, client(server) as calls:
        task = await calls.send("make:3000000")
        stalled = caller.call("GetTask", t.GetTaskRequest(id=task.id))
        await data_until(caller, FIRST_WINDOW)
        with pytest.raises(e.ResourceExhaustedError, match="max_buffered_bytes"):
            await calls.get(task.id)
        assert state(await calls.send("nothing")) == t.TASK_STATE_COMPLETED
        caller.send(h.RstStreamFrame(stalled, Code.CANCEL))
        await caller.until_pong()
        assert await calls.get(task.id) == task


async def test_half_sent_requests_draw_on_the_budget(monkeypatch):
    monkeypatch.setattr(budget, "WAIT_SECONDS", 0.05)
    async with one_port(demo, max_buffered_bytes=MIB) as server, peer(server) as caller:
        for _ in range(20):
            head = caller.head()
            caller.send(head, h.DataFrame(head.stream_id, envelope(bytes(60_000))[:16_000]))
        with pytest.raises(e.ResourceExhaustedError, match="max_buffered_bytes"):
            raise_for((await caller.reply(head.stream_id))[1])


async def test_a_stranger_is_refused_at_the_head_and_granted_no_window(keys):
    async with one_port(demo, api_keys=keys) as server, peer(server) as caller:
        head = caller.head()
        caller.send(head, h.DataFrame(head.stream_id, envelope(bytes(MIB))[:10_000]))
        refusal, reset = await caller.frame(), await caller.frame()
        assert (refusal.fields["grpc-status"], "END_STREAM" in refusal.flags) == ("16", True)
        assert reset.error_code == Code.NO_ERROR
        caller.send(h.DataFrame(head.stream_id, bytes(10_000)))  # As if it had been on its way.
        assert await caller.until_pong() == []


async def test_a_sender_who_passes_its_window_while_it_is_being_authenticated_loses_the_stream():
    async def never(call):
        await asyncio.Event().wait()

    async with one_port(demo, authenticate=never) as server, peer(server) as caller:
        head = caller.head()
        caller.send(head, *[h.DataFrame(head.stream_id, bytes(16_384))] * 4)
        assert (await caller.frame()).error_code == Code.FLOW_CONTROL_ERROR


@pytest.mark.slow
async def test_a_slow_request_is_told_the_limit_and_slow_headers_lose_the_connection():
    async with one_port(demo, request_timeout=0.8) as server, peer(server) as caller:
        reflecting = caller.head("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
        head = caller.head()
        caller.send(reflecting, head, h.DataFrame(head.stream_id, b"\0\0"))
        with pytest.raises(e.ResourceExhaustedError, match="request_timeout"):
            raise_for((await caller.reply(head.stream_id))[1])
        list_services = envelope(b"\x3a\x00")
        caller.send(h.DataFrame(reflecting.stream_id, list_services, flags=["END_STREAM"]))
        assert (await caller.reply(reflecting.stream_id))[1]["grpc-status"] == "0"
        caller.send(caller.head(flags=()))
        assert b"request_timeout" in (await caller.next(h.GoAwayFrame)).additional_data


async def test_headers_past_the_limit_cost_only_their_call(server):
    async with peer(server) as caller:
        head = caller.head(flags=["END_STREAM"], extra=[("x", "x" * MAX_METADATA_SIZE)])
        first, *rest = (head.data[start : start + 16_000] for start in range(0, len(head.data), 16_000))
        head.data = first
        more = [h.ContinuationFrame(head.stream_id, piece) for piece in rest]
        more[-1].flags.add("END_HEADERS")
        caller.send(head, *more)
        with pytest.raises(e.ResourceExhaustedError, match="the limit headers"):
            raise_for((await caller.reply(head.stream_id))[1])
        assert (await caller.reply(caller.call("GetTask", NO_TASK)))[1]["grpc-status"] == "5"


async def test_a_repeated_block_is_read_anew_when_the_table_has_changed_beneath_it(server):
    async with peer(server) as caller:
        for method, status in [("GetTask", "5")] * 3 + [("Nothing", "12")] * 3 + [("GetTask", "5")] * 3:
            assert (await caller.reply(caller.call(method, NO_TASK)))[1]["grpc-status"] == status
        for version, status in [("1.0", "5")] * 3 + [("9.9", "9")] * 3:
            stream = caller.call("GetTask", NO_TASK, extra=[("a2a-version", version)])
            assert (await caller.reply(stream))[1]["grpc-status"] == status


async def test_headers_are_not_logged_at_any_level(server, caplog):
    with caplog.at_level(logging.DEBUG):
        async with client(server, headers={"authorization": "Bearer s3cret"}) as calls:
            await calls.send("hello")
    assert "s3cret" not in caplog.text


def _resets(caller):
    for _ in range(2 * connection.MAX_IDLE_FRAMES + 1):
        head = caller.head()
        yield from (head, h.RstStreamFrame(head.stream_id, Code.CANCEL))


def _repeated(frame):
    return lambda caller: [frame.serialize() * (3 * connection.MAX_IDLE_FRAMES)]


def _continued(payload, count):
    return lambda caller: [caller.head(flags=()), h.ContinuationFrame(1, payload).serialize() * count]


def _bomb(caller):
    head = caller.head(extra=[("x", "x" * 3000)])
    head.data += b"\xbe" * 1000
    return [head]


FATAL = {
    "rapid resets": (_resets, Code.ENHANCE_YOUR_CALM),
    "pings": (_repeated(h.PingFrame()), Code.ENHANCE_YOUR_CALM),
    "settings": (_repeated(h.SettingsFrame()), Code.ENHANCE_YOUR_CALM),
    "priorities": (_repeated(h.PriorityFrame(1)), Code.ENHANCE_YOUR_CALM),
    "empty data": (lambda caller: [caller.head(), *_repeated(h.DataFrame(1))(caller)], Code.ENHANCE_YOUR_CALM),
    "empty continuations": (_continued(b"", 100), Code.ENHANCE_YOUR_CALM),
    "full continuations": (_continued(bytes(16_000), 17), Code.ENHANCE_YOUR_CALM),
    "headers that unpack too far": (_bomb, Code.ENHANCE_YOUR_CALM),
    "a block that is not HPACK": (
        lambda _: [h.HeadersFrame(1, b"\xff", flags=["END_HEADERS"])],
        Code.COMPRESSION_ERROR,
    ),
    "a frame inside a block": (lambda caller: [caller.head(flags=()), h.PingFrame()], Code.PROTOCOL_ERROR),
    "data before a head": (lambda _: [h.DataFrame(1, b"x")], Code.PROTOCOL_ERROR),
    "a frame that is too long": (lambda caller: [caller.head(), h.DataFrame(1, bytes(16_385))], Code.FRAME_SIZE_ERROR),
    "a window past the largest": (lambda _: [h.WindowUpdateFrame(0, 1)], Code.FLOW_CONTROL_ERROR),
}


@pytest.mark.parametrize("name", FATAL)
async def test_a_flood_or_a_broken_rule_ends_that_connection_and_no_other(server, name, monkeypatch):
    monkeypatch.setattr(connection, "MAX_IDLE_FRAMES", 200)
    frames, code = FATAL[name]
    async with peer(server) as caller, peer(server) as bystander:
        caller.send(*frames(caller))
        assert (await caller.next(h.GoAwayFrame)).error_code == code
        assert await caller.frame() is None
        assert (await bystander.reply(bystander.call("GetTask", NO_TASK)))[1]["grpc-status"] == "5"


@pytest.mark.parametrize(
    "field", [("Upper", "x"), ("connection", "close"), ("x", "a\r\nb"), (":path", "/"), ("content-length", "1")]
)
async def test_a_malformed_request_loses_only_its_stream(server, field):
    async with peer(server) as caller:
        caller.call("GetTask", NO_TASK, extra=[field])
        assert (await caller.frame()).error_code == Code.PROTOCOL_ERROR
        assert (await caller.reply(caller.call("GetTask", NO_TASK)))[1]["grpc-status"] == "5"


async def test_a_body_that_passes_its_stated_length_is_stopped_there(server):
    async with peer(server) as caller:
        caller.send(caller.head(extra=[("content-length", "1")]), h.DataFrame(1, b"\0\0"))
        assert (await caller.frame()).error_code == Code.PROTOCOL_ERROR


@pytest.mark.parametrize(("limit", "value", "taken"), [("MAX_ARRIVING", 3, 3), ("MAX_HELD", 7000, 2)])
async def test_streams_past_what_a_connection_may_hold_are_refused_until_others_end(
    server, monkeypatch, limit, value, taken
):
    monkeypatch.setattr(connection, limit, value)
    extra = [("x", "x" * 3000)]
    async with peer(server) as caller:
        heads = [caller.head(extra=extra) for _ in range(5)]
        caller.send(*heads)
        refused = [(frame.stream_id, frame.error_code) for frame in await caller.until_pong()]
        assert refused == [(head.stream_id, Code.REFUSED_STREAM) for head in heads[taken:]]
        caller.send(h.RstStreamFrame(1, Code.CANCEL))
        assert (await caller.reply(caller.call("GetTask", NO_TASK, extra)))[1]["grpc-status"] == "5"


async def test_a_connection_takes_as_many_streams_as_a_caller_may_have_calls_open():
    async with one_port(demo, max_streams=1, max_turns=1, max_queued_turns=0) as server, peer(server) as caller:
        caller.send(*(caller.head() for _ in range(3)))
        assert [(frame.stream_id, frame.error_code) for frame in await caller.until_pong()] == [
            (5, Code.REFUSED_STREAM)
        ]


async def test_an_old_connection_warns_takes_what_was_on_its_way_and_closes_only_when_all_has_been_read():
    async with one_port(demo, max_connection_age=0.1) as server, peer(server, window=10) as caller:
        warning = await caller.next(h.GoAwayFrame)
        assert (warning.error_code, warning.last_stream_id) == (Code.NO_ERROR, WIDE_OPEN)
        ping = await caller.next(h.PingFrame)
        stream = caller.call("SendStreamingMessage", request("chunks 3"))
        begun = await data_until(caller, 10)
        caller.send(h.PingFrame(opaque_data=ping.opaque_data, flags=["ACK"]))
        assert (await caller.next(h.GoAwayFrame)).last_stream_id == stream
        caller.call("GetTask", NO_TASK)
        assert (await caller.frame()).error_code == Code.REFUSED_STREAM
        caller.send(h.WindowUpdateFrame(stream, MIB))
        assert texts(*events_in((await caller.reply(stream, begun))[0])) == chunks(3)
        ping = await caller.next(h.PingFrame)
        assert await caller.until_pong() == []
        caller.send(h.PingFrame(opaque_data=ping.opaque_data, flags=["ACK"]))
        assert await caller.frame() is None


async def test_a_server_that_stops_lets_a_turn_finish_and_says_goaway():
    serving = one_port(demo, grace=30)
    async with peer(await serving.__aenter__()) as caller:
        stream = caller.call("SendStreamingMessage", request("tick 3"))
        begun = (await caller.next(h.DataFrame)).data
        await serving.__aexit__(None, None, None)
        messages, trailers = await caller.reply(stream, begun)
        assert (state(events_in(messages)[-1]), trailers["grpc-status"]) == (t.TASK_STATE_COMPLETED, "0")
        parting = await caller.next(h.GoAwayFrame)
        assert (parting.error_code, parting.last_stream_id) == (Code.NO_ERROR, stream)
        assert await caller.frame() is None

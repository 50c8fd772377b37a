import asyncio
import json
import os
import signal
import stat
from collections import Counter
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

import grpc
import pytest

from a2a_grpc import Caller
from a2a_grpc import errors as e
from a2a_grpc.demo import demo
from a2a_grpc_bridge.observe import appending
from tests.support.calls import CURRENT, OLDER, client, collect, eventually, running
from tests.support.docs import blocks
from tests.support.one_port import FRAMINGS, framed
from tests.support.operating import fetch, metric
from tests.support.processes import Served
from tests.support.security import ALICE, BOB
from tests.support.typed import agent_with, card_of, failure, record, reflected
from tests.support.wire import http, rpc

WAYS = (*CURRENT, *OLDER, *FRAMINGS[1:])
KEYS = {"time", "event", "caller", "scheme", "agent", "operation", "status", "task_id", "peer", "duration"}


class Log:
    def __init__(self, path):
        self.path = path

    def lines(self, event=None):
        lines = [json.loads(line) for line in self.path.read_text().splitlines()]
        return [line for line in lines if event in (None, line["event"])]

    def columns(self, event, *keys):
        return [tuple(line.get(key) for key in keys) for line in self.lines(event)]


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "audit.jsonl")


@asynccontextmanager
async def bridging(table=(), **options):
    async with running(demo) as upstream:
        agents = {"echo": {"upstream": upstream.url} | dict(table)}
        async with running(None, agents=agents, **options) as bridge:
            yield bridge


async def test_each_call_has_one_line_on_every_transport_and_framing(log, keys):
    began = datetime.now(UTC).replace(microsecond=0)
    expected = []
    async with running(demo, audit_log=log.path, api_keys=keys, http2=True) as server:
        for way in WAYS:
            async with framed(server, way, ALICE) as calls:
                task = await calls.send("private words")
                streamed = (await collect(calls.stream("chunks 2")))[0]
                with pytest.raises(e.TaskNotFoundError):
                    await calls.get("absent")
            async with framed(server, way, {"x-api-key": "a-wrong-key"} if way == "grpc" else {}) as calls:
                with pytest.raises(e.UnauthenticatedError):
                    await calls.send("private words")
            is_jsonrpc = way in ("1.0", "0.3", "0.2", "0.1")
            expected += [
                ("alice", "SendMessage", "OK", task.id),
                ("alice", "SendStreamingMessage", "OK", streamed.task.id or streamed.status_update.task_id),
                ("alice", "GetTask", "NOT_FOUND", "absent"),
                ("", "unknown" if is_jsonrpc else "SendMessage", "UNAUTHENTICATED", ""),
            ]
    assert Counter(log.columns("call", "caller", "operation", "status", "task_id")) == Counter(expected)
    for line in log.lines():
        assert line.keys() >= KEYS
        assert began <= datetime.fromisoformat(line["time"]) <= datetime.now(UTC)
        assert line["duration"] >= 0
    assert set(log.columns("call", "peer")) == {("127.0.0.1",)}
    for secret in ("private", "key-of", "wrong-key"):
        assert secret not in log.path.read_text()
    assert stat.S_IMODE(log.path.stat().st_mode) == 0o600


async def test_a_call_that_takes_several_operations_has_one_line(log):
    message = {"role": "user", "parts": [{"type": "text", "text": "hello"}]}
    async with running(demo, audit_log=log.path) as server:
        for method in ("tasks/send", "tasks/send", "tasks/sendSubscribe"):
            await rpc(server, method, {"id": "named", "message": message})
        await rpc(server, "tasks/pushNotificationConfig/get", {"id": "named"})
    assert log.columns("call", "operation", "status", "task_id") == [
        ("SendMessage", "OK", "named"),
        ("SendMessage", "OK", "named"),
        ("SendStreamingMessage", "OK", "named"),
        ("GetTaskPushNotificationConfig", "NOT_FOUND", "named"),
    ]


async def test_a_typed_call_has_one_line_with_the_status_that_its_caller_got(log):
    async def give_up(turn):
        await turn.progress("trying")
        raise RuntimeError

    card = card_of({"book": (record(), record())})
    card.capabilities.streaming = False  # So that the typed stream has to poll.
    async with running(agent_with(card, give_up), audit_log=log.path) as server, reflected(server) as stubs:
        failed = await failure(stubs.stream("travel.v1.Travel/BookStream"))
        task_id = failed.metadata["taskId"]
        await failure(stubs.call("travel.v1.Travel/Book", a2a_task_id=task_id))
    assert log.columns("call", "operation", "status", "reason", "task_id") == [
        ("SendStreamingMessage", "ABORTED", "TASK_FAILED", task_id),
        ("GetTask", "ABORTED", "TASK_FAILED", task_id),
    ]


@pytest.mark.parametrize("way", ["grpc", "1.0", "http+json", "connect", "web"])
async def test_each_refusal_has_one_line(log, keys, way):
    options = {"audit_log": log.path, "api_keys": keys, "store": "memory", "max_message_size": 10_000}
    table = {"require_scopes": {"SendMessage": "send"}, "max_rate": 2}
    async with bridging(table, **options) as bridge, framed(bridge, way, BOB) as calls:
        for text, tenant in (("hi", "echo"), ("hi", "made-up"), ("x" * 20_000, "echo")):
            with pytest.raises(e.A2AError):
                await calls.send(text, tenant=tenant)
        reads = await asyncio.gather(*(calls.list(tenant="echo") for _ in range(20)), return_exceptions=True)
    lines = log.columns("call", "caller", "agent", "status")
    limited = sum(isinstance(read, e.ResourceExhaustedError) for read in reads)
    assert lines[:2] == [("bob", "echo", "PERMISSION_DENIED"), ("bob", "", "INVALID_ARGUMENT")]
    assert lines[2][::2] == ("bob", "RESOURCE_EXHAUSTED")
    assert Counter(lines[3:]) == {("bob", "echo", "RESOURCE_EXHAUSTED"): limited, ("bob", "echo", "OK"): 20 - limited}


async def test_a_request_that_cannot_be_read_or_routed_has_one_line_and_a_page_has_none(log):
    async with running(demo, audit_log=log.path) as server:
        await http(server, "/", b"{")
        await http(server, "/message:send", b"{")
        await http(server, "/", {"jsonrpc": "2.0", "id": 1, "method": "private words"})
        await http(server, "/lf.a2a.v1.A2AService/Nothing", b"", content_type="application/proto")
        await http(server, "/", {}, origin="https://elsewhere.example")
        async with grpc.aio.insecure_channel(server.grpc) as channel:
            for method in ("GetTask", "Nothing"):
                with pytest.raises(grpc.aio.AioRpcError):
                    await channel.unary_unary(f"/lf.a2a.v1.A2AService/{method}")(b"\xff")
        for page in ("/healthz", "/readyz", "/metrics", "/.well-known/agent-card.json", "/.well-known/agents.json"):
            assert (await fetch(server.url + page)).status == 200
    assert log.columns(None, "operation", "status") == [
        ("unknown", "INVALID_ARGUMENT"),
        ("SendMessage", "INVALID_ARGUMENT"),
        ("unknown", "UNIMPLEMENTED"),
        ("unknown", "UNIMPLEMENTED"),
        ("unknown", "PERMISSION_DENIED"),
        ("GetTask", "INVALID_ARGUMENT"),
        ("unknown", "UNIMPLEMENTED"),
    ]


@pytest.mark.parametrize("store", [None, "memory"])
async def test_each_turns_ending_has_one_line(log, store):
    async with bridging(audit_log=log.path, store=store) as bridge:
        async with client(bridge, headers={"authorization": "Basic weak"}) as calls:
            asked = await calls.send("ask", tenant="echo")
            await calls.send("this one", task=asked, tenant="echo")
            failed = (await collect(calls.stream("fail", tenant="echo")))[0].task
            slow = await calls.start("slow", tenant="echo")
            await calls.cancel(slow.id, tenant="echo")
            await calls.get(slow.id, tenant="echo")
            left = await calls.start("tick 2", tenant="echo")

            async def has_ended():
                await calls.get(left.id, tenant="echo")
                return len(log.lines("turn")) == 5

            await eventually(has_ended)
        assert await metric(bridge, "a2a_tasks_total", agent="echo") == 5
    assert log.columns("turn", "agent", "task_id", "state", "status") == [
        ("echo", asked.id, "input-required", "OK"),
        ("echo", asked.id, "completed", "OK"),
        ("echo", failed.id, "failed", "UNKNOWN"),
        ("echo", slow.id, "canceled", "CANCELLED"),
        ("echo", left.id, "completed", "OK"),
    ]
    assert set(log.columns(None, "caller")) == {("",)}


async def test_a_stream_that_is_cut_by_a_stop_still_has_its_line(log):
    async with running(demo, audit_log=log.path) as server, client(server, "1.0") as calls:
        task = await calls.send("ask")
        following = grpc.aio.insecure_channel(server.grpc)
        events = following.unary_stream("/lf.a2a.v1.A2AService/SubscribeToTask")(b"\x12\x24" + task.id.encode())
        await events.read()
    await following.close()
    assert log.columns("call", "operation", "task_id") == [("SendMessage", task.id), ("SubscribeToTask", task.id)]


@pytest.mark.parametrize("text", ['a"\n{"forged":1}', "\x1b[2J\x85\u2028é", "\ud800", "x" * 257, "x" * 900])
async def test_a_callers_text_stays_bounded_text(log, text):
    async with running(demo, audit_log=log.path, authenticate=lambda call: Caller(text)) as server:
        task_id = text.replace("\ud800", "a")
        async with client(server) as calls:
            with pytest.raises(e.A2AError):
                await calls.get(task_id)
    assert log.columns(None, "caller", "task_id") == [(text[:256], task_id[:256])]
    assert log.path.read_text().rstrip("\n").isprintable()


async def test_a_name_that_is_one_too_long_is_cut_in_the_shortest_of_lines(log):
    caller = Caller("x" * 257)
    async with running(demo, audit_log=log.path, authenticate=lambda call: caller) as server, client(server) as calls:
        await asyncio.gather(*(calls.list() for _ in range(20)))
    assert log.columns(None, "caller") == [("x" * 256,)] * 20


async def test_a_log_that_cannot_be_opened_stops_the_start(tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "audit"):
        with pytest.raises(e.SetupError, match=f"audit_log: cannot write to {path}"):
            async with running(demo, audit_log=path):
                pass


async def test_a_log_is_added_to_after_a_line_that_was_cut_short(log):
    log.path.write_text('{"earlier":1}\n{"cut')
    async with running(demo, audit_log=log.path) as server, client(server) as calls:
        await calls.list()
    *earlier, last = log.path.read_text().splitlines()
    assert (earlier, json.loads(last)["operation"]) == (['{"earlier":1}', '{"cut'], "ListTasks")


async def test_a_full_disk_fails_no_call_and_is_reported(caplog, monkeypatch):
    monkeypatch.setattr(appending, "STALL_SECONDS", 0.05)
    async with running(demo, audit_log="/dev/full") as server, client(server) as calls:
        await calls.list()
        await eventually(lambda: "the audit log cannot be written: No space left" in caplog.text)
        await calls.list()
        assert "a2a_audit_ready 0" in (await fetch(f"{server.url}/metrics")).text
    assert "2 lines of the audit log could not be written" in caplog.text


async def test_a_blocked_pipe_holds_up_no_call_and_the_log_states_its_gap(log, monkeypatch, caplog):
    monkeypatch.setattr(appending, "MAX_BACKLOG", 2000)
    monkeypatch.setattr(appending, "STALL_SECONDS", 0.05)
    os.mkfifo(log.path)
    reader = os.open(log.path, os.O_RDWR | os.O_NONBLOCK)
    filler = 0
    with suppress(BlockingIOError):
        while True:
            filler += os.write(reader, bytes(4096))
    async with running(demo, audit_log=log.path) as server, client(server) as calls:
        for _ in range(30):
            await calls.list()
        lost = await metric(server, "a2a_audit_lost_lines_total")

        async def is_reported():
            return not await metric(server, "a2a_audit_ready") and "it has taken nothing" in caplog.text

        await eventually(is_reported)
        monkeypatch.undo()
        os.read(reader, filler)
    *kept, gap = map(json.loads, os.read(reader, filler).splitlines())
    os.close(reader)
    assert (gap["event"], gap["status"], gap["count"]) == ("gap", "DATA_LOSS", lost)
    assert 0 < lost == 30 - len(kept)


@pytest.mark.slow
async def test_the_log_follows_logrotate_and_loses_nothing_at_a_stop(tmp_path):
    (tmp_path / "a2a.toml").write_text(blocks("docs/observing.md", "toml")[0])
    log = Log(tmp_path / "audit.jsonl")
    rotated = Log(tmp_path / "audit.jsonl.1")
    with Served("serve", "--demo", "--config", tmp_path / "a2a.toml") as server:
        async with client(server) as calls:
            sending = asyncio.gather(*(calls.send("hello") for _ in range(100)))
            await eventually(lambda: log.path.stat().st_size)
            log.path.rename(rotated.path)
            server.popen.send_signal(signal.SIGHUP)
            await eventually(log.path.exists)
            tasks = [*await sending, await calls.send("hello")]
        server.popen.terminate()
        assert await asyncio.to_thread(server.popen.wait, 60) == 0
    for event in ("call", "turn"):
        ids = [line["task_id"] for line in rotated.lines(event) + log.lines(event)]
        assert sorted(ids) == sorted(task.id for task in tasks)
    (shown,) = blocks("docs/observing.md", "json")
    assert list(json.loads(shown)) == list(log.lines("call")[-1])


@pytest.mark.slow
async def test_a_dash_is_standard_output():
    with Served("serve", "--demo", "--audit-log", "-") as server:
        async with client(server) as calls:
            await calls.list()
        server.wait_until(lambda: '"operation":"ListTasks"' in server.output)


async def test_metrics_are_labelled_with_real_agents_only():
    async with bridging(store="memory") as bridge, client(bridge) as calls:
        await collect(calls.stream("hello", tenant="echo"))
        with pytest.raises(e.InvalidParamsError):
            await calls.send("hello", tenant="made-up")
        await http(bridge, "/invented/message:send", {})
        names = ("calls_total", "tasks_total", "task_duration_seconds_count", "first_event_seconds_count")
        assert [await metric(bridge, f"a2a_{name}", agent="echo") for name in names] == [1, 1, 1, 1]
        assert await metric(bridge, "a2a_card_fetch_seconds_count", agent="echo")
        assert await metric(bridge, "a2a_calls_total") == 3
        page = (await fetch(f"{bridge.url}/metrics")).text
    assert "made-up" not in page
    assert "invented" not in page

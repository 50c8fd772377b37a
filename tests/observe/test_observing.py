import asyncio
import json
import re
import time
from types import SimpleNamespace

import grpc
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as WebServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc.demo import demo
from tests.support.calls import CURRENT, OLDER, client, collect, eventually, request, running, texts
from tests.support.docs import commands
from tests.support.operating import Typed, fetch, metric, run_typed
from tests.support.processes import ROOT, Served

pytestmark = pytest.mark.slow
PAGE = "docs/observing.md"
TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = {"traceparent": f"00-{TRACE}-{SPAN}-01"}
LABELS = {
    "grpc": ("grpc", "1.0"),
    "grpc-0.3": ("grpc", "0.3"),
    "1.0": ("jsonrpc", "1.0"),
    "0.3": ("jsonrpc", "0.3"),
    "http+json": ("http+json", "1.0"),
    "http+json-0.3": ("http+json", "0.3"),
}
CHATTY = """
import logging
from a2a_grpc import agent

logging.basicConfig()

@agent()
async def chatty(turn):
    logging.getLogger("mine").info("one\\nline \\x1b[2J")
    if turn.text.startswith("fail"):
        raise RuntimeError("boom")
"""


@agent()
async def teller(turn):
    return json.dumps(dict(turn.call.headers))


@pytest.fixture(params=["serve", "bridge", "bridge with a store"])
async def server(request, demo_server):
    options = {"store": "memory"} if "store" in request.param else {}
    async with running(demo if request.param == "serve" else demo_server.url, **options) as started:
        yield started


async def reaches(value, server, name, **labels):
    async def same():
        return await metric(server, name, **labels) >= value

    await eventually(same)
    return await metric(server, name, **labels) == value


async def test_calls_are_counted_by_transport_version_operation_and_status(server):
    for dialect, (transport, version) in LABELS.items():
        async with client(server, dialect) as calls:
            await calls.send("hello")
            await collect(calls.stream("chunks 2"))
            with pytest.raises(e.TaskNotFoundError):
                await calls.get("absent")
        for operation, status in (("SendMessage", "OK"), ("SendStreamingMessage", "OK"), ("GetTask", "NOT_FOUND")):
            labels = {"transport": transport, "version": version, "operation": operation, "status": status}
            assert await reaches(1, server, "a2a_calls_total", **labels)
    assert await metric(server, "a2a_calls_total") == 3 * len(LABELS)
    assert await metric(server, "a2a_first_event_seconds_count") == len(LABELS)


@pytest.mark.parametrize("dialect", ["grpc", "0.3"])
async def test_each_turn_is_counted_once_by_its_outcome(server, dialect):
    async with client(server, dialect) as calls:
        done = await calls.send("tick 3", task=await calls.send("ask"))
        await collect(calls.stream("fail"))
        events = calls.stream("slow")
        await calls.cancel((await anext(events)).task.id)
        await collect(events)
        await calls.get(done.id)
    for outcome in ("input-required", "completed", "failed", "canceled"):
        assert await reaches(1, server, "a2a_tasks_total", outcome=outcome), outcome
    assert await metric(server, "a2a_tasks_total") == 4
    assert await metric(server, "a2a_task_duration_seconds_count") == 4
    assert await metric(server, "a2a_task_duration_seconds_sum") > 0.1


@pytest.mark.parametrize("dialect", CURRENT)
async def test_open_streams_are_gauged_and_a_caller_that_leaves_or_runs_out_of_time_is_counted(dialect):
    async with running(demo) as server, client(server, dialect) as calls:
        events = calls.stream("slow")
        await anext(events)
        assert await metric(server, "a2a_open_streams") == 1
        await events.aclose()
        assert await reaches(1, server, "a2a_calls_total", status="CANCELLED")
        assert await metric(server, "a2a_open_streams") == 0
        if dialect == "grpc":
            with pytest.raises(e.DeadlineExceededError):
                await calls.service.send_message(request("slow"), calls.call(deadline=time.monotonic() + 1))
            assert await reaches(1, server, "a2a_calls_total", status="DEADLINE_EXCEEDED")


async def test_refused_strangers_are_counted_and_probes_need_no_credentials(tmp_path):
    (tmp_path / "keys").write_text("ann:0123456789abcdef0123456789abcdef")
    async with running(demo, api_keys=tmp_path / "keys") as server:
        for dialect in CURRENT:
            async with client(server, dialect) as calls:
                with pytest.raises(e.UnauthenticatedError):
                    await calls.send("hello")
        assert await metric(server, "a2a_calls_total", operation="unknown", status="UNAUTHENTICATED") == 3
        assert [(await fetch(server.url + path)).status for path in ("/healthz", "/readyz")] == [200, 200]


async def test_requests_that_cannot_be_read_are_counted():
    async with running(demo) as server:
        for path in ("/", "/message:send"):
            await fetch(server.url + path, {"content-type": "application/json"}, "POST", data="{")
        async with grpc.aio.insecure_channel(server.grpc) as channel:
            with pytest.raises(grpc.aio.AioRpcError):
                await channel.unary_unary("/lf.a2a.v1.A2AService/GetTask")(b"\xff")
        for transport in ("jsonrpc", "http+json", "grpc"):
            labels = {"transport": transport, "operation": "unknown", "status": "INVALID_ARGUMENT"}
            assert await metric(server, "a2a_calls_total", **labels) == 1


async def test_webhook_attempts_are_counted():
    statuses = iter([500])

    async def hook(_):
        return web.Response(status=next(statuses, 200))

    app = web.Application()
    app.router.add_post("/", hook)
    async with WebServer(app) as receiver, running(demo, webhook_allow="127.0.0.1") as server, client(server) as calls:
        await calls.send("hello", task_push_notification_config={"url": str(receiver.make_url("/"))})
        assert await reaches(1, server, "a2a_webhook_deliveries_total", result="failed")
        assert await eventually(lambda: metric(server, "a2a_webhook_deliveries_total", result="delivered"))


async def test_the_page_lists_exactly_the_metrics_that_are_served(demo_server, tmp_path):
    async with running(demo_server.url, audit_log=tmp_path / "audit") as server:
        assert await reaches(1, server, "a2a_card_fetch_seconds_count")
        served = set(re.findall(r"^# TYPE (a2a_\w+)(?<!_created) ", (await fetch(f"{server.url}/metrics")).text, re.M))
    assert served == set(re.findall(r"^\| `(a2a_\w+)`", (ROOT / PAGE).read_text(), re.M))


async def test_metrics_can_be_turned_off():
    async with running(demo, metrics=False) as server:
        assert (await fetch(f"{server.url}/metrics")).status == 404


def test_the_probes_in_the_docs_pass(demo_server):
    for command in commands(PAGE)[:-1]:
        moved = command.replace("http://127.0.0.1:8000", demo_server.url).replace("127.0.0.1:50051", demo_server.grpc)
        assert moved != command
        assert re.search("alive|ready|SERVING|a2a_open_streams", run_typed(moved, check=True).stdout)


async def test_json_logs_have_task_and_trace_ids_and_no_secrets_or_content(tmp_path):
    key = "0123456789abcdef0123456789abcdef"
    (tmp_path / "keys").write_text(f"ann:{key}")
    (tmp_path / "chatty.py").write_text(CHATTY)
    options = "--api-keys", "keys", "--log-format", "json", "--log-level", "debug"
    with Served("serve", "chatty:chatty", *options, cwd=tmp_path) as server:
        tasks = []
        for dialect in CURRENT:
            async with client(server, dialect, TRACEPARENT | {"x-api-key": key}) as calls:
                tasks += [await calls.send("fail, privately"), (await collect(calls.stream("privately")))[0].task]
            async with client(server, dialect, {"x-api-key": "a-wrong-key"}) as calls:
                with pytest.raises(e.UnauthenticatedError):
                    await calls.send("privately")
        output = server.output
    assert not re.search(f"{key}|a-wrong-key|privately", output)
    lines = [json.loads(line) for line in output.splitlines()]
    for index, task in enumerate(tasks):
        own = [line for line in lines if line.get("task_id") == task.id]
        assert {line["trace_id"] for line in own} == {TRACE}
        assert [line["level"] for line in own] == (["info", "debug"] if index % 2 else ["info", "error", "debug"])
        assert index % 2 or own[1]["traceback"].endswith("RuntimeError: boom")


async def test_text_logs_cannot_be_forged(tmp_path):
    (tmp_path / "chatty.py").write_text(CHATTY.replace("logging.basicConfig()", ""))
    with Served("serve", "chatty:chatty", cwd=tmp_path) as server:
        async with client(server, "1.0", {"x-trace-id": "a task_id=b"}) as calls:
            task = await calls.send("hello")
        last = server.output.splitlines()[-1]
    assert last.endswith(rf" INFO one\nline \x1b[2J task_id={task.id} trace_id=a%20task_id%3Db")


@pytest.mark.parametrize("store", [None, "memory"])
@pytest.mark.parametrize("over", ["http", "grpc"])
async def test_trace_headers_cross_the_bridge(over, store):
    names = ("tracestate", "baggage", "x-trace-id", "x-task-id", "x-request-id")
    sent = TRACEPARENT | {name: f"{name}=1" for name in names}
    async with (
        running(teller) as upstream,
        running(upstream.url if over == "http" else f"grpc://{upstream.grpc}", store=store) as bridge,
    ):
        for dialect in (*CURRENT, *OLDER):
            async with client(bridge, dialect, sent) as calls:
                assert sent.items() <= json.loads(texts(await calls.send("?"))[0]).items(), dialect


async def stop(process):
    """Spans that are still in a batch are sent at exit."""
    process.popen.terminate()
    assert await asyncio.to_thread(process.popen.wait, 60) == 0
    assert "ERROR" not in process.output


async def test_spans_reach_a_collector_and_chain_from_the_caller_through_a_bridge_to_the_agent():
    spans = []

    async def collect_spans(request):
        for group in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            service = next(item.value.string_value for item in group.resource.attributes if item.key == "service.name")
            for span in (span for scope in group.scope_spans for span in scope.spans if span.trace_id.hex() == TRACE):
                attributes = {item.key: item.value.string_value for item in span.attributes}
                spans.append(SimpleNamespace(service=service, span=span, attributes=attributes))
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/traces", collect_spans)
    async with WebServer(app) as collector:
        endpoint = f"http://127.0.0.1:{collector.port}"
        variables = {"OTEL_SERVICE_NAME": "bridge", "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}
        with (
            Typed(commands(PAGE)[-1].replace("http://127.0.0.1:4318", endpoint)) as upstream,
            Served("bridge", upstream.url, "--otel", env=variables) as bridge,
        ):
            async with client(bridge, "0.3", TRACEPARENT) as calls:
                task = (await collect(calls.stream("private words")))[0].task
                with pytest.raises(e.TaskNotFoundError):
                    await calls.get("absent")
            await stop(upstream)
            async with client(bridge, "grpc", TRACEPARENT) as calls:
                with pytest.raises(e.UnavailableError):
                    await calls.list()
            await stop(bridge)
    found = {(item.service, item.span.name): item for item in spans}
    outer, inner = found["bridge", "SendStreamingMessage"], found["demo", "SendStreamingMessage"]
    assert outer.span.parent_span_id.hex() == SPAN and inner.span.parent_span_id == outer.span.span_id
    assert {
        "a2a.task_id": task.id,
        "a2a.transport": "jsonrpc",
        "a2a.version": "0.3",
        "rpc.system.name": "jsonrpc",
        "rpc.method": "SendStreamingMessage",
        "client.address": "127.0.0.1",
    }.items() <= outer.attributes.items()
    missed = found["bridge", "GetTask"]
    assert outer.span.status.code == missed.span.status.code == Status.STATUS_CODE_UNSET
    assert {"a2a.reason": "TASK_NOT_FOUND", "rpc.status_code": "-32001"}.items() <= missed.attributes.items()
    assert {"rpc.service": "lf.a2a.v1.A2AService", "rpc.status_code": "OK"}.items() <= inner.attributes.items()
    failed = found["bridge", "ListTasks"]
    assert (failed.span.status.code, failed.attributes["error.type"]) == (Status.STATUS_CODE_ERROR, "UNAVAILABLE")
    assert "private" not in str(spans)


async def test_opentelemetry_is_not_imported_unless_it_is_on():
    with Served("serve", "--demo", env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        async with client(server) as calls:
            await calls.send("hello")
        loaded = {line.rpartition("|")[2].strip() for line in server.output.splitlines()}
    assert "prometheus_client" in loaded and "opentelemetry" not in loaded

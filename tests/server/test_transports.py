"""Sizes, quiet streams, bursts, addresses and the other things that go wrong below the messages."""

import asyncio
import gzip
import json
import os
import resource
from contextlib import aclosing

import aiohttp
import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc.transport.client import parse_address
from a2a_grpc.types import v03
from a2a_grpc_bridge.server import event_streams
from tests.support.calls import CURRENT, OLDER, chunks, client, collect, eventually, request, running, state, texts
from tests.support.processes import Served
from tests.support.wire import http, raw_grpc

pytestmark = pytest.mark.slow
STREAM = "/lf.a2a.v1.A2AService/SendStreamingMessage"


@pytest.mark.parametrize("dialect", [*CURRENT, *OLDER])
async def test_one_size_limit_holds_on_every_transport(dialect, caplog):
    async with running(demo, max_message_size=100_000) as server, client(server, dialect) as calls:
        assert texts(await calls.send("x" * 99_000)) == ["x" * 99_000]
        for attempt in (lambda: calls.send("x" * 100_000), lambda: collect(calls.stream("x" * 100_000))):
            with pytest.raises(e.ResourceExhaustedError, match="100000") as raised:
                await attempt()
            assert raised.value.metadata == {"limit": "max_message_size"}
        assert texts(await calls.send("hi")) == ["hi"]
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("upstream", [*CURRENT, "0.3", "grpc-0.3"])
async def test_the_same_limit_holds_for_what_an_agent_sends_back(served, upstream):
    async with running(served.url, dialect=upstream, max_message_size=100_000) as bridge, client(bridge) as calls:
        # A task holds the text twice, in its history and in its artifact.
        assert texts(await calls.send("x" * 45_000)) == ["x" * 45_000]
        with pytest.raises(e.ResourceExhaustedError, match="100000") as raised:
            await calls.send("x" * 55_000)
        assert raised.value.metadata == {"limit": "max_message_size"}


async def test_the_limit_holds_after_decompression_and_without_a_declared_length():
    body = json.dumps({"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "x" * 200_000}]}}).encode()

    async def pieces():
        for at in range(0, len(body), 10_000):
            yield body[at : at + 10_000]

    async with running(demo, max_message_size=100_000) as server:
        assert (await http(server, "/message:send", gzip.compress(body), content_encoding="gzip")).status == 413
        headers = {"content-type": "application/json"}
        async with aiohttp.request("POST", server.url + "/message:send", data=pieces(), headers=headers) as response:
            assert response.status == 413
        async with grpc.aio.insecure_channel(server.grpc, compression=grpc.Compression.Gzip) as channel:
            with pytest.raises(grpc.aio.AioRpcError) as raised:
                await channel.unary_unary("/lf.a2a.v1.A2AService/SendMessage")(
                    request("x" * 200_000).SerializeToString()
                )
        assert raised.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("dialect", OLDER)
async def test_a_ten_megabyte_file_passes_for_older_callers(server, dialect):
    file = t.Part(raw=os.urandom(10_000_000), media_type="application/zip")
    async with client(server, dialect) as calls:
        assert (await calls.send(file)).artifacts[0].parts[0].raw == file.raw


@pytest.mark.parametrize(
    ("path", "method"), [("/", "SubscribeToTask"), ("/", "tasks/resubscribe"), ("/tasks/{}:subscribe", "")]
)
async def test_a_quiet_event_stream_carries_a_comment_at_each_heartbeat(served, monkeypatch, path, method):
    assert event_streams.HEARTBEAT == 15
    monkeypatch.setattr(event_streams, "HEARTBEAT", 0.05)
    async with client(served) as calls:
        id = (await calls.start("slow")).id
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"id": id}} if method else {}
        async with aiohttp.request("POST", served.url + path.format(id), json=body) as response:
            assert (response.content_type, response.headers["x-accel-buffering"]) == ("text/event-stream", "no")
            for _ in range(3):
                await response.content.readuntil(b": heartbeat\n\n")
            await calls.cancel(id)
            assert b"canceled" in (await response.read()).lower()


async def test_a_quiet_grpc_stream_stays_open_under_a_callers_pings(served):
    # By default a server hangs up at the third ping that comes within five minutes of the last.
    options = [("grpc.keepalive_time_ms", 100), ("grpc.http2.max_pings_without_data", 0)]
    async with grpc.aio.insecure_channel(served.grpc, options) as channel, client(served) as calls:
        stream = channel.unary_stream(STREAM, response_deserializer=t.StreamResponse.FromString)
        events = aiter(stream(request("slow").SerializeToString()))
        id = (await anext(events)).task.id
        reading = asyncio.create_task(collect(events))
        await asyncio.sleep(6)
        await calls.cancel(id)
        assert state((await reading)[-1]) == t.TASK_STATE_CANCELED


@pytest.mark.timeout(300)
@pytest.mark.parametrize("dialect", ["grpc", "1.0"])
async def test_five_thousand_streams_opened_at_once_are_all_served(dialect):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 6000), hard))
    with Served("serve", "--demo", "--store", "memory") as server:
        async with client(server, dialect) as calls:
            id = (await calls.start("slow")).id
            streams = [calls.subscribe(id) for _ in range(5000)]
            assert {event.task.id for event in await asyncio.gather(*map(anext, streams))} == {id}
            await calls.cancel(id)
            endings = await asyncio.gather(*(collect(events, 90) for events in streams))
    assert [state(events[-1]) for events in endings] == [t.TASK_STATE_CANCELED] * 5000


@pytest.mark.parametrize("dialect", [*CURRENT, "0.3", "grpc-0.3"])
async def test_a_dropped_stream_frees_its_place_and_its_task_completes(dialect):
    async with running(demo, max_streams=1) as server, client(server, dialect) as calls:
        async with aclosing(calls.stream("tick 3")) as events:
            id = (await anext(events)).task.id

        async def completed():
            return state(await calls.get(id)) == t.TASK_STATE_COMPLETED

        await eventually(completed)
        assert texts(await calls.get(id)) == chunks(3)
        async with aclosing(calls.stream("slow")) as events:
            await anext(events)

        async def has_room():
            try:
                return await collect(calls.stream("hi"))
            except e.ResourceExhaustedError:
                return False

        await eventually(has_room)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("host:443", ("host:443", True)),
        ("https://host/a2a", ("host:443", True)),
        ("dns:///host:443", ("host:443", True)),
        ("dns:host:50051", ("host:50051", None)),
        ("dns:50051", ("dns:50051", None)),
        (" host:50051/a2a\n", ("host:50051", None)),
        ("host", ("host:443", True)),
        ("http://host", ("host:80", False)),
        ("grpc://[::1]:50051", ("[::1]:50051", False)),
        ("GRPCS://Host:1", ("host:1", True)),
    ],
)
def test_every_form_of_grpc_address_is_read(address, expected):
    assert parse_address(address) == expected


@pytest.mark.parametrize("address", ["", "https://", "host:port", "host:99999", "unix:///agent.sock", "ftp://host"])
def test_what_is_no_grpc_address_is_refused(address):
    with pytest.raises(ValueError, match=r"(?i)host|port|scheme"):
        parse_address(address)


@pytest.mark.parametrize("form", ["{}", "dns:///{}", "http://{}/a2a", "grpc://{}"])
async def test_a_card_may_give_its_grpc_address_in_any_form_and_ours_gives_host_and_port(served, tmp_path, form):
    interface = {"url": form.format(served.grpc), "protocolBinding": "GRPC", "protocolVersion": "1.0"}
    (tmp_path / "card.json").write_text(json.dumps({"name": "n", "supportedInterfaces": [interface]}))
    async with running(served.url, card=tmp_path / "card.json", dialect="grpc") as bridge, client(bridge) as calls:
        assert texts(await calls.send("hi")) == ["hi"]
        listed = (await http(bridge, "/.well-known/agent-card.json")).json["supportedInterfaces"]
        assert {item["url"] for item in listed if item["protocolBinding"] == "GRPC"} == {bridge.grpc}


@pytest.mark.parametrize("dialect", [*CURRENT, *OLDER])
async def test_no_history_length_gives_the_whole_history_and_so_does_zero_before_10(server, dialect):
    async with client(server, dialect) as calls:
        id = (await calls.send("blue", task=await calls.send("ask"))).id
        lengths = [len((await calls.get(id, history_length=length)).history) for length in (None, 0, 2)]
    assert lengths == [3, 0 if dialect in CURRENT else 3, 2]


@pytest.mark.parametrize("dialect", [*CURRENT, *OLDER])
async def test_the_extensions_in_effect_are_announced_with_a_reply_and_with_a_stream(dialect):
    extended = agent(extensions=[t.AgentExtension(uri="urn:known")])(demo.executor)
    async with running(extended) as server, client(server, dialect) as calls:
        unary, streaming = (calls.call(extensions=("urn:other", "urn:known"), new_task_id=id) for id in "ab")
        await calls.service.send_message(request("hi"), unary)
        await collect(calls.service.send_streaming_message(request("hi"), streaming))
    assert unary.activated == streaming.activated == ("urn:known",)


@pytest.mark.parametrize("dialect", [*CURRENT, "grpc-0.3"])
async def test_a_tenant_travels_in_the_request_the_path_or_a_header(served, dialect):
    async with client(served, dialect) as calls:
        id = (await calls.send("hi", tenant="north west")).id
        assert texts(await calls.get(id, tenant="north west")) == ["hi"]
        with pytest.raises(e.TaskNotFoundError):
            await calls.get(id)
    read = {"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"id": id}}
    assert (await http(served, "/north%20west/", read)).json["result"]["id"] == id


async def test_an_http_callers_deadline_ends_its_wait_or_its_stream_with_an_error(served):
    body = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "slow"}]}}
    for path in ("/message:send", "/message:stream"):
        assert (await http(served, path, body, grpc_timeout="200m")).json["error"]["status"] == "DEADLINE_EXCEEDED"


async def test_closing_a_client_ends_its_open_streams_with_an_error(served):
    async with client(served, "1.0") as calls:
        events = calls.stream("slow")
        await anext(events)
        reading = asyncio.create_task(collect(events))
        await asyncio.sleep(0.05)
    with pytest.raises(e.UnavailableError):
        await reading


async def echo_old_file(server, content, **metadata):
    """What a 0.3 gRPC caller gets back, and what the file is to a 1.0 caller."""
    message = {"message_id": "m", "role": v03.ROLE_USER, "content": [{"file": {"file_with_bytes": content}}]}
    data = v03.SendMessageRequest(request=message).SerializeToString()
    task = v03.SendMessageResponse.FromString(await raw_grpc(server, "SendMessage", data, "0.3", **metadata)).task
    async with client(server) as calls:
        return task.artifacts[0].parts[0].file.file_with_bytes, (await calls.get(task.id)).artifacts[0].parts[0].raw


async def test_a_03_grpc_file_is_base64_unless_the_caller_or_the_setting_says_raw(served):
    assert await echo_old_file(served, b"aGk=") == (b"aGk=", b"hi")
    assert await echo_old_file(served, b"hi", a2a_file_bytes="raw") == (b"hi", b"hi")
    with pytest.raises(e.InvalidParamsError, match=r"content\[0\].*not base64 text.*a2a-file-bytes: raw"):
        await echo_old_file(served, b"\xff\x00")
    with pytest.raises(e.InvalidParamsError, match="a2a-file-bytes: must be raw or base64"):
        await echo_old_file(served, b"hi", a2a_file_bytes="hex")
    async with running(demo, file_bytes="raw") as server:
        assert await echo_old_file(server, b"aGk=") == (b"aGk=", b"aGk=")
        assert await echo_old_file(server, b"aGk=", a2a_file_bytes="base64") == (b"aGk=", b"hi")


@pytest.mark.parametrize(("setting", "sent"), [("base64", b"aGk="), ("raw", b"hi")])
async def test_a_03_grpc_agent_gets_files_in_the_form_set_for_it(setting, sent):
    seen = []

    async def send(data, _):
        parts = v03.SendMessageRequest.FromString(data).request.content
        seen.append(parts[0].file.file_with_bytes)
        return v03.SendMessageResponse(msg={"content": parts}).SerializeToString()

    peer = grpc.aio.server()
    handlers = {"SendMessage": grpc.unary_unary_rpc_method_handler(send)}
    peer.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("a2a.v1.A2AService", handlers)])
    address = f"grpc://127.0.0.1:{peer.add_insecure_port('127.0.0.1:0')}"
    await peer.start()
    async with running(address, dialect="grpc-0.3", upstream_file_bytes=setting) as bridge, client(bridge) as calls:
        reply = await calls.service.send_message(request(t.Part(raw=b"hi")), calls.call())
    await peer.stop(0)
    assert (seen, reply.message.parts[0].raw) == ([sent], b"hi")


async def test_health_and_reflection_answer_under_the_standards_names(served):
    names = ["lf.a2a.v1.A2AService", "a2a.v1.A2AService"]
    async with grpc.aio.insecure_channel(served.grpc) as channel:
        health = health_pb2_grpc.HealthStub(channel)
        for name in ("", *names):
            asked = health_pb2.HealthCheckRequest(service=name)
            statuses = (await health.Check(asked)).status, (await health.Watch(asked).read()).status
            assert statuses == (health_pb2.HealthCheckResponse.SERVING,) * 2
        ask = reflection_pb2.ServerReflectionRequest
        questions = [ask(list_services=""), *(ask(file_containing_symbol=name) for name in names)]
        listing, *files = await collect(
            reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(questions)
        )
    assert {service.name for service in listing.list_services_response.service} >= {*names}
    found = [FileDescriptorProto.FromString(file.file_descriptor_response.file_descriptor_proto[0]) for file in files]
    assert [f"{file.package}.{file.service[0].name}" for file in found] == names


@pytest.mark.parametrize(("accept", "given"), [("*/*", "application/a2a+json"), ("application/json",) * 2])
async def test_an_http_json_reply_has_the_content_type_that_the_caller_accepts(served, accept, given):
    assert (await http(served, "/tasks?pageSize=1", accept=accept)).headers["content-type"] == given

"""Who reaches the operators' service, on which ports, and what is recorded of it."""

import asyncio
import json

import grpc
import pytest
from connectrpc.client import ConnectClient
from connectrpc.compat import google_protobuf_binary_codec, google_protobuf_json_codec
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from connectrpc.protocol import ProtocolType
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from a2a_grpc import errors as e
from a2a_grpc.demo import demo
from a2a_grpc.types import admin as a
from tests.admin.support import METHODS, SERVICE, headers_of, operating, site, with_operators
from tests.support.calls import running, texts
from tests.support.operating import fetch


def reflected(address):
    """The methods of the operators' service as reflection gives them, or None if it is not listed."""
    with grpc.insecure_channel(address) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        if SERVICE in database.get_services():
            return [method.name for method in DescriptorPool(database).FindServiceByName(SERVICE).methods]
    return None


async def test_the_service_is_off_until_admin_scope_is_set(tmp_path):
    async with site(demo, tmp_path, admin_scope=None) as off:
        with pytest.raises(e.MethodNotFoundError):
            await off.olga.ListTasks()
        assert await asyncio.to_thread(reflected, off.server.grpc) is None
    async with site(demo, tmp_path) as on:
        assert await asyncio.to_thread(reflected, on.server.grpc) == METHODS


async def test_admin_scope_needs_authentication_and_a_store(tmp_path):
    with pytest.raises(e.SetupError, match="admin_scope needs a way to authenticate"):
        async with running(demo, admin_scope="ops"):
            pass
    with pytest.raises(e.SetupError, match="admin_scope needs --store"):
        async with running("http://127.0.0.1:1", **with_operators(tmp_path)):
            pass


async def test_every_method_refuses_all_but_operators_and_records_each_call_once(tmp_path):
    audit = tmp_path / "audit.jsonl"
    refusals = [({}, "UNAUTHENTICATED"), (headers_of("ann"), "PERMISSION_DENIED")]
    async with site(demo, tmp_path, audit_log=audit) as here:
        task = await here.ann.send("secret words")
        for headers, status in refusals:
            async with operating(here.server, headers) as stranger:
                for method in METHODS:
                    fields = {"task": {"id": task.id}} if method.endswith(("Task", "Events")) else {}
                    with pytest.raises(e.A2AError) as refusal:
                        await getattr(stranger, method)(**fields)
                    assert refusal.value.status == status
        await here.olga.EraseTask(task={"id": task.id})
        await here.olga.EraseCaller(caller={"name": "bob"})
    lines = [line for line in map(json.loads, audit.read_text().splitlines()) if line["event"] == "admin"]
    *refused, erased, forgotten = lines
    expected = [(f"admin.{method}", status) for _, status in refusals for method in METHODS]
    assert [(line["operation"], line["status"]) for line in refused] == expected
    assert {line["reason"] for line in refused} == {status for _, status in refusals}
    assert {line["caller"] for line in refused} == {"", "ann"}
    assert {"caller": "olga", "status": "OK", "task_id": task.id, "subject": "ann"}.items() <= erased.items()
    assert {"operation": "admin.EraseCaller", "subject": "bob", "count": 0}.items() <= forgotten.items()
    assert "secret words" not in audit.read_text()


async def test_an_operator_needs_no_scope_of_the_agents_and_gains_none(tmp_path):
    scopes = {"require_scopes": {"*": "use"}, "grant_scopes": {"olga": "ops", "ann": "use"}}
    async with site(demo, tmp_path, **scopes) as here:
        task = await here.ann.send("hello")
        assert await here.olga.ids() == [task.id]
        here.bob.headers = headers_of("olga")
        with pytest.raises(e.PermissionDeniedError):
            await here.bob.get(task.id)


async def test_every_framing_of_the_http_port_serves_it(tmp_path):
    method = MethodInfo(
        name="ListTasks",
        service_name=SERVICE,
        input=a.ListTasksRequest,
        output=a.ListTasksResponse,
        idempotency_level=IdempotencyLevel.UNKNOWN,
        stream_type=StreamType.UNARY,
    )
    async with site(demo, tmp_path, http2=True, grpc="off") as here:
        task = await here.ann.send("hello")
        assert await here.olga.ids() == [task.id]
        for protocol in (ProtocolType.CONNECT, ProtocolType.GRPC_WEB):
            for codec in (google_protobuf_binary_codec, google_protobuf_json_codec):
                async with ConnectClient(here.server.url, codec=codec(), protocol=protocol) as connect:
                    asked = {"request": a.ListTasksRequest(), "method": method}
                    reply = await connect.execute_unary(**asked, headers=headers_of("olga"))
                    assert [found.id for found in reply.tasks] == [task.id]
                    with pytest.raises(ConnectError, match="needs the scope ops"):
                        await connect.execute_unary(**asked, headers=headers_of("ann"))
        under_an_agent = f"{here.server.url}/demo/{SERVICE}/EraseCaller"
        reply = await fetch(under_an_agent, headers_of("olga"), "POST", json={"caller": {"name": "ann"}})
        assert "leave the agent out" in reply.text
        assert texts(await here.ann.get(task.id)) == ["hello"]


async def test_an_operator_is_held_to_the_limits_on_rate_and_size(tmp_path):
    async with site(demo, tmp_path, max_rate=2) as here:
        with pytest.raises(e.ResourceExhaustedError, match="operators' request"):
            await here.olga.ListTasks(agent="x" * 70_000)
        results = await asyncio.gather(*(here.olga.ListTasks() for _ in range(60)), return_exceptions=True)
        assert any("max_rate" in str(result) for result in results)
        assert texts(await here.ann.send("hello")) == ["hello"]


@pytest.mark.parametrize(
    ("method", "fields", "problem"),
    [
        ("ListTasks", {"page_size": -1}, "pageSize"),
        ("ListTasks", {"states": [99]}, "states"),
        ("ListTasks", {"caller": {}}, "caller.name"),
        ("ListTasks", {"page_token": "é"}, "pageToken"),
        ("ListTasks", {"page_token": "WzEsIDJd"}, "pageToken"),
        ("ListParkedWebhooks", {"page_token": "W1tb" * 9000}, "pageToken"),
        ("ListTaskEvents", {}, "task.id"),
        ("CancelTask", {}, "task.id"),
        ("EraseTask", {"task": {"owner": ""}}, "task.id"),
        ("EraseCaller", {}, "caller.name"),
        ("ReplayWebhooks", {}, "filter"),
        ("ReplayWebhooks", {"filter": {"task": {}}}, "filter.task.id"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_request_is_refused_with_the_name_of_its_field(method, fields, problem, tmp_path):
    async with site(demo, tmp_path) as here:
        with pytest.raises(e.InvalidParamsError, match=f"^{problem}: "):
            await getattr(here.olga, method)(**fields)

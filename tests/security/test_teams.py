"""Each caller against each agent, operation and transport; the hook; and the caller's name for the agent."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from types import SimpleNamespace
from urllib.parse import unquote

import pytest

from a2a_grpc import Call, Caller, agent
from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.values import data_of
from tests.support.calls import client, collect, eventually, request, running, texts
from tests.support.docs import blocks
from tests.support.one_port import framed
from tests.support.operating import CARD, fetch
from tests.support.security import witness
from tests.support.teams import Files, key_of, reloadable
from tests.support.typed import agent_with, card_of, failure, output_type, record, reflected

SCOPES = {
    "nobody": "",
    "staff": "staff",
    "clerk": "staff pay",
    "boss": "staff pay cancel hooks",
    "outsider": "pay cancel hooks",
}
REQUIRED = {
    "open": {},
    "payroll": {"*": "pay", "CancelTask": "cancel"},
    "reports": {"SendMessage": "pay", "CreateTaskPushNotificationConfig": "hooks"},
}
EVERYTHING = set(s.OPERATIONS)
SENDS = {"SendMessage", "SendStreamingMessage"}
WEBHOOK = {"CreateTaskPushNotificationConfig"}
DENIED = {
    ("staff", "open"): set(),
    ("staff", "payroll"): EVERYTHING,
    ("staff", "reports"): SENDS | WEBHOOK,
    ("clerk", "open"): set(),
    ("clerk", "payroll"): {"CancelTask"},
    ("clerk", "reports"): WEBHOOK,
    **{("boss", name): set() for name in REQUIRED},
    **{(caller, name): EVERYTHING for caller in ("nobody", "outsider") for name in REQUIRED},
}
# How a transport can name an agent: in the request, which for 0.3 gRPC is a header, or in the URL.
WAYS = [
    *((way, "tenant") for way in ("grpc", "grpc-0.3", "1.0", "http+json", "connect", "web", "http2")),
    *((way, "path") for way in ("1.0", "0.3", "0.2", "0.1", "http+json", "http+json-0.3", "connect", "web")),
]
LACKS = {
    "grpc-0.3": {"ListTasks"},
    "0.3": {"ListTasks"},
    "http+json-0.3": {"ListTasks"},
    "0.2": {"ListTasks", "GetExtendedAgentCard"},
    "0.1": {"ListTasks", "GetExtendedAgentCard", "ListTaskPushNotificationConfigs", "DeleteTaskPushNotificationConfig"},
}
each_way = pytest.mark.parametrize(("way", "naming"), WAYS)


@asynccontextmanager
async def calling(bridge, name, way, naming, headers):
    """Gives the calls, and the tenant for their requests."""
    url = f"{bridge.url}/{name}" if naming == "path" else bridge.url
    address = SimpleNamespace(url=url + "/" * (way not in ("connect", "web")), grpc=bridge.grpc)
    if way == "http2":
        address.grpc = bridge.url.removeprefix("http://")
    async with framed(address, "grpc" if way == "http2" else way, headers) as calls:
        yield calls, name if naming == "tenant" else ""


def request_for(operation, tenant):
    if operation.request is t.SendMessageRequest:
        return request("hello", tenant=tenant)
    given = {"tenant": tenant, "id": "absent", "task_id": "absent", "url": "https://receiver.example/"}
    fields = operation.request.DESCRIPTOR.fields_by_name
    return operation.request(**{name: value for name, value in given.items() if name in fields})


async def status_of(calls, operation, tenant):
    call = calls.call(new_task_id=request().message.message_id)
    try:
        answer = operation.on(calls.service, request_for(operation, tenant), call)
        await (collect(answer) if operation.streaming else answer)
    except e.A2AError as error:
        return error.status
    return "OK"


@pytest.fixture(scope="module")
async def upstream():
    async with running(witness) as server:
        yield server


@pytest.fixture(scope="module")
async def bridge(upstream, tmp_path_factory):
    options = {
        "agents": {name: {"upstream": upstream.url, "require_scopes": own} for name, own in REQUIRED.items()},
        "api_keys": Files(tmp_path_factory.mktemp("teams")).write_keys(*SCOPES),
        "grant_scopes": {name: scopes for name, scopes in SCOPES.items() if scopes},
        "require_scopes": {"*": "staff"},
        "webhooks": False,
    }
    async with running(None, store="memory", http2=True, **options) as server:
        yield server


@pytest.mark.slow
@each_way
async def test_each_caller_may_do_exactly_what_its_scopes_allow_with_each_agent(bridge, way, naming):
    offered = [operation for operation in s.OPERATIONS.values() if operation.name not in LACKS.get(way, ())]
    for caller in (None, *SCOPES):
        for name in REQUIRED:
            async with calling(bridge, name, way, naming, caller and key_of(caller)) as (calls, tenant):
                got = {operation.name: await status_of(calls, operation, tenant) for operation in offered}
            if caller is None:
                assert set(got.values()) == {"UNAUTHENTICATED"}, name
                continue
            denied = {operation for operation, status in got.items() if status == "PERMISSION_DENIED"}
            assert denied == DENIED[caller, name] & got.keys(), (caller, name)
            for operation in got.keys() - denied:
                # The rest are about a task that does not exist, or webhooks, which are off.
                works = operation in (*SENDS, "ListTasks", "GetExtendedAgentCard")
                assert got[operation] in (["OK"] if works else ["NOT_FOUND", "FAILED_PRECONDITION", "UNIMPLEMENTED"])


@pytest.mark.parametrize(
    ("verb", "path", "body"),
    [
        ("POST", "/open/message:send", {"tenant": "payroll"}),
        ("POST", "/open/message:stream", {"tenant": "payroll"}),
        ("POST", "/open/tasks/absent:cancel", {"tenant": "payroll"}),
        ("POST", "/open/lf.a2a.v1.A2AService/SendMessage", {"tenant": "payroll"}),
        ("GET", "/open/tasks?tenant=payroll", None),
    ],
)
async def test_a_request_that_names_two_agents_is_refused(bridge, verb, path, body):
    if "essage" in path:
        body |= {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hello"}]}}
    reply = await fetch(bridge.url + path, key_of("boss"), verb, json=body)
    assert (reply.status, "differs from the one in the path" in reply.text) == (400, True)


@pytest.mark.parametrize(("caller", "told"), [("staff", ["open"]), ("clerk", list(REQUIRED))])
async def test_an_agent_is_listed_only_for_those_who_could_send_to_it_but_its_card_is_public(bridge, caller, told):
    index = (await fetch(f"{bridge.url}/.well-known/agents.json", key_of(caller))).json
    assert [item["name"] for item in index["agents"]] == told
    async with client(bridge, headers=key_of(caller)) as calls:
        with pytest.raises(e.InvalidParamsError, match=f"agents here: {', '.join(told)}$"):
            await calls.send("hello", tenant="absent")
    assert (await fetch(f"{bridge.url}/payroll{CARD}")).status == 200


async def test_an_agents_card_asks_for_its_scopes_and_those_at_the_top(upstream, issuer):
    agents = {"a": {"upstream": upstream.url, "require_scopes": {"*": "pay staff"}}}
    options = issuer.options | {"agents": agents, "require_scopes": {"*": "staff"}}
    async with running(None, store="memory", **options) as bridge:
        (requirement,) = (await fetch(f"{bridge.url}/a{CARD}", {"a2a-version": "1.0"})).json["securityRequirements"]
    assert list(requirement["schemes"].values()) == [{"list": ["staff", "pay"]}]


@pytest.fixture(scope="module")
async def hooked(upstream):
    """Its hook looks at the agent only if it is asked to, and hides any error of its own."""
    seen = []

    async def hook(call):
        if "x-name" not in call.headers:
            return None
        try:
            seen.append(call.agent if "x-look" in call.headers else isinstance(call, Call))
        except Exception:
            return None
        call.extensions = ()
        return Caller(unquote(call.headers["x-name"]))

    table = {"upstream": upstream.url, "forward_headers": ["X-Caller", "x_caller", "x-kept"]}
    agents = {"a": table, "b": table | {"upstream": f"grpc://{upstream.grpc}"}}
    options = {"agents": agents, "authenticate": hook, "caller_header": "X-Caller"}
    async with running(None, store="memory", http2=True, **options) as server:
        yield SimpleNamespace(url=server.url, grpc=server.grpc, seen=seen)


@each_way
@pytest.mark.parametrize(("headers", "seen"), [({"x-look": "1"}, ["b"]), ({}, [True])], ids=["looking", "blind"])
async def test_the_hook_decides_once_and_sees_only_the_right_agent(hooked, way, naming, headers, seen):
    async with calling(hooked, "b", way, naming, {"x-name": "alice"} | headers) as (calls, tenant):
        for operation in (s.SEND, s.STREAM):
            hooked.seen.clear()
            assert await status_of(calls, operation, tenant) == "OK"
            assert hooked.seen == seen


async def test_a_hook_may_hide_every_error_or_keep_its_call_and_still_has_the_right_agent(upstream):
    kept = []

    def hook(call):
        kept.append(call)
        with suppress(BaseException):
            if "x-look" in call.headers and call.agent == "closed":
                return None
        return Caller("alice")

    agents = {name: {"upstream": upstream.url} for name in ("open", "closed")}
    async with running(None, store="memory", agents=agents, authenticate=hook) as bridge:
        async with client(bridge) as calls:
            await calls.list(tenant="open")
        assert [call.agent for call in kept] == ["open"]
        async with client(bridge, headers={"x-look": "1"}) as calls:
            await calls.list(tenant="open")
            with pytest.raises(e.UnauthenticatedError):
                await calls.list(tenant="closed")


async def test_a_stranger_is_refused_before_the_body_that_names_the_agent_is_read(hooked):
    reader, writer = await asyncio.open_connection(*hooked.url.removeprefix("http://").split(":"))
    writer.write(b"POST / HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: 99\r\n\r\n")
    assert b" 401 " in await asyncio.wait_for(reader.readline(), 30)
    writer.close()


@pytest.mark.parametrize("way", ["grpc", "1.0"])
async def test_the_hook_in_the_docs_keeps_a_team_to_its_agents(upstream, way):
    names = {}
    exec(blocks("docs/teams.md", "python")[0], names)
    agents = {name: {"upstream": upstream.url} for name in ("flights", "payroll")}
    async with (
        running(None, store="memory", agents=agents, authenticate=names["authenticate"]) as bridge,
        client(bridge, way, {"x-team-token": "token-of-travel"}) as calls,
    ):
        assert texts(await calls.send("hello", tenant="flights")) == ["hello"]
        with pytest.raises(e.PermissionDeniedError):
            await calls.send("hello", tenant="payroll")


@pytest.mark.parametrize("way", ["grpc", "1.0"])
@pytest.mark.parametrize("name", ["a", "b"])
@pytest.mark.parametrize(
    "sent", ["alice@example.com", "Ann Lee", "zo%C3%AB", "%E6%9D%8E", "50%25", "%20x%20", "a%0D%0Ax-kept:%20forged"]
)
async def test_the_agent_is_told_the_callers_name_and_never_a_forged_one(hooked, way, name, sent):
    forged = {"x-caller": "boss", "x_caller": "boss", "x-kept": "kept"}
    async with client(hooked, way, {"x-name": sent} | forged) as calls:
        headers = json.loads(texts(await calls.send("who", tenant=name))[0])["headers"]
    assert unquote(headers["x-caller"]) == unquote(sent)
    assert headers["x-caller"] == sent.replace(":%20", ": ")
    assert (headers["x-kept"], "x_caller" in headers) == ("kept", False)


async def test_a_turn_that_is_picked_up_and_a_cancel_carry_the_owners_name(tmp_path):
    seen = []

    def note(call):
        seen.append((call.operation, call.headers.get("x-caller")))
        return Caller("the bridge")

    @agent(name="Waiter")
    async def waiter(turn):
        """Waits."""
        await turn.add_artifact("begun")
        await asyncio.Event().wait()

    async with running(waiter, authenticate=note) as server:
        options = {
            "agents": {"a": {"upstream": f"grpc://{server.grpc}", "caller_header": "X-Caller"}},
            "store": f"sqlite:{tmp_path}/tasks",
            "api_keys": Files(tmp_path).write_keys("alice"),
        }
        async with running(None, **options) as bridge, client(bridge, headers=key_of("alice")) as calls:
            stream = calls.stream("wait", tenant="a")
            task = (await anext(stream)).task
            await stream.aclose()
        seen.clear()
        async with running(None, **options) as bridge, client(bridge, headers=key_of("alice")) as calls:
            await eventually(lambda: ("SubscribeToTask", "alice") in seen)
            await calls.cancel(task.id, tenant="a")
            assert ("CancelTask", "alice") in seen


def typed_agent(name):
    async def book(turn):
        if data_of(turn.message.parts).get("city") == "wait":
            await turn.progress("waiting")
            await asyncio.Event().wait()
        await turn.add_artifact(t.Part(media_type=output_type("book"), data={"struct_value": {"by": name}}))

    return agent_with(card_of({"book": (record(city="string"), record(by="string"))}, name), book)


def book_of(name):
    return f"{name}.v1.{name.title()}/Book"


@pytest.fixture(scope="module")
async def typed_tables():
    async with AsyncExitStack() as stack:
        servers = {name: await stack.enter_async_context(running(typed_agent(name))) for name in REQUIRED}
        yield {name: {"upstream": servers[name].url, "require_scopes": own} for name, own in REQUIRED.items()}


def scoped(files):
    grants = {name: scopes for name, scopes in SCOPES.items() if scopes}
    return {"store": "memory", "api_keys": files.write_keys(*SCOPES), "grant_scopes": grants}


async def test_typed_services_need_the_same_scopes_and_are_listed_by_them(typed_tables, tmp_path):
    options = scoped(Files(tmp_path)) | {"agents": typed_tables, "require_scopes": {"*": "staff"}}
    async with running(None, **options) as bridge, reflected(bridge, **key_of("boss")) as stubs:
        for (caller, name), denied in DENIED.items():
            for answer in (partial(stubs.call, book_of(name)), partial(stubs.stream, f"{book_of(name)}Stream")):
                if "SendMessage" in denied:
                    assert (await failure(answer(**key_of(caller)))).code == "PERMISSION_DENIED"
                else:
                    assert name in str(await answer(**key_of(caller)))
            connect = await fetch(f"{bridge.url}/{book_of(name)}", key_of(caller), "POST", json={})
            assert connect.status == (403 if "SendMessage" in denied else 200)
        elsewhere = await fetch(f"{bridge.url}/open/{book_of('payroll')}", key_of("staff"), "POST", json={})
        assert elsewhere.status in (400, 403, 404, 501)
        for headers, told in (({}, ["open"]), (key_of("staff"), ["open"]), (key_of("clerk"), list(REQUIRED))):
            async with reflected(bridge, **headers) as tool:
                assert sorted(service.partition(".")[0] for service in await tool.services()) == told


async def test_typed_services_keep_to_an_agents_limits_and_follow_a_reload(typed_tables, tmp_path):
    files = Files(tmp_path)
    agents = {"open": typed_tables["open"] | {"max_turns": 1, "max_queued_turns": 0}}
    async with (
        reloadable(files, agents=agents, **scoped(files)) as bridge,
        reflected(bridge, **key_of("boss")) as stubs,
    ):
        events = aiter(await stubs.open(f"{book_of('open')}Stream", {"city": "wait"}))
        await anext(events)
        assert (await failure(stubs.call(book_of("open")))).code == "RESOURCE_EXHAUSTED"
        for number in range(5):
            await bridge.reload(agents={"payroll": typed_tables["payroll"] | {"upstream_headers": {"X-N": number}}})
            assert await stubs.call(book_of("payroll")) == {"by": "payroll"}
        assert await stubs.services() == ["payroll.v1.Payroll"]
        files.write_keys("clerk")
        await bridge.reload()
        assert (await failure(collect(events))).code == "UNAUTHENTICATED"


async def test_the_hook_sees_the_agent_of_a_typed_service(typed_tables):
    seen = []

    def hook(call):
        seen.append(call.agent)
        return Caller("alice", frozenset({"pay"}))

    async with (
        running(None, store="memory", agents=typed_tables, authenticate=hook) as bridge,
        reflected(bridge) as stubs,
    ):
        await stubs.method(book_of("payroll"))
        seen.clear()
        assert await stubs.call(book_of("payroll")) == {"by": "payroll"}
        assert seen == ["payroll"]

"""Walks the table of operations on every route and generation, so that none can be left unguarded."""

import uuid

import pytest

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.transport import v03
from a2a_grpc_bridge.dialects import JSONRPC, rest03
from tests.support.calls import client, request, state, texts
from tests.support.security import DIALECTS, Issuer, http

pytestmark = pytest.mark.slow
EVERYTHING = " ".join(["any", *s.OPERATIONS])
OFFERED = {
    "grpc": s.OPERATIONS.values(),
    "http+json": s.OPERATIONS.values(),
    "grpc-0.3": v03.METHODS,
    "http+json-0.3": rest03.ROUTES,
    **{name: JSONRPC[name].methods for name in ("1.0", "0.3", "0.1")},
    "0.2": [*JSONRPC["0.2"].methods, s.EXTENDED_CARD],
}


@pytest.fixture(autouse=True)
def prompt_refusals(monkeypatch):
    """Hundreds of credentials fail here, all from one address."""
    monkeypatch.setattr("a2a_grpc_bridge.security.slowing.FREE_FAILURES", 10**6)


@pytest.fixture(scope="module")
async def guarded(front):
    async with Issuer.running() as issuer:
        scopes = {"*": "any"} | {name: name for name in s.OPERATIONS}
        async with front(**issuer.options, require_scopes=scopes, webhook_allow=["127.0.0.1"]) as server:
            yield server, issuer


async def waiting_task(server, issuer, name="alice", tenant=""):
    """A task that has a webhook and waits for input."""
    async with client(server, headers=issuer.bearer(name, scope=EVERYTHING)) as calls:
        task = await calls.send("ask", tenant=tenant)
        config = s.PushConfig(tenant=tenant, task_id=task.id, id=task.id, url=f"{issuer.url}/hook")
        await calls.service.create_task_push_notification_config(config, calls.call())
    return task


async def perform(server, dialect, headers, operation, task, hook, tenant=""):
    """Does an operation to a task, and returns its reply or first event."""
    fields = operation.request.DESCRIPTOR.fields_by_name
    if operation.request is t.SendMessageRequest:
        asked = request("answer", task=task, tenant=tenant)
    else:
        values = {"tenant": tenant, "id": task.id, "task_id": task.id, "url": hook, "context_id": task.context_id}
        asked = operation.request(**{name: value for name, value in values.items() if name in fields})
    async with client(server, dialect, headers) as calls:
        answer = operation.on(calls.service, asked, calls.call())
        if not operation.streaming:
            return await answer
        try:
            return await anext(answer)
        finally:
            await answer.aclose()


def shows(reply, task):
    """Whether a reply holds anything of a `waiting_task`."""
    return any(text.encode() in reply.SerializeToString() for text in (task.context_id, "which?"))


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_every_operation_checks_credentials_then_scopes_then_the_owner(guarded, dialect):
    server, issuer = guarded
    for operation in OFFERED[dialect]:
        task = await waiting_task(server, issuer)

        async def attempt(headers, operation=operation, task=task):
            return await perform(server, dialect, headers, operation, task, f"{issuer.url}/hook")

        for headers in ({}, {"authorization": "Bearer nonsense"}, issuer.bearer(scope=EVERYTHING, exp=1)):
            with pytest.raises(e.UnauthenticatedError):
                await attempt(headers)
        for lacking in ("any", operation.name):
            with pytest.raises(e.PermissionDeniedError, match=f"needs the scope {lacking}$"):
                await attempt(issuer.bearer(scope=" ".join(set(EVERYTHING.split()) - {lacking})))
        stranger = issuer.bearer("bob", scope=EVERYTHING)
        # In 0.1, a send under a name that the caller has not used begins a task of its own.
        if operation in (s.LIST, s.EXTENDED_CARD) or (dialect == "0.1" and operation in (s.SEND, s.STREAM)):
            assert not shows(await attempt(stranger), task)
        else:
            with pytest.raises(e.TaskNotFoundError):
                await attempt(stranger)
        owner = issuer.bearer(scope=EVERYTHING)
        assert await perform(server, "grpc", owner, s.GET, task, "") == task
        assert shows(await attempt(owner), task) or operation in (*s.PUSH_OPERATIONS, s.EXTENDED_CARD, s.STREAM)


@pytest.mark.parametrize("dialect", ["grpc", "grpc-0.3", "1.0", "http+json"])
async def test_a_task_does_not_exist_in_another_tenant(guarded, dialect):
    server, issuer = guarded
    owner, hook = issuer.bearer(scope=EVERYTHING), f"{issuer.url}/hook"
    task = await waiting_task(server, issuer, tenant="red")
    for tenant in ("blue", ""):
        for operation in OFFERED[dialect]:
            if operation in (s.LIST, s.EXTENDED_CARD):
                assert not shows(await perform(server, dialect, owner, operation, task, hook, tenant), task)
            else:
                with pytest.raises(e.TaskNotFoundError):
                    await perform(server, dialect, owner, operation, task, hook, tenant)
    assert shows(await perform(server, dialect, owner, s.GET, task, hook, "red"), task)


def http_routes():
    """The verb, path and JSON body of every way to name an operation over HTTP."""
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
    old = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "type": "text", "text": "hi"}]}
    for prefix in ("", "/tenant"):
        for operation in s.OPERATIONS.values():
            body = {"message": message} if operation.verb == "POST" else None
            yield operation.verb, prefix + operation.path.format(id="x", taskId="x"), body
        yield "GET", f"{prefix}/tasks/x:subscribe", None
        yield "GET", f"{prefix}/agent/authenticatedExtendedCard", None
        for route in rest03.ROUTES.values():
            body = {"message": {"messageId": "m", "role": "ROLE_USER", "content": [{"text": "hi"}]}}
            yield route.verb, prefix + route.path.format(id="x", taskId="x"), body if route.verb == "POST" else None
        yield "POST", f"{prefix}/v1/tasks/x:subscribe", {}
        for version in ("1.0", "0.3", "0.1"):
            for method in JSONRPC[version].methods.values():
                params = {"id": "x", "taskId": "x", "message": message if version == "1.0" else old}
                params["pushNotificationConfig"] = {"url": "http://127.0.0.1/"}
                yield "POST", f"{prefix}/", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


async def test_every_http_route_refuses_with_401_or_403(guarded):
    server, issuer = guarded
    for verb, path, body in http_routes():
        status, headers, _ = await http(verb, server.url + path, json=body)
        assert (status, headers.get("www-authenticate")) == (401, "Bearer"), (verb, path, body)
        status, _, reply = await http(verb, server.url + path, issuer.bearer(), json=body)
        assert status == 403, (verb, path, body, reply)


async def test_a_send_is_no_way_round_the_scopes_of_another_operation(guarded):
    server, issuer = guarded
    async with client(server, headers=issuer.bearer(scope="any SendStreamingMessage")) as calls:
        with pytest.raises(e.PermissionDeniedError, match="scope SendMessage"):
            await anext(calls.stream("hi"))
    async with client(server, headers=issuer.bearer(scope="any SendMessage")) as calls:
        assert state(await calls.send("hi")) == t.TASK_STATE_COMPLETED
        with pytest.raises(e.PermissionDeniedError, match="scope CreateTaskPushNotificationConfig"):
            await calls.send("hi", task_push_notification_config={"url": f"{issuer.url}/hook"})


async def test_a_context_and_a_reference_reach_only_the_callers_own_tasks(guarded):
    server, issuer = guarded
    context = str(uuid.uuid4())
    async with (
        client(server, headers=issuer.bearer("alice", scope=EVERYTHING)) as alice,
        client(server, headers=issuer.bearer("bob", scope=EVERYTHING)) as bob,
    ):
        first = await alice.send("secret", context_id=context)
        found = []
        for calls in (alice, bob):
            asked = request("related", context_id=context)
            asked.message.reference_task_ids.append(first.id)
            found += texts((await calls.service.send_message(asked, calls.call())).task)
        assert [text.split()[0] for text in found] == ["2", "0"]
        assert (await bob.list(context_id=context)).total_size == 1


async def test_an_idempotency_key_is_each_callers_own(guarded):
    server, issuer = guarded
    for name in ("alice", "bob"):
        async with client(server, headers=issuer.bearer(name, scope=EVERYTHING) | {"idempotency-key": "1"}) as calls:
            assert texts(await calls.send(name)) == [name]

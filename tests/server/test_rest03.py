"""HTTP+JSON 0.3, as it is on the wire."""

from base64 import b64encode

import pytest

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from tests.support.calls import client, running, texts
from tests.support.operating import CARD, metric
from tests.support.wire import http

HOOK = "http://127.0.0.1:9/"


def sending(*content, **fields):
    content = [{"text": part} if isinstance(part, str) else part for part in content]
    return {"message": {"messageId": "m", "role": "ROLE_USER", "content": content} | fields}


async def test_the_03_card_lists_it_and_a_send_blocks_unless_its_configuration_does_not(server):
    card = (await http(server, CARD)).json
    assert {"url": server.url, "transport": "HTTP+JSON"} in card["additionalInterfaces"]
    before = await metric(server, "a2a_calls_total", transport="http+json", version="0.3")
    reply = await http(server, "/v1/message:send", sending("hi"))
    task = reply.json["task"]
    assert (reply.headers["content-type"], task["status"]["state"]) == ("application/json", "TASK_STATE_COMPLETED")
    assert task["history"][0]["content"] == task["artifacts"][0]["parts"] == [{"text": "hi"}]
    assert await metric(server, "a2a_calls_total", transport="http+json", version="0.3") == before + 1
    slow = (await http(server, "/v1/message:send", sending("slow") | {"configuration": {}})).json["task"]
    canceled = await http(server, f"/v1/tasks/{slow['id']}:cancel", verb="POST")
    assert canceled.json["status"]["state"] == "TASK_STATE_CANCELLED"


@pytest.mark.parametrize(("text", "ending"), [("chunks 3", "COMPLETED"), ("ask", "INPUT_REQUIRED"), ("fail", "FAILED")])
async def test_a_stream_ends_with_its_only_final_update(server, text, ending):
    *earlier, last = (await http(server, "/v1/message:stream", sending(text))).events
    assert (last["statusUpdate"]["status"]["state"], last["statusUpdate"]["final"]) == (f"TASK_STATE_{ending}", True)
    assert "task" in earlier[0] and "final" not in str(earlier)


@pytest.mark.parametrize("whole_request", [True, False])
async def test_a_webhook_is_set_in_either_form_and_read_listed_and_deleted(server, whole_request):
    id = (await http(server, "/v1/message:send", sending("hi"))).json["task"]["id"]
    configs = f"tasks/{id}/pushNotificationConfigs"
    config = {"name": f"{configs}/hook", "pushNotificationConfig": {"id": "hook", "url": HOOK}}
    body = {"parent": "tasks/other", "config": config} if whole_request else config
    assert (await http(server, f"/v1/{configs}", body)).json == config
    assert (await http(server, f"/v1/{configs}/hook")).json == config
    assert (await http(server, f"/v1/{configs}")).json == {"configs": [config]}
    assert (await http(server, f"/v1/{configs}/hook", verb="DELETE")).json == {}
    assert (await http(server, f"/v1/{configs}/hook")).status == 404


async def test_the_query_may_name_a_new_webhook(served):
    id = (await http(served, "/v1/message:send", sending("hi"))).json["task"]["id"]
    path = f"/v1/tasks/{id}/pushNotificationConfigs?configId=hook"
    assert (await http(served, path, {"pushNotificationConfig": {"url": HOOK}})).json["name"].endswith("/hook")


@pytest.mark.parametrize(
    ("path", "body", "status", "kind", "problem"),
    [
        ("/v1/tasks/nobody", None, 404, e.TaskNotFoundError, "nobody"),
        ("/v1/tasks/nobody:subscribe", None, 404, e.TaskNotFoundError, "nobody"),
        ("/v1/tasks/a?historyLength=x", None, 400, e.InvalidParamsError, "historyLength: "),
        ("/v1/message:send", None, 405, e.MethodNotFoundError, "takes OPTIONS, POST"),
        ("/v1/message:send", b"{", 400, e.ParseError, "not JSON"),
        ("/v1/message:send", [], 400, e.InvalidRequestError, "must be a JSON object"),
        ("/v1/message:stream", sending(), 400, e.InvalidParamsError, "at least one part"),
        ("/v1/message:send", sending({"text": 5}), 400, e.InvalidParamsError, "message.parts[0].text: "),
        ("/v1/message:send", sending({"data": None}), 400, e.InvalidParamsError, "is empty"),
        ("/v1/message:send", sending("hi", role="user"), 400, e.InvalidParamsError, "message.role: "),
        ("/v1/message:send", sending("hi", metadata={"n": 2**53 + 1}), 400, e.InvalidParamsError, "as a string"),
    ],
)
async def test_an_error_is_in_the_form_of_each_sdk(served, path, body, status, kind, problem):
    reply = await http(served, path, body)
    assert (reply.status, reply.json["code"]) == (status, kind.code)
    assert problem in reply.json["message"]
    assert reply.json["data"]["details"][0]["reason"] == reply.json["error"]["details"][0]["reason"] == kind.reason


async def test_an_error_in_a_stream_is_its_last_event(served):
    reply = await http(served, "/v1/message:stream", sending("slow"), grpc_timeout="500m")
    assert "event: error\n" in reply.text and reply.json["error"]["status"] == "DEADLINE_EXCEEDED"


def once(content):
    return b64encode(content).decode()


@pytest.mark.parametrize(
    ("headers", "written", "content"),
    [
        ({}, once(b"aGk="), b"hi"),
        ({}, once(b"\xff is no base64"), b"\xff is no base64"),
        ({"user_agent": "node"}, once(b"aGk="), b"aGk="),
        ({"a2a_file_bytes": "raw"}, once(b"aGk="), b"aGk="),
        ({"a2a_file_bytes": "base64", "user_agent": "node"}, once(b"aGk="), b"hi"),
    ],
)
async def test_a_file_comes_back_in_the_form_in_which_it_went(served, headers, written, content):
    part = {"file": {"fileWithBytes": written}}
    task = (await http(served, "/v1/message:send", sending(part), **headers)).json["task"]
    assert task["artifacts"][0]["parts"] == [part]
    async with client(served) as calls:
        assert (await calls.get(task["id"])).artifacts[0].parts[0].raw == content


@pytest.mark.parametrize(("form", "problem"), [("base64", "is not base64 text"), ("hex", "must be raw or base64")])
async def test_a_stated_form_of_file_is_held_to(served, form, problem):
    body = sending({"file": {"fileWithBytes": once(b"\xff")}})
    assert problem in (await http(served, "/v1/message:send", body, a2a_file_bytes=form)).json["message"]


@pytest.mark.parametrize("headers", [{}, {"a2a_version": "1.0"}])
@pytest.mark.slow
async def test_a_10_caller_may_still_have_a_tenant_named_v1(server, headers):
    body = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "slow"}]}}
    body["configuration"] = {"returnImmediately": True}
    id = (await http(server, "/v1/message:send", body, **headers)).json["task"]["id"]
    async with client(server) as calls:
        assert (await calls.get(id, tenant="v1")).status.state != t.TASK_STATE_UNSPECIFIED
    assert (await http(server, f"/v1/tasks/{id}", **headers)).json["history"][0]["parts"] == [{"text": "slow"}]
    assert id in [task["id"] for task in (await http(server, "/v1/tasks", **headers)).json["tasks"]]
    watched = await http(server, f"/v1/tasks/{id}:subscribe", grpc_timeout="1S", **headers)
    assert "parts" in watched.events[0]["task"]["history"][0]
    canceled = await http(server, f"/v1/tasks/{id}:cancel", {}, **headers)
    assert canceled.json["status"]["state"] == "TASK_STATE_CANCELED"
    assert (await http(server, f"/v1/tasks/{id}/pushNotificationConfigs", {"url": HOOK}, **headers)).json["url"] == HOOK
    assert (await http(server, f"/v1/tasks/{id}", a2a_version="0.3")).status == 404


async def test_an_agent_named_v1_keeps_its_path_and_has_03_below_it(served):
    async with running(None, agents={"v1": {"upstream": served.url}}) as bridge, client(bridge) as calls:
        task = await calls.send("hi", tenant="v1")
        assert texts(task) == ["hi"]
        assert "parts" in (await http(bridge, f"/v1/tasks/{task.id}")).json["history"][0]
        assert "content" in (await http(bridge, f"/v1/v1/tasks/{task.id}")).json["history"][0]


async def test_a_body_that_is_too_large_or_not_json_is_refused():
    async with running(demo, max_message_size=100_000) as server:
        assert (await http(server, "/v1/message:send", sending("x" * 100_000))).status == 413
        assert (await http(server, "/v1/message:send", b"{}", content_type="text/plain")).status == 415

"""Wrong requests get the specification's error, naming the field; and the rules for JSON values hold."""

import gzip
import json

import pytest

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.types import v03
from tests.support.calls import request
from tests.support.wire import http, raw_grpc, rpc

SENDS = {
    "1.0": "SendMessage",
    "1.0-stream": "SendStreamingMessage",
    "0.3": "message/send",
    "0.3-stream": "message/stream",
    "0.1": "tasks/send",
    "0.1-stream": "tasks/sendSubscribe",
    "rest": "/message:send",
    "rest-stream": "/message:stream",
}
UNARY = ["1.0", "0.3", "0.1", "rest"]


def send(server, binding, **message):
    role = "user" if binding.startswith("0.") else "ROLE_USER"
    params = {"message": {"messageId": "m", "role": role, "parts": [{"text": "hi"}]} | message}
    params |= {"id": request().message.message_id} if binding.startswith("0.1") else {}
    return http(server, SENDS[binding], params) if "rest" in binding else rpc(server, SENDS[binding], params)


async def echoed(server, binding, **part):
    reply = (await send(server, binding, parts=[part])).json
    result = reply.get("result", reply)
    return result.get("task", result)["artifacts"][0]["parts"][0]


def refusal(reply, kind):
    """Checks that a reply of either binding is that error. Returns its message, and the field that it names."""
    error = reply.json["error"]
    if "jsonrpc" in reply.json:
        assert (reply.status, error["code"], "result" in reply.json) == (200, kind.code, False)
        details = error["data"]["details"] if isinstance(error["data"], dict) else error["data"]
    else:
        assert (reply.status, error["code"], error["status"]) == (kind.http_status, kind.http_status, kind.status)
        details = error["details"]
    assert details[0] == {"@type": e.ERROR_INFO, "reason": kind.reason, "domain": "a2a-protocol.org"}
    return error["message"], details[1]["fieldViolations"][0]["field"] if details[1:] else None


def nested(levels, wrap=lambda value: {"a": value}):
    value = 1
    for _ in range(levels - 1):
        value = wrap(value)
    return {"a": value}


@pytest.mark.parametrize("path", ["/", "/message:send", "/message:stream", "/tasks/a:cancel"])
@pytest.mark.parametrize(
    "body",
    [b"{", b"{'a': 1}", b'{"a": NaN}', b'{"a": "\xff"}', b'{"a": "\\ud83d"}', b"{} {}", b"[" * 100_000, b"\0"],
    ids=lambda body: repr(body[:16]),
)
async def test_malformed_json_is_a_parse_error(served, path, body):
    reply = await http(served, path, body)
    assert refusal(reply, e.ParseError)[0].startswith("the body is not JSON: ")
    assert reply.json.get("id") is None


@pytest.mark.parametrize(
    ("envelope", "kind", "start"),
    [
        ([{"jsonrpc": "2.0", "id": 7, "method": "GetTask"}], e.InvalidRequestError, "the request must be one JSON"),
        ("GetTask", e.InvalidRequestError, "the request must be one JSON"),
        ({"id": 7, "method": "GetTask"}, e.InvalidRequestError, "jsonrpc: "),
        ({"jsonrpc": "1.0", "id": 7, "method": "GetTask"}, e.InvalidRequestError, "jsonrpc: "),
        ({"jsonrpc": "2.0", "id": 7}, e.InvalidRequestError, "method: "),
        ({"jsonrpc": "2.0", "id": 7, "method": ["GetTask"]}, e.InvalidRequestError, "method: "),
        ({"jsonrpc": "2.0", "id": {}, "method": "GetTask"}, e.InvalidRequestError, "id: "),
        ({"jsonrpc": "2.0", "id": True, "method": "GetTask"}, e.InvalidRequestError, "id: "),
        ({"jsonrpc": "2.0", "id": 7, "method": "tasks/list"}, e.MethodNotFoundError, "there is no method 'tasks/list'"),
        ({"jsonrpc": "2.0", "id": 7, "method": "GetTask", "params": ["a"]}, e.InvalidParamsError, "params: "),
        ({"jsonrpc": "2.0", "id": 7, "method": "GetTask"}, e.InvalidParamsError, "id: is required"),
        ({"jsonrpc": "2.0", "id": 7, "method": "tasks/get", "params": {}}, e.InvalidParamsError, "id: is required"),
        ({"jsonrpc": "2.0", "id": 7, "method": "message/send"}, e.InvalidParamsError, "message: is required"),
        ({"jsonrpc": "2.0", "id": 7, "method": "tasks/send", "params": {"message": {}}}, e.InvalidParamsError, "id: "),
        ({"jsonrpc": "2.0", "id": 7, "method": "tasks/send", "params": {"id": "a"}}, e.InvalidParamsError, "message: "),
        ({"jsonrpc": "2.0", "id": 7, "method": "tasks/send", "params": {"id": 5}}, e.InvalidParamsError, "id: "),
    ],
)
async def test_a_wrong_envelope_is_refused_under_its_own_id(served, envelope, kind, start):
    reply = await http(served, "/", envelope)
    assert refusal(reply, kind)[0].startswith(start)
    assert reply.json["id"] == (7 if isinstance(envelope, dict) and envelope["id"] == 7 else None)


@pytest.mark.parametrize("id", ["é\n", 0, -1, 1.5, 2**63 - 1, None])
async def test_a_requests_id_comes_back_as_it_was(served, id):
    assert repr((await rpc(served, "ListTasks", {"pageSize": 1}, id)).json["id"]) == repr(id)


async def test_a_wrong_route_verb_or_body_is_refused_on_http_json(served):
    assert refusal(await http(served, "/no/such/route"), e.MethodNotFoundError)[0].endswith("GET /no/such/route")
    assert (await http(served, "/message:send")).status == 405
    assert "must be a JSON object" in refusal(await http(served, "/message:send", []), e.InvalidRequestError)[0]


@pytest.mark.parametrize("binding", SENDS)
@pytest.mark.parametrize(
    ("message", "field", "problem"),
    [
        ({"role": None}, "message.role", "is required"),
        ({"role": "robot"}, "message.role", "must be one of"),
        ({"parts": None}, "message.parts", "needs at least one part"),
        ({"parts": []}, "message.parts", "needs at least one part"),
        ({"parts": {"text": "hi"}}, "message.parts", "must be an array"),
        ({"parts": ["hi"]}, "message.parts[0]", "must be an object"),
        ({"parts": [{"text": "hi"}, {}]}, "message.parts[1]", "is empty"),
        ({"parts": [{"text": 5}]}, "message.parts[0].text", "must be a string"),
        ({"messageId": 5}, "message.messageId", "must be a string"),
        ({"metadata": []}, "message.metadata", "must be an object"),
        ({"extensions": ["a", None]}, "message.extensions[1]", "must be a string"),
        ({"parts": [{"data": {"order": 2**53 + 1}}]}, "message.parts[0].data.order", "9007199254740993 cannot be held"),
        ({"metadata": {"ids": [1, -(10**30) - 1]}}, "message.metadata.ids[1]", "send it as a string"),
        ({"metadata": {"n": 10**400}}, "message.metadata.n", "send it as a string"),
        ({"metadata": nested(31)}, "message.metadata" + ".a" * 30, "the limit is 30 levels"),
        ({"metadata": nested(500, lambda v: [v])}, "message.metadata.a" + "[0]" * 29, "the limit is 30 levels"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
async def test_a_wrong_field_is_named(served, binding, message, field, problem):
    text, named = refusal(await send(served, binding, **message), e.InvalidParamsError)
    assert (named, text.partition(": ")[0]) == (field, field)
    assert problem in text


@pytest.mark.parametrize(
    ("binding", "part", "problem"),
    [
        ("1.0", {"text": "a", "url": "b"}, "url: cannot be given together with text"),
        ("rest", {"raw": "not base64!"}, "raw: must be base64"),
        ("0.3", {"kind": "file", "file": {"bytes": "not base64!"}}, "must be base64"),
        ("0.3", {"kind": "file", "file": {"bytes": "aGk=", "uri": "b"}}, "cannot be given together"),
        ("0.1", {"type": "file", "file": {"name": "a"}}, "is empty"),
    ],
)
async def test_a_part_has_exactly_one_readable_content(served, binding, part, problem):
    assert problem in refusal(await send(served, binding, parts=[part]), e.InvalidParamsError)[0]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("pageToken", "nonsense"),
        ("pageSize", "many"),
        ("pageSize", 101),
        ("historyLength", 2**31),
        ("historyLength", 1.5),
        ("status", "done"),
        ("includeArtifacts", "yes"),
        ("statusTimestampAfter", "yesterday"),
    ],
)
async def test_a_wrong_filter_is_named_in_a_body_and_in_a_query(server, field, value):
    for reply in (await rpc(server, "ListTasks", {field: value}), await http(server, f"/tasks?{field}={value}")):
        assert refusal(reply, e.InvalidParamsError)[1] == field


@pytest.mark.parametrize("version", ["7.0", "1.1", "0.4", "1", "latest"])
async def test_an_unknown_version_is_refused_on_every_transport(server, version):
    get = {"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "a"}}
    for reply in (
        await http(server, "/", get, a2a_version=version),
        await http(server, f"/?A2A-Version={version}", get),
        await rpc(server, "tasks/get", {"id": "a"}, a2a_version=version),
        await http(server, "/tasks/a", a2a_version=version),
        await http(server, f"/tasks/a?a2a-version={version}"),
    ):
        assert version in refusal(reply, e.VersionNotSupportedError)[0]
    for service in ("1.0", "0.3"):
        with pytest.raises(e.VersionNotSupportedError, match=version):
            await raw_grpc(server, "GetTask", b"", service, a2a_version=version)


@pytest.mark.parametrize(
    ("version", "method", "kind"),
    [
        ("", "GetTask", e.TaskNotFoundError),
        ("1.0.1", "GetTask", e.TaskNotFoundError),
        ("0.3", "GetTask", e.VersionNotSupportedError),
        ("1.0", "tasks/get", e.MethodNotFoundError),
        *((version, "tasks/get", e.TaskNotFoundError) for version in ("", "0.3.0", "0.2", "0.1")),
    ],
)
async def test_a_stated_version_must_have_the_method(served, version, method, kind):
    assert (await rpc(served, method, {"id": "a"}, a2a_version=version)).json["error"]["code"] == kind.code


@pytest.mark.parametrize("binding", UNARY)
async def test_numbers_and_empty_values_come_back_as_they_went(server, binding):
    data = {"seats": 2, "zero": 0, "half": 0.5, "edge": [2**53, -(2**53), 2**63], "a": None, "b": {}, "c": [], "": ""}
    part = await echoed(server, binding, data=data, metadata=data)
    # As text, since 2 == 2.0.
    assert {json.dumps(value, sort_keys=True) for value in (part["data"], part["metadata"])} == {
        json.dumps(data, sort_keys=True)
    }
    assert (await echoed(server, binding, text="", metadata={}))["metadata"] == {}
    assert "metadata" not in await echoed(server, binding, text="")
    assert (await echoed(server, binding, data=nested(30), metadata=nested(30)))["data"] == nested(30)


@pytest.mark.parametrize("binding", ["1.0", "rest"])
@pytest.mark.parametrize("data", [None, {}, [], 0, False, ""])
async def test_a_data_part_may_hold_any_empty_value(server, binding, data):
    assert repr(await echoed(server, binding, data=data)) == repr({"data": data})


@pytest.mark.parametrize("binding", UNARY)
async def test_unknown_fields_are_ignored(served, binding):
    assert (await echoed(served, binding, text="hi", colour={"n": 10**30 + 1}))["text"] == "hi"


async def test_a_body_may_be_compressed_or_begin_with_a_byte_order_mark(served):
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {"contextId": "é"}}).encode()
    plain = (await http(served, "/", body)).json
    assert plain["result"] == {"tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0}
    assert (await http(served, "/", b"\xef\xbb\xbf" + body + b"\r\n")).json == plain
    assert (await http(served, "/", gzip.compress(body), content_encoding="gzip")).json == plain
    assert "not gzip" in refusal(await http(served, "/", body, content_encoding="gzip"), e.InvalidRequestError)[0]


def with_number(number):
    return request(t.Part(data={"list_value": {"values": [{"number_value": number}]}})).SerializeToString()


def with_depth(levels):
    sent = request("hi")
    value = sent.metadata.fields["a"]
    for _ in range(levels):
        value = value.struct_value.fields["a"]
    value.bool_value = True
    return sent.SerializeToString()


def old_send(*parts):
    return v03.SendMessageRequest(request={"message_id": "m", "role": 1, "content": parts}).SerializeToString()


@pytest.mark.parametrize(
    ("version", "method", "data", "problem"),
    [
        ("1.0", "SendMessage", b"\xff\xff", "not a valid SendMessageRequest"),
        ("1.0", "SendMessage", b"", "message: is required"),
        ("1.0", "GetTask", b"\x12\x01\xff", "not a valid GetTaskRequest"),
        ("1.0", "ListTasks", b"\x18\x63", "status: 99 is not a task state"),
        ("1.0", "ListTasks", b"\x2a\x01x", "pageToken: "),
        ("1.0", "SendMessage", with_number(float("nan")), r"message.parts\[0\].data\[0\]: nan is not a JSON number"),
        ("1.0", "SendMessage", with_depth(30), "metadata.a.*nested too deeply"),
        ("1.0", "SendMessage", with_depth(40), "nested too deeply"),
        ("0.3", "SendMessage", b"\xff\xff", "not a valid SendMessageRequest"),
        ("0.3", "SendMessage", old_send(), "message.parts: needs at least one part"),
        ("0.3", "SendMessage", old_send({"file": {"name": "a"}}), r"message.parts\[0\]: is empty"),
        ("0.3", "GetTask", b"\x0a\x01a", "name: must start with tasks/"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
async def test_a_wrong_grpc_request_is_refused_with_its_cause(served, version, method, data, problem):
    with pytest.raises(e.InvalidParamsError, match=problem):
        await raw_grpc(served, method, data, version)

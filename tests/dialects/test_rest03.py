"""HTTP+JSON 0.3 to and from 1.0 messages."""

import pytest
from google.protobuf import json_format

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.transport.v03 import METHODS
from a2a_grpc_bridge.dialects import rest03

FILE = t.Message(message_id="m", role=t.ROLE_USER, parts=[t.Part(raw=b"\xffhi", filename="f", media_type="a/b")])
REQUESTS = [
    (s.SEND, t.SendMessageRequest(message=FILE, configuration={"return_immediately": True}), "POST /v1/message:send"),
    (s.GET, t.GetTaskRequest(id="a/b", history_length=2), "GET /v1/tasks/a%2Fb"),
    (s.CANCEL, t.CancelTaskRequest(id="a/b"), "POST /v1/tasks/a%2Fb:cancel"),
    (s.SUBSCRIBE, t.SubscribeToTaskRequest(id="a/b"), "GET /v1/tasks/a%2Fb:subscribe"),
    (s.CREATE_PUSH, s.PushConfig(task_id="t", id="a/b", url="u"), "POST /v1/tasks/t/pushNotificationConfigs"),
    (
        s.DELETE_PUSH,
        t.DeleteTaskPushNotificationConfigRequest(task_id="t", id="a/b"),
        "DELETE /v1/tasks/t/pushNotificationConfigs/a%2Fb",
    ),
    (
        s.LIST_PUSH,
        t.ListTaskPushNotificationConfigsRequest(task_id="t", page_size=3),
        "GET /v1/tasks/t/pushNotificationConfigs",
    ),
    (s.EXTENDED_CARD, t.GetExtendedAgentCardRequest(), "GET /v1/card"),
]


@pytest.mark.parametrize(("operation", "message", "route"), REQUESTS, ids=[row[0].name for row in REQUESTS])
def test_a_request_is_protojson_at_its_route_and_reads_back_whole(operation, message, route):
    sent = rest03.request_down(operation, message, "base64")
    assert f"{sent.verb} {sent.path}" == route
    fields = sent.body or sent.query
    json_format.ParseDict(fields, METHODS[operation][1]())
    assert rest03.request_up(operation, fields, {"taskId": "t", "id": "a/b"}, "base64") == message


@pytest.mark.parametrize(("file_bytes", "text"), [("raw", "/2hp"), ("base64", "LzJocA==")])
def test_a_file_is_base64_once_or_twice(file_bytes, text):
    response = t.SendMessageResponse(message=FILE)
    written = rest03.response_down(s.SEND, response, file_bytes)
    assert written["message"]["content"][0]["file"]["fileWithBytes"] == text
    assert rest03.request_up(s.SEND, written, {}, file_bytes).message == FILE

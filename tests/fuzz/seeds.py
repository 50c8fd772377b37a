"""Where fuzzing starts: valid input in every dialect, and what has been found before."""

import orjson

from a2a_grpc import service as s
from a2a_grpc.transport import v03
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects import JSONRPC

_PARTS = [
    {"text": "hi", "mediaType": "text/plain", "metadata": {"a": [1, None]}},
    {"raw": "aGk=", "filename": "a.bin"},
    {"url": "https://example.com/a"},
    {"data": [1.5, {"b": True}]},
]
_MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": _PARTS, "referenceTaskIds": ["r"], "extensions": ["x"]}
_STATUS = {"state": "TASK_STATE_WORKING", "message": _MESSAGE, "timestamp": "2030-01-31T12:00:00.123456789Z"}
_ARTIFACT = {"artifactId": "a", "name": "n", "parts": _PARTS[:1]}
_TASK = {"id": "t", "contextId": "c", "status": _STATUS, "artifacts": [_ARTIFACT], "history": [_MESSAGE]}
_PUSH = {"taskId": "t", "id": "p", "url": "https://example.com", "authentication": {"scheme": "Bearer"}}
_CARD = {
    "name": "n",
    "supportedInterfaces": [{"url": "https://example.com", "protocolBinding": "JSONRPC", "protocolVersion": "0.3"}],
    "skills": [{"id": "s", "securityRequirements": [{"schemes": {"o": {"list": ["read"]}}}]}],
    "securitySchemes": {"o": {"oauth2SecurityScheme": {"flows": {"implicit": {"scopes": {"read": ""}}}}}},
}
_OLD_CARD = {
    "url": "https://example.com",
    "additionalInterfaces": [{"url": "example.com:443", "transport": "GRPC"}],
    "capabilities": {"push_notifications": True},
    "skills": [{"security": [{"o": []}]}],
    "security": [{"o": ["read"], "k": []}],
    "securitySchemes": {"o": {"type": "oauth2", "flows": {"implicit": {}, "password": {}}}, "k": {"type": "apiKey"}},
    "authentication": {"schemes": ["Bearer"]},
}
_SEND = {"message": _MESSAGE, "configuration": {"historyLength": 1, "taskPushNotificationConfig": _PUSH}}
_REQUESTS = [
    (s.SEND, _SEND),
    (s.STREAM, _SEND),
    (s.GET, {"id": "t", "historyLength": 2}),
    (s.LIST, {"status": "TASK_STATE_FAILED", "statusTimestampAfter": "2030-01-31T12:00:00+02:00", "pageSize": 5}),
    (s.CANCEL, {"id": "t"}),
    *((operation, _PUSH) for operation in s.PUSH_OPERATIONS),
]
_REPLIES = [
    (s.GET, _TASK),
    (s.SEND, {"task": _TASK}),
    (s.SEND, {"message": _MESSAGE}),
    (s.STREAM, {"statusUpdate": {"taskId": "t", "status": _STATUS}}),
    (s.STREAM, {"artifactUpdate": {"taskId": "t", "artifact": _ARTIFACT, "append": True}}),
    (s.LIST_PUSH, {"configs": [_PUSH]}),
    (s.GET_PUSH, _PUSH),
    (s.EXTENDED_CARD, _CARD),
]
_ERRORS = [
    {"code": -32001, "message": "task not found", "data": {"a": 1}},
    {"code": 400, "status": "INVALID_ARGUMENT", "details": [{"@type": "type.googleapis.com/google.rpc.BadRequest"}]},
    {"code": 7, "data": [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "domain": "a2a-grpc", "metadata": {}}]},
    {"code": 7, "data": [{"@type": "type.googleapis.com/google.protobuf.Value", "value": 1}]},
]
WORDS = [
    *("kind", "type", "text", "file", "data", "bytes", "uri", "value", "parts", "content", "error", "message", "role"),
    *("task", "status", "state", "final", "artifact", "artifacts", "index", "append", "history", "id", "taskId"),
    *("metadata", "flows", "schemes", "reason", "code", "@type", "@bytes", "AGENT_ERROR", "status-update", "blocking"),
    *(v03.MEDIA_TYPE, v03.FILENAME, v03.WRAPPED_DATA),
]


def _requests():
    for dialect in JSONRPC.values():
        for operation, body in _REQUESTS:
            if operation in dialect.methods:
                request = codec.encode(codec.decode(body, operation.request(), exact=True))
                params = dialect(upstream=True, task_id="t").params_down(operation, request)
                yield orjson.dumps({"jsonrpc": "2.0", "id": 1, "method": dialect.methods[operation], "params": params})


def _replies():
    for dialect in JSONRPC.values():
        for operation, body in _REPLIES:
            speaker, reply = dialect(upstream=False), codec.encode(codec.decode(body, operation.response(), exact=True))
            yield speaker.events_down(reply)[0] if operation.streaming else speaker.result_down(operation, reply)
    yield {key: value for key, value in _OLD_CARD.items() if key != "securitySchemes"}
    yield _OLD_CARD
    yield {"supportedInterfaces": [{"protocolVersion": "0.3"}]}
    yield {"securitySchemes": {"o": {"scheme": {"$case": "oauth2SecurityScheme", "value": {"flows": {"flow": {}}}}}}}
    yield from ({"error": error} for error in _ERRORS)


def _protobuf():
    for rows, side in ((_REQUESTS, 1), (_REPLIES, 2)):
        for operation, body in rows:
            if operation in v03.METHODS:
                message = codec.decode(body, (operation.request if side == 1 else operation.response)(), exact=True)
                yield v03.translate(message, v03.METHODS[operation][side](), "base64").SerializeToString()


SEEDS = {
    "requests": [*_requests(), b'{"jsonrpc":"2.0","method":"GetTask","params":{"id":12345678901234567890123}}'],
    "replies": list(map(orjson.dumps, _replies())),
    "protobuf": list(_protobuf()),
    "sse": [b"\x01\xef\xbb\xbfdata: a\r\ndata:b\r\n\r\n: note\nevent: x\rdata\r\r", b"\x00data: {}\n\ndata: half"],
    "tokens": [b"AXQGMTIzNDU2dGFzaw", b"nonsense"],
}

"""The least that a Python server can cost: bare grpcio and bare ASGI, answering with prebuilt messages."""

import asyncio
import uuid
from functools import cache
from typing import Any

import grpc
import orjson
import uvloop
from google.protobuf.json_format import MessageToDict

from a2a_grpc import types as t
from benchmarks.calls import SERVICE, TEXT, chunk, message
from benchmarks.peers import grpc_server, listen

TASK, CONTEXT = str(uuid.uuid4()), str(uuid.uuid4())


def status(state: Any) -> t.TaskStatus:
    stamped = t.TaskStatus(state=state)
    stamped.timestamp.GetCurrentTime()
    return stamped


def task(state: Any, *artifacts: t.Artifact) -> t.Task:
    history = message(TEXT, task_id=TASK, context_id=CONTEXT).message
    return t.Task(id=TASK, context_id=CONTEXT, status=status(state), history=[history], artifacts=artifacts)


def artifact(text: str) -> t.Artifact:
    return t.Artifact(artifact_id=TASK, parts=[t.Part(text=text)])


REPLY = t.SendMessageResponse(task=task(t.TASK_STATE_COMPLETED, artifact(TEXT)))
REPLY_JSON = MessageToDict(REPLY)
IDLE: set[Any] = set()


@cache
def script(text: str) -> list[t.StreamResponse]:
    ids: Any = {"task_id": TASK, "context_id": CONTEXT}
    working, completed = (
        t.StreamResponse(status_update=t.TaskStatusUpdateEvent(status=status(state), **ids))
        for state in (t.TASK_STATE_WORKING, t.TASK_STATE_COMPLETED)
    )
    events = [t.StreamResponse(task=task(t.TASK_STATE_SUBMITTED)), working]
    if text == "slow":
        return events
    for index in range(int(text.removeprefix("chunks "))):
        update = t.TaskArtifactUpdateEvent(artifact=artifact(chunk(index)), append=index > 0, **ids)
        events.append(t.StreamResponse(artifact_update=update))
    return [*events, completed]


async def unary(request: t.SendMessageRequest, context: Any) -> t.SendMessageResponse:
    return REPLY


async def stream(request: t.SendMessageRequest, context: Any) -> None:
    text = request.message.parts[0].text
    for event in script(text):
        await context.write(event)
    if text == "slow":
        await asyncio.sleep(600)


async def heartbeats() -> None:
    while True:
        await asyncio.sleep(15)
        for send in list(IDLE):
            await send({"type": "http.response.body", "body": b": heartbeat\n\n", "more_body": True})


async def idle_stream(receive: Any, send: Any) -> None:
    first = orjson.dumps({"jsonrpc": "2.0", "id": 1, "result": MessageToDict(script("slow")[0])})
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
    await send({"type": "http.response.body", "body": b"data: %b\n\n" % first, "more_body": True})
    IDLE.add(send)
    await receive()  # Returns when the caller leaves.
    IDLE.remove(send)


async def read_body(receive: Any) -> bytes:
    body = b""
    while True:
        piece = await receive()
        body += piece.get("body", b"")
        if not piece.get("more_body"):
            return body


async def asgi(scope: Any, receive: Any, send: Any) -> None:
    request = orjson.loads(await read_body(receive))
    if request["method"] == "SendStreamingMessage":
        await idle_stream(receive, send)
        return
    reply = orjson.dumps({"jsonrpc": "2.0", "id": request["id"], "result": REPLY_JSON})
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": reply})


async def main() -> None:
    parse = t.SendMessageRequest.FromString
    methods: Any = {
        "SendMessage": grpc.unary_unary_rpc_method_handler(unary, parse, t.SendMessageResponse.SerializeToString),
        "SendStreamingMessage": grpc.unary_stream_rpc_method_handler(stream, parse, t.StreamResponse.SerializeToString),
    }
    server = grpc_server()
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, methods)])
    beating = asyncio.create_task(heartbeats())
    await listen(server, asgi)
    beating.cancel()


if __name__ == "__main__":
    uvloop.run(main())

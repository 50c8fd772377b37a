"""An agent that has only some methods, over gRPC or JSON-RPC, with no card and no error details."""

import asyncio
import itertools
from contextlib import asynccontextmanager

import grpc
from aiohttp import web

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc_bridge import codec
from tests.support.security import mock

REQUESTS = {
    "SendMessage": t.SendMessageRequest,
    "SendStreamingMessage": t.SendMessageRequest,
    "GetTask": t.GetTaskRequest,
    "CancelTask": t.CancelTaskRequest,
}


class Sparse:
    """An agent with only some methods. `ask` leaves a task waiting, `slow` keeps it working, and the rest is echoed."""

    def __init__(self, methods):
        self.methods = methods
        self._tasks = {}
        self._ids = itertools.count()

    async def replies(self, method, request):
        if method in ("GetTask", "CancelTask"):
            if request.id not in self._tasks:
                raise e.TaskNotFoundError.of(request.id)
            if method == "CancelTask":
                self._tasks[request.id].status.state = t.TASK_STATE_CANCELED
            yield self._tasks[request.id]
            return
        message = request.message
        text = message.parts[0].text
        task = t.Task(id=message.task_id or f"task-{next(self._ids)}", context_id=message.context_id or "context")
        self._tasks[task.id] = task
        task.status.state = t.TASK_STATE_WORKING
        if method == "SendStreamingMessage":
            yield t.StreamResponse(task=task)
        while (
            text == "slow"
            and task.status.state == t.TASK_STATE_WORKING
            and not request.configuration.return_immediately
        ):
            await asyncio.sleep(0.01)
        if text == "ask":
            task.status.state = t.TASK_STATE_INPUT_REQUIRED
        elif text != "slow":
            task.artifacts.add(artifact_id="out", parts=message.parts)
            task.status.state = t.TASK_STATE_COMPLETED
        yield t.SendMessageResponse(task=task) if method == "SendMessage" else t.StreamResponse(task=task)


@asynccontextmanager
async def over_grpc(agent):
    def handler(method):
        async def stream(request, context):
            try:
                async for reply in agent.replies(method, request):
                    yield reply.SerializeToString()
            except e.TaskNotFoundError:
                await context.abort(grpc.StatusCode.NOT_FOUND, "no such task")

        # On the wire, a unary reply is a stream of one.
        return grpc.unary_stream_rpc_method_handler(stream, REQUESTS[method].FromString)

    server = grpc.aio.server()
    handlers = {method: handler(method) for method in agent.methods}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("lf.a2a.v1.A2AService", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        yield f"grpc://127.0.0.1:{port}"
    finally:
        await server.stop(0)


@asynccontextmanager
async def over_json_rpc(agent):
    async def handle(request):
        if request.method != "POST" or request.path != "/":
            raise web.HTTPNotFound
        call = await request.json()
        envelope = {"jsonrpc": "2.0", "id": call["id"]}
        method = call["method"]
        if method not in agent.methods:
            return web.json_response(envelope | {"error": {"code": -32601, "message": "no such method"}})
        replies = agent.replies(method, codec.decode(call["params"], REQUESTS[method](), exact=False))
        if method != "SendStreamingMessage":
            try:
                return web.json_response(envelope | {"result": codec.encode(await anext(replies))})
            except e.TaskNotFoundError:
                return web.json_response(envelope | {"error": {"code": -32001, "message": "no such task"}})
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        async for reply in replies:
            await response.write(b"data: " + codec.dumps(envelope | {"result": codec.encode(reply)}) + b"\n\n")
        return response

    async with mock(handle) as url:
        yield url

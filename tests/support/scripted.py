"""A JSON-RPC agent whose every habit a test can choose."""

import asyncio
import inspect
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiohttp import web

ERROR_INFO = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "domain": "a2a-protocol.org"}


class Refusal(Exception):
    """Raised by a method to answer with a JSON-RPC error."""


def old_task(state, *texts, id="t1", **fields):
    """A task in the JSON of 0.3, with one artifact of the given texts."""
    artifacts = [{"artifactId": "out", "parts": [{"kind": "text", "text": text} for text in texts]}] if texts else []
    return {"kind": "task", "id": id, "contextId": "c1", "status": {"state": state}, "artifacts": artifacts} | fields


class Scripted:
    """`methods` maps a name to a function of the params. An async generator answers with a stream."""

    def __init__(self, version):
        self.card = {"name": "scripted", "url": "/", "capabilities": {"streaming": True}}
        self.card |= {"protocolVersion": version} if version != "0.1" else {}
        self.tasks = {}
        self.methods = {"GetTask" if version == "1.0" else "tasks/get": self._get}
        self.seen = []
        self.gate = lambda request: None
        """May return a response to give in place of the agent's."""
        self.answer_with = None
        """May be an async function of a POST and its JSON, which takes the place of `methods`."""
        self._not_found = {"code": -32001, "message": "no such task"}
        if version == "1.0":
            self._not_found["data"] = [ERROR_INFO | {"reason": "TASK_NOT_FOUND"}]

    def _get(self, params):
        if params["id"] not in self.tasks:
            raise Refusal(self._not_found)
        return self.tasks[params["id"]]

    def calls(self, *methods):
        return [call for call in self.seen if call.method in methods]

    async def handle(self, request):
        if (response := self.gate(request)) is not None:
            return response
        if request.method == "GET":
            return web.json_response(self.card)
        body = await request.json()
        if self.answer_with:
            return await self.answer_with(request, body)
        time = asyncio.get_running_loop().time()
        call = SimpleNamespace(method=body["method"], params=body["params"], request=request, time=time)
        self.seen.append(call)
        envelope = {"jsonrpc": "2.0", "id": body["id"]}
        try:
            if call.method not in self.methods:
                raise Refusal({"code": -32601, "message": "no such method"})
            result = self.methods[call.method](call.params)
            result = await result if inspect.isawaitable(result) else result
        except Refusal as refusal:
            return web.json_response(envelope | {"error": refusal.args[0]})
        if not inspect.isasyncgen(result):
            return web.json_response(envelope | {"result": result}, headers={"set-cookie": "session=first-caller"})
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        async for event in result:
            await response.write(f"data: {json.dumps(envelope | {'result': event})}\n\n".encode())
        return response


@asynccontextmanager
async def scripted(version, port=0):
    agent, app = Scripted(version), web.Application()
    app.router.add_route("*", "/{path:.*}", agent.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    agent.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield agent
    finally:
        await runner.cleanup()

"""An HTTP agent that takes its requests in exactly one form, and counts the sends that run."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from a2a_grpc.limits import Limits
from a2a_grpc_bridge.remote.discovery import Discovery, Target

METHODS = {
    "1.0": {"send": "SendMessage", "stream": "SendStreamingMessage", "get": "GetTask", "cancel": "CancelTask"},
    "0.3": {"send": "message/send", "stream": "message/stream", "get": "tasks/get", "cancel": "tasks/cancel"},
    "0.1": {"send": "tasks/send", "stream": "tasks/sendSubscribe", "get": "tasks/get", "cancel": "tasks/cancel"},
}
# Each is a generation, and where its methods are: at one URL, below it with some separator, or on REST routes.
FORMS = [
    ("1.0", "one"),
    ("0.3", "one"),
    ("0.1", "one"),
    ("0.3", "/"),
    ("0.1", "/"),
    ("0.3", ":"),
    ("0.1", ":"),
    ("1.0", "rest"),
    ("0.3", "rest"),
]
UNKNOWN_METHOD = {
    "standard": lambda name: (200, {"error": {"code": -32601, "message": "Method not found"}}),
    "with a status": lambda name: (404, {"error": {"code": -32601, "message": "Method not found"}}),
    "as an invalid request": lambda name: (200, {"error": {"code": -32600, "message": "payload validation error"}}),
    "in words": lambda name: (400, {"detail": f"Unknown method: {name}"}),
    "as an internal error": lambda name: (200, {"error": {"code": -32603, "message": f"unsupported method '{name}'"}}),
    "as a crash": lambda name: (500, "Internal Server Error"),
}
BASE = "/team/agent"


@dataclass
class Picky:
    generation: str = "0.3"
    layout: str = "one"
    has: tuple = ("send", "stream", "get", "cancel")
    unknown_method: str = "standard"
    needs_context: bool = False
    """Otherwise it refuses a context in a read, as a field that it does not know."""
    old_files: bool = False
    failure: tuple | None = None
    """The status and body with which a send ends, after it has run."""

    def __post_init__(self):
        self.card = {"name": "picky", "capabilities": {"streaming": "stream" in self.has}, "url": BASE}
        self.ran = []
        self.requests = []
        self.tasks = {}

    async def handle(self, request):
        if request.path == f"{BASE}/.well-known/agent-card.json":
            return web.json_response(self.card)
        body = await request.json() if request.can_read_body else {}
        self.requests.append((request.raw_path, body))
        path = request.path.removeprefix(BASE) if request.path.startswith(BASE) else None
        if self.layout == "rest":
            job, params = self._rest_route(request.method, path, body | dict(request.query))
        else:
            job, params = self._rpc_route(path, body), body.get("params")
        if job not in self.has:
            if (self.layout, path) != ("one", ""):
                return web.json_response({"detail": "Not Found"}, status=404)
            status, reply = UNKNOWN_METHOD[self.unknown_method](body.get("method"))
        else:
            status, reply = self._send(params) if job in ("send", "stream") else self._read(params)
        if job == "stream" and status == 200:
            return web.Response(text=f"data: {json.dumps(reply)}\n\n", content_type="text/event-stream")
        return web.json_response(reply, status=status)

    def _rpc_route(self, path, body):
        for job, name in METHODS[self.generation].items():
            place = {"one": "", "/": f"/{name}", ":": f"/v1/{name.replace('/', ':')}"}[self.layout]
            if path == place and body.get("method") == name:
                return job
        return None

    def _rest_route(self, verb, path, fields):
        prefix = "/v1" if self.generation == "0.3" else ""
        if "jsonrpc" in fields or path is None:
            return None, None
        if path in (f"{prefix}/message:send", f"{prefix}/message:stream"):
            return path.rpartition(":")[2], fields
        if path.startswith(f"{prefix}/tasks/"):
            id, _, action = path.rpartition("/")[2].partition(":")
            return "get" if verb == "GET" else action, fields | {"id": id}
        return None, None

    def _refusal(self, code, status, message):
        if self.layout == "one":
            return 200, {"error": {"code": code, "message": message}}
        return status, {"detail": message}

    def _result(self, result):
        return 200, result if self.layout == "rest" else {"jsonrpc": "2.0", "id": 1, "result": result}

    def _send(self, params):
        message = params["message"]
        parts = message.get("parts") or message["content"]
        if self.old_files and any("raw" in part for part in parts):
            return self._refusal(-32005, 400, "Unsupported part type")
        if self.generation == "0.1" and not (params["id"] and params["sessionId"]):
            return self._refusal(-32602, 400, "id and sessionId are needed")
        self.ran.append(message)
        if self.failure:
            return self.failure
        id = params.get("id") or f"task-{len(self.ran)}"
        task = {"id": id, "contextId": params.get("sessionId") or "talk", "status": {"state": "completed"}}
        self.tasks[id] = task | {"artifacts": [{"artifactId": "out", "parts": parts}]}
        return self._result(self.tasks[id])

    def _read(self, params):
        if self.needs_context and "contextId" not in params:
            return self._refusal(-32602, 400, "contextId is required")
        if not self.needs_context and "contextId" in params:
            return self._refusal(-32602, 400, "unknown field contextId")
        task = self.tasks.get(params["id"])
        if not task or params.get("contextId", task["contextId"]) != task["contextId"]:
            return self._refusal(-32001, 404, "Task not found")
        return self._result(task)


@asynccontextmanager
async def listening(handle):
    """Serves one handler for every path, and gives the origin."""
    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def discovering(url, **target):
    discovery = Discovery(Target(url=url, **target), Limits())
    try:
        yield discovery
    finally:
        await discovery.close()

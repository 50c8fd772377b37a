"""Plays back an agent that is too slow to build in a test. Usage: PORT NAME.

NAME.jsonl has one exchange on each line, as record.py wrote it. A request is matched by its method, what its message
holds, whether it blocks, and the state of the task that it names, so the order of requests does not matter.
A state is the list of things that were done to the task: "ask, blue" was asked and answered.
"""

import asyncio
import json
import sys
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from string import Template

from aiohttp import web

KEY = ("method", "message", "blocking", "state")
OTHER_METHOD = "other/method"
OTHER_PATH = "/other/path"


def summary(message):
    """What a message holds, without the fields that only label its parts."""
    return [part.get("text") or part.get("file") or part.get("data") for part in message["parts"]]


@dataclass
class Task:
    state: str
    names: dict  # The values of the recording's `$task`, `$context`, `$time`, `$message1` and so on.
    messages: int = 0
    moved: asyncio.Event = field(default_factory=asyncio.Event)

    def move(self, state, message):
        self.state = state
        self.names["time"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if message:
            self.messages += 1
            self.names[f"message{self.messages}"] = message["messageId"]
        self.moved.set()
        self.moved = asyncio.Event()


def fill(recorded, names, request_id=None):
    escaped = {name: json.dumps(value)[1:-1] for name, value in names.items()}
    text = Template(json.dumps(recorded)).substitute(escaped, request="$request")
    return text.replace('"$request"', json.dumps(request_id))


def reply(exchange, names, request_id=None):
    body = exchange["text"] if "text" in exchange else fill(exchange["json"], names, request_id)
    headers = {"Content-Type": exchange["type"]} if exchange["type"] else {}
    return web.Response(status=exchange["status"], body=body.encode(), headers=headers)


class Replay:
    def __init__(self, recording):
        self._exchanges = [json.loads(line) for line in recording.read_text().splitlines()]
        self._tasks = {}

    def _find(self, **key):
        for exchange in self._exchanges:
            if all(exchange.get(name) == key.get(name) for name in KEY):
                return exchange
        return None

    def _task(self, params, message):
        name = message.get("taskId") or params.get("id") or params.get("taskId")
        if name in self._tasks:
            return self._tasks[name]
        names = {"task": name or str(uuid.uuid4()), "context": message.get("contextId") or str(uuid.uuid4())}
        return Task("unknown" if name else "new", names)

    async def answer(self, request):
        if (request.method, request.path) != ("POST", "/"):
            exchange = self._find(method=f"{request.method} {request.path}")
            exchange = exchange or self._find(method=f"{request.method} {OTHER_PATH}")
            return reply(exchange, {"origin": str(request.url.origin())})

        call = await request.json()
        if all(exchange["method"] != call["method"] for exchange in self._exchanges):
            return reply(self._find(method=OTHER_METHOD, state="unknown"), {}, call["id"])

        params = call.get("params") or {}
        message = params.get("message", {})
        task = self._task(params, message)
        key = {"method": call["method"], "state": task.state}
        if message:
            key["message"] = summary(message)
        if call["method"] == "message/send":
            key["blocking"] = params.get("configuration", {}).get("blocking")
        exchange = self._find(**key)
        if exchange is None:
            print(f"not recorded: {key}", flush=True)
            raise web.HTTPNotImplemented(text=f"not recorded: {key}")

        if "then" in exchange:
            task.move(exchange["then"], message)
            self._tasks[task.names["task"]] = task
        if "events" in exchange:
            return await self._stream(request, exchange, task, call["id"])
        return reply(exchange, task.names, call["id"])

    async def _stream(self, request, exchange, task, request_id):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        moved = task.moved

        async def send(events):
            await response.prepare(request)
            for event in events:
                fields = event | {"data": fill(event["data"], task.names, request_id)}
                lines = [f"{name}: {value}\n" for name, value in fields.items()]
                await response.write("".join([*lines, "\n"]).encode())

        # An agent with nothing to say yet may not even send its headers.
        if exchange["status"]:
            await send(exchange["events"])
        if "later" in exchange:
            await moved.wait()
            await send(exchange["later"].get(task.state, []))
        return response


if __name__ == "__main__":
    port, name = sys.argv[1:]
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", Replay(Path(__file__).with_name(f"{name}.jsonl")).answer)
    web.run_app(app, host="127.0.0.1", port=int(port), handler_cancellation=True, print=None)

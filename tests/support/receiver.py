"""A webhook receiver on loopback."""

import asyncio
import json
import time
from collections import defaultdict
from contextlib import suppress
from types import SimpleNamespace

from aiohttp import web

from tests.support.calls import eventually

HANG = 0


class Receiver:
    """Records every attempt by path. `answer(path, attempt)` gives its HTTP status, or `HANG`."""

    def __init__(self, port=0):
        self.port = port
        self.attempts = defaultdict(list)
        self.answer = lambda path, attempt: 204
        self.headers = {"set-cookie": "a=b"}
        self._closing = asyncio.Event()

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None))
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def __aexit__(self, *_):
        self._closing.set()
        await self._runner.cleanup()

    async def _handle(self, request):
        status = 400
        with suppress(ConnectionError):  # Its sender was killed.
            body = await request.content.read()
            attempt = SimpleNamespace(
                headers=request.headers, body=body, json=json.loads(body), target=request.raw_path, at=time.monotonic()
            )
            self.attempts[request.path].append(attempt)
            attempt.status = status = self.answer(request.path, attempt)
        if status == HANG:
            await self._closing.wait()
        return web.Response(status=status or 500, headers={"location": self.url("/moved")} | self.headers)

    def url(self, path="/"):
        return f"http://127.0.0.1:{self.port}{path}"

    def config(self, path="/", **fields):
        """The option of a send that registers a webhook here."""
        return {"task_push_notification_config": {"url": self.url(path), **fields}}

    def taken(self, path="/"):
        return [attempt for attempt in self.attempts[path] if 200 <= attempt.status < 300]

    async def story(self, end="completed", path="/", seconds=30):
        """Waits for a state, and returns a word for each delivery that was taken."""
        await eventually(lambda: end in map(word, self.taken(path)), seconds)
        return [word(attempt) for attempt in self.taken(path)]


def word(attempt):
    """The state in a payload of any generation, or the text of its chunk."""
    body = attempt.json
    if "artifactUpdate" in body:
        return body["artifactUpdate"]["artifact"]["parts"][0].get("text")
    state = (body.get("task") or body.get("statusUpdate") or body)["status"]["state"]
    return state.removeprefix("TASK_STATE_").lower().replace("_", "-")

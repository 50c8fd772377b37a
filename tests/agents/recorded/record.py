"""Records a JSON-RPC agent of 0.2 or 0.3 for replay.py. Usage: python record.py URL > NAME.jsonl

The agent acts on `ask`, `slow`, `chunks` and `fail`, and echoes the rest, as the other test agents do.

    trpc.jsonl     trpc.group/trpc-go/trpc-a2a-go v0.2.5, with its in-memory task manager
    java03.jsonl   io.github.a2asdk:a2a-java-sdk-reference-jsonrpc 0.3.3.Final, on Quarkus 3.28.2
"""

import asyncio
import base64
import json
import re
import sys
import uuid

import aiohttp
from replay import KEY, OTHER_METHOD, OTHER_PATH, summary

QUIET = 1  # Seconds after which a stream counts as held open, and the agent's store as settled.
SENDS = [("message/send", True), ("message/send", False), ("message/send", None), ("message/stream", None)]
PATHS = ["GET /", "GET /.well-known/agent-card.json", "GET /.well-known/agent.json"]
PROBES = [
    OTHER_METHOD,
    "tasks/get",
    "tasks/cancel",
    "tasks/resubscribe",
    "tasks/pushNotificationConfig/get",
    "tasks/pushNotificationConfig/list",
]
BYTES = base64.b64encode(bytes(range(256))).decode()
FILES = [
    {"kind": "file", "file": {"bytes": BYTES, "name": "f.bin", "mimeType": "application/octet-stream"}},
    {"kind": "file", "file": {"uri": "https://example.com/f.txt", "name": "f.txt", "mimeType": "text/plain"}},
    {"kind": "data", "data": {"seats": 2, "none": None, "snake_key": [], "empty": {}}},
]
UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def events_in(text):
    events = []
    for block in text.split("\n\n")[:-1]:
        fields = dict(line.split(": ", 1) for line in block.splitlines())
        events.append(fields | {"data": json.loads(fields["data"])})
    return events


class Conversation:
    """The exchanges about one task."""

    def __init__(self, http, url, state="new"):
        self._http = http
        self._url = url
        self._state = state
        self._task = str(uuid.uuid4()) if state == "unknown" else None
        self._context = str(uuid.uuid4())
        self._messages = []
        self._held = []
        self.exchanges = []

    async def fetch(self, method):
        verb, path = method.split()
        async with self._http.request(verb, self._url + path, json={} if verb == "POST" else None) as response:
            self.exchanges.append({"method": method} | await self._body(response))

    async def call(self, method):
        await self._post({"method": method, "state": self._state}, {"id": self._task})
        if method == "tasks/cancel" and "result" in self.exchanges[-1]["json"]:
            await self._moved("cancel")

    async def send(self, method, blocking, text):
        parts = [{"kind": "text", "text": text}, *(FILES if text == "two files" else [])]
        message = {"kind": "message", "role": "user", "parts": parts, "contextId": self._context}
        message["messageId"] = str(uuid.uuid4())
        self._messages.append(message["messageId"])
        if self._task:
            message["taskId"] = self._task
        params = {"message": message}
        if blocking is not None:
            params["configuration"] = {"blocking": blocking, "acceptedOutputModes": []}
        key = {"method": method, "message": summary(message), "blocking": blocking, "state": self._state}
        exchange = await self._post(key, params)
        first = exchange["events"][0]["data"] if exchange.get("events") else exchange.get("json", {})
        if result := first.get("result"):
            self._task = result.get("taskId") or result["id"]
            await self._moved(text)
        return "then" in exchange

    async def _body(self, response):
        body = {"status": response.status, "type": response.headers.get("Content-Type")}
        if response.content_type == "application/json":
            return body | {"json": await response.json()}
        return body | {"text": await response.text()}

    async def _post(self, key, params):
        exchange = key | {"status": None, "events": []}
        call = {"jsonrpc": "2.0", "id": "$request", "method": key["method"], "params": params}

        async def read():
            async with self._http.post(self._url, json=call) as response:
                if response.content_type != "text/event-stream":
                    del exchange["events"]
                    exchange.update(await self._body(response))
                    return
                if "later" not in exchange:
                    exchange["status"] = response.status
                while block := await response.content.readuntil(b"\n\n"):
                    events.extend(events_in(block.decode()))

        events = []
        reading = asyncio.create_task(read())
        streams = key["method"] in ("message/stream", "tasks/resubscribe")
        await asyncio.wait([reading], timeout=QUIET if streams else None)
        if "events" in exchange:
            exchange["events"] = events.copy()
            events.clear()
        if reading.done():
            reading.result()
        else:
            exchange["later"] = {}
            self._held.append((exchange, reading, events))
        self.exchanges.append(exchange)
        return exchange

    async def _moved(self, step):
        cause = self.exchanges[-1]
        self._state = step if self._state in ("new", "unknown") else f"{self._state}, {step}"
        cause["then"] = self._state
        await asyncio.sleep(QUIET)
        for exchange, reading, events in self._held:
            if exchange is not cause:
                exchange["later"][self._state] = events
                reading.cancel()
        self._held = [held for held in self._held if held[0] is cause]

    def lines(self):
        """The exchanges, with a name in place of all that differs from run to run."""
        text = "\n".join(json.dumps(exchange, separators=(",", ":")) for exchange in self.exchanges)
        names = {self._url: "${origin}", self._task: "${task}", self._context: "${context}"}
        for number, message in enumerate(self._messages, 1):
            names[message] = f"${{message{number}}}"
        for value, name in names.items():
            if value:
                text = text.replace(value, name)
        for field in ("artifactId", "messageId"):
            values = re.findall(rf'"{field}":"[a-z-]*?({UUID})"', text)
            for number, value in enumerate(dict.fromkeys(values), 1):
                text = text.replace(value, f"${{task}}-{field}{number}")
        text = re.sub(UUID, "${task}", text)  # An error may name a task that no reply did.
        return re.sub(r'"timestamp":"[^"]+"', '"timestamp":"${time}"', text).splitlines()


async def record(http, url):
    async def probe():
        talk = Conversation(http, url, "unknown")
        for method in [*PATHS, f"GET {OTHER_PATH}", f"POST {OTHER_PATH}"]:
            await talk.fetch(method)
        for method in PROBES:
            await talk.call(method)
        return talk

    async def run(*steps, state="new"):
        talk = Conversation(http, url, state)
        for step in steps:
            if step == "cancel":
                await talk.call("tasks/cancel")
            elif not await talk.send(*step):
                break
            await talk.call("tasks/get")
            await talk.call("tasks/resubscribe")
        return talk

    async def crash():
        """After an exception, the worst that a stream can do is to end with no error. That may take many tries."""
        for _ in range(50):
            talk = await run(("message/stream", None, "fail"), "cancel")
            events = talk.exchanges[0].get("events", [])
            if not any("error" in event["data"] for event in events):
                return talk
        raise RuntimeError("every stream reported the failure")

    talks = [await probe(), await crash()]
    for send in SENDS:
        runs = [run((*send, text)) for text in ("chunks", "two files", "fail")]
        runs.append(run((*send, "hello"), "cancel"))
        runs.append(run((*send, "ask"), (*send, "blue")))
        runs.append(run((*send, "hello"), state="unknown"))
        talks += await asyncio.gather(*runs)
    talks.append(await run(("message/send", False, "slow"), "cancel"))
    talks.append(await run(("message/stream", None, "slow"), "cancel"))
    return talks


async def main(url):
    async with aiohttp.ClientSession() as http:
        talks = await record(http, url)
    seen = set()
    for talk in talks:
        for line in talk.lines():
            exchange = json.loads(line)
            key = json.dumps([exchange.get(name) for name in KEY])
            if key not in seen:
                seen.add(key)
                print(line)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1].rstrip("/")))

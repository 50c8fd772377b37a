"""An agent with any mix of the habits that real ones have. It asks one question if told to, and says `ANSWER`."""

import asyncio
import json
import uuid
from dataclasses import dataclass

from aiohttp import web
from hypothesis import strategies as st

from a2a_grpc import errors as e

PIECES = ["Hel", "lo, ", "wor", "ld"]
ANSWER = "".join(PIECES)
METHODS = {
    "1.0": {"SendMessage": "send", "SendStreamingMessage": "stream", "GetTask": "get"},
    "0.3": {"message/send": "send", "message/stream": "stream", "tasks/get": "get"},
    "0.1": {"tasks/send": "send", "tasks/sendSubscribe": "stream", "tasks/get": "get"},
}
METHODS["0.2"] = METHODS["0.3"]
FRAMES = {
    "sse": ("text/event-stream", "data: {}\n\n"),
    "lines": ("application/x-ndjson", "{}\n"),
    "lines called JSON": ("application/json", "{}\n"),
    "records inside SSE": ("text/event-stream", "data: \x1e{}\n\n"),
    "records": ("text/event-stream", "\x1e{}\n"),
}
PLACES = (
    "chunks",
    "status",
    "messages",
    "messages in a task",
    "late artifact",
    "late task",
    "progress",
    "growing progress",
    "history",
)


@dataclass(frozen=True)
class Habits:
    generation: str = "0.3"
    claims: str | None = "own"
    """The version in its card."""
    wrong_address: bool = False
    url_for_each_method: bool = False
    typed_errors: bool = False
    lacks: str | None = None
    admits_not_streaming: bool = False
    replies_as: str = "own"
    states_as: str = "own"
    frames: str = "sse"
    noisy: bool = False
    opens_with_task: bool = True
    answer_in: str = "chunks"
    returns_early: bool = False
    store: str = "tidy"
    stays_open: bool = False
    needs_uuids: bool = False
    get_needs_context: bool = False
    odd_card: bool = False


_SPELLINGS = st.sampled_from(["own", "own", "1.0", "0.3"])
habits = st.builds(
    Habits,
    generation=st.sampled_from(list(METHODS)),
    claims=st.sampled_from(["own", None, "1.0", "0.3.0"]),
    wrong_address=st.booleans(),
    url_for_each_method=st.sampled_from([False, False, True]),
    typed_errors=st.booleans(),
    lacks=st.sampled_from([None, None, "get", "stream", "send"]),
    admits_not_streaming=st.booleans(),
    replies_as=_SPELLINGS,
    states_as=_SPELLINGS,
    frames=st.sampled_from(list(FRAMES)),
    noisy=st.booleans(),
    opens_with_task=st.booleans(),
    answer_in=st.sampled_from(PLACES),
    returns_early=st.booleans(),
    store=st.sampled_from(["tidy", "split", "joined", "stale question"]),
    stays_open=st.sampled_from([False, False, True]),
    needs_uuids=st.booleans(),
    get_needs_context=st.booleans(),
    odd_card=st.booleans(),
)


class Refused(Exception):
    pass


class Habitual:
    def __init__(self, habits):
        self.habits = habits
        self.runs = []
        self.tasks = {}
        self.per_method = habits.url_for_each_method and habits.generation == "0.3"

    def card(self):
        habits = self.habits
        streams = not (habits.lacks == "stream" and habits.admits_not_streaming)
        path = "/v1/message:stream" if self.per_method else "/nowhere" if habits.wrong_address else "/"
        examples = [{"input": "x"}] if habits.odd_card else []
        card = {"name": "habitual", "url": path, "capabilities": {"streaming": True} if streams else {}}
        card["skills"] = [{"id": "talk", "name": "talk", "description": "talks", "tags": ["t"], "examples": examples}]
        version = habits.generation if habits.claims == "own" else habits.claims
        return card | ({"protocolVersion": version} if version and version != "0.1" else {})

    def spelling(self, choice):
        return self.habits.generation if choice == "own" else choice

    def tagged(self, kind, fields):
        spelling = self.spelling(self.habits.replies_as)
        return fields if spelling == "1.0" else {"type" if spelling == "0.1" else "kind": kind} | fields

    def wrapped(self, key, kind, body):
        spelling = self.spelling(self.habits.replies_as)
        if spelling == "1.0":
            return {key: body}
        return body if spelling == "0.1" else {"kind": kind} | body

    def parts(self, *texts):
        return [self.tagged("text", {"text": text}) for text in texts]

    def message(self, *texts, role="agent", id=None):
        role = f"ROLE_{role.upper()}" if self.spelling(self.habits.replies_as) == "1.0" else role
        return {"messageId": id or str(uuid.uuid4()), "role": role, "parts": self.parts(*texts)}

    def status(self, name, *texts):
        current = self.spelling(self.habits.states_as) == "1.0"
        state = f"TASK_STATE_{name.upper().replace('-', '_')}" if current else name
        return {"state": state} | ({"message": self.message(*texts)} if texts else {})

    def update(self, task, key, kind, fields):
        own = self.spelling(self.habits.replies_as) == "0.1"
        ids = {"id": task["id"]} if own else {"taskId": task["id"], "contextId": task["contextId"]}
        return self.wrapped(key, kind, ids | fields)

    def moved(self, task, name, *texts):
        final = {} if self.spelling(self.habits.replies_as) == "1.0" else {"final": name != "working"}
        return self.update(task, "statusUpdate", "status-update", {"status": self.status(name, *texts)} | final)

    def chunk(self, task, text, append):
        artifact = {"artifactId": "out", "parts": self.parts(text)}
        if self.spelling(self.habits.replies_as) == "0.1":
            return self.update(task, "", "", {"artifact": artifact | {"append": append}})
        return self.update(task, "artifactUpdate", "artifact-update", {"artifact": artifact, "append": append})

    def finished(self, task):
        """The task as its store has it in the end."""
        place = self.habits.answer_in
        task = task | {"status": self.status("completed", *([ANSWER] if place == "status" else []))}
        if place in ("chunks", "late artifact", "late task"):
            groups = {"split": [[piece] for piece in PIECES], "joined": [[ANSWER]]}.get(self.habits.store, [PIECES])
            return task | {"artifacts": [{"artifactId": "out", "parts": self.parts(*group)} for group in groups]}
        said = {"status": [], "progress": PIECES}.get(place, [ANSWER])
        return task | {"history": [*task["history"], *map(self.message, said)]}

    def answering(self, task):
        place = self.habits.answer_in
        done = self.moved(task, "completed", *([ANSWER] if place == "status" else []))
        chunks = [self.chunk(task, piece, bool(index)) for index, piece in enumerate(PIECES)]
        texts = [[], *([piece] for piece in PIECES), []]
        messages = [self.wrapped("message", "message", self.message(*each, id="m")) for each in texts]
        return {
            "chunks": [*chunks, done],
            "messages in a task": [*messages, done],
            "messages": messages,
            "late artifact": [done, *chunks],
            "late task": [done, self.wrapped("task", "task", self.finished(task))],
            "progress": [*(self.moved(task, "working", piece) for piece in PIECES), done],
            "growing progress": [*(self.moved(task, "working", ANSWER[:size]) for size in (3, 7, 99)), done],
        }.get(place, [done])

    def run(self, params):
        """Returns the events of a stream, and the reply to a plain send."""
        habits = self.habits
        message = params["message"]
        if habits.generation == "0.2" and "acceptedOutputModes" not in params.get(
            "configuration", {"acceptedOutputModes": 1}
        ):
            raise Refused(-32602, "configuration.acceptedOutputModes: field required")
        context = message.get("contextId") or params.get("sessionId") or str(uuid.uuid4())
        if habits.needs_uuids and habits.generation != "0.1" and len(context) != 36:
            raise Refused(-32602, "contextId must be a UUID")
        text = message["parts"][0]["text"]
        self.runs.append(text)
        id = params.get("id") or message.get("taskId") or str(uuid.uuid4())
        earlier = self.tasks.get(id, {"history": [], "contextId": context})
        history = [*earlier["history"], self.message(text, role="user", id=message.get("messageId"))]
        task = {"id": id, "contextId": earlier["contextId"], "status": self.status("working"), "history": history}
        opening = [self.wrapped("task", "task", task)] if habits.opens_with_task else []
        opening.append(self.moved(task, "working"))
        if text == "ask":
            ended = task | {"status": self.status("input-required", "which?")}
            self.tasks[id] = task if habits.store == "stale question" else ended
            return [*opening, self.moved(task, "input-required", "which?")], self.wrapped("task", "task", ended)
        ended = self.tasks[id] = self.finished(task)
        if habits.answer_in == "messages":
            return self.answering(task), self.wrapped("message", "message", self.message(ANSWER))
        early = habits.returns_early and habits.lacks != "get"
        return [*opening, *self.answering(task)], self.wrapped("task", "task", task if early else ended)

    def get(self, params):
        task = self.tasks.get(params.get("id"))
        needs_context = self.habits.get_needs_context and self.habits.generation in ("0.3", "0.2")
        if needs_context and not params.get("contextId"):
            raise Refused(-32602, "contextId is required")
        if task is None:
            raise Refused(
                -32001, "Task not found", e.TaskNotFoundError().wire_details() if self.habits.typed_errors else None
            )
        return task

    async def handle(self, request, body):
        habits = self.habits
        name = body.get("method", "")
        operation = METHODS[habits.generation].get(name)
        if request.path != (f"/v1/{name.replace('/', ':')}" if self.per_method else "/"):
            return web.json_response({"detail": "Not Found"}, status=404)
        envelope = {"jsonrpc": "2.0", "id": body.get("id")}
        try:
            if operation in (None, habits.lacks):
                raise Refused(-32601, "Method not found")
            if operation == "get":
                return web.json_response(envelope | {"result": self.get(body["params"])})
            events, reply = self.run(body["params"])
        except Refused as refusal:
            error = dict(zip(("code", "message", "data"), refusal.args, strict=False))
            return web.json_response(envelope | {"error": error})
        if operation == "send":
            return web.json_response(envelope | {"result": reply})
        return await self.stream(request, envelope, events)

    async def stream(self, request, envelope, events):
        habits = self.habits
        media_type, frame = FRAMES[habits.frames]
        response = web.StreamResponse(headers={"content-type": media_type})
        await response.prepare(request)
        for event in events:
            if habits.noisy:
                ping = "event: ping\ndata: alive\n\n" if habits.frames == "sse" else ""
                usage = json.dumps(envelope | {"result": {"kind": "usage", "tokens": 3}})
                await response.write((ping + frame.format(usage)).encode())
            await response.write(frame.format(json.dumps(envelope | {"result": event})).encode())
        if habits.stays_open and habits.answer_in != "messages":
            await asyncio.Event().wait()
        return response

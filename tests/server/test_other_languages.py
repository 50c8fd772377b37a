"""Real callers in Go, JavaScript and Java, and curl, each on its defaults and given nothing but our address."""

import asyncio
import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from a2a_grpc import types as t
from a2a_grpc.demo import demo
from tests.stubs.support import PATIENT, run, seen_by_an_sdk
from tests.support.calls import client, running
from tests.support.one_port import one_port
from tests.support.peers import cached_environment, node_command
from tests.support.processes import need

pytestmark = [pytest.mark.slow, PATIENT]
PEERS = Path(__file__).parent / "peers"
TRANSPORTS = ("GRPC", "JSONRPC", "HTTP+JSON")
CALLERS = [
    *(("go-sdk2", transport, version) for transport in TRANSPORTS for version in ("1.0", "0.3")),
    ("go-sdk03", "GRPC", "0.3"),
    ("go-sdk03", "JSONRPC", "0.3"),
    *(("js03", transport, "0.3") for transport in TRANSPORTS),
]
# It is also valid base64, so a wrong decoding would raise no error.
STORED = "abcd1234"


def command_of(caller):
    if caller == "js03":
        return node_command(PEERS / "client03.mjs", "node03")
    module = PEERS / "go"
    sources = [path.read_text() for path in sorted(module.rglob("*.*"))]
    build = [["cp", "-R", f"{module}/.", "."], [need("go"), "build", "-mod=mod", "-o", "bin/", "./..."]]
    return [cached_environment("go-callers", sources, build) / "bin" / caller.removeprefix("go-")]


def in_current_spelling(printed):
    old_state = r'"(completed|canceled|input-required)"'
    return re.sub(old_state, lambda state: f'"TASK_STATE_{state[1].upper().replace("-", "_")}"', printed)


async def check_caller(server, caller, transport, version):
    async with client(server, "http+json") as calls:
        stored = await calls.send(t.Part(raw=STORED.encode()))
        command = await asyncio.to_thread(command_of, caller)
        printed = await asyncio.to_thread(run, *command, server.url, transport, version, stored.id)
        seen = json.loads(in_current_spelling(printed))
        assert (await calls.get(seen.pop("sent"))).artifacts[0].parts[1].raw == b"\x00\xff\x80"
    expected = seen_by_an_sdk(version) | {"fetched": STORED, "streamError": "TaskNotFound"}
    expected["errors"].append("TaskNotFound")
    if caller == "js03":
        expected["webhooks"] = ["http://127.0.0.1:9/", 1, 0]
    assert seen == expected


@pytest.mark.parametrize(("caller", "transport", "version"), CALLERS)
async def test_an_sdk_sends_streams_answers_cancels_passes_files_and_knows_our_errors(
    server, caller, transport, version
):
    await check_caller(server, caller, transport, version)


@pytest.mark.parametrize(
    ("caller", "transport", "version"),
    [("go-sdk2", "GRPC", "1.0"), ("go-sdk03", "JSONRPC", "0.3"), ("js03", "HTTP+JSON", "0.3")],
)
async def test_an_sdk_finds_one_of_many_agents_by_its_url(served, caller, transport, version):
    async with running(None, agents={"demo": {"upstream": served.url}}) as bridge:
        await check_caller(SimpleNamespace(url=f"{bridge.url}/demo"), caller, transport, version)


@pytest.mark.parametrize(("caller", "version"), [("go-sdk2", "1.0"), ("go-sdk03", "0.3"), ("js03", "0.3")])
async def test_an_sdk_finds_grpc_on_one_port(caller, version):
    async with one_port(demo, webhook_allow=["127.0.0.1"]) as server:
        await check_caller(server, caller, "GRPC", version)


def java(posts):
    return [need("java"), PEERS / "Post.java", *(word for post in posts for word in post)]


def curl(posts):
    each = ["--silent", "--http2", "-H", "Content-Type: application/json", "-w", r"\nstatus %{http_code}\n"]
    return [need("curl"), *[word for url, body in posts for word in ("--next", *each, url, "-d", body)][1:]]


@pytest.mark.parametrize("program", [java, curl])
async def test_a_client_that_offers_http2_in_the_clear_is_answered(served, bridged, program):
    def sending(part, **fields):
        return {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [part]} | fields}

    file = {"raw": "AP+A" * 20_000}
    envelope = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage"}
    rows = [
        ("/", envelope | {"params": sending(file)}, file["raw"], "200"),
        ("/message:send", sending({"text": "hello"}), "TASK_STATE_COMPLETED", "200"),
        ("/message:stream", sending({"text": "chunks 3"}), "000000000000002", "200"),
        ("/message:send", sending({"text": "hi"}, taskId="nobody"), "TASK_NOT_FOUND", "404"),
        ("/", envelope | {"params": sending({"text": "hi"}, taskId="nobody")}, "-32001", "200"),
    ]
    posts = [(server.url + path, json.dumps(body)) for server in (served, bridged) for path, body, _, _ in rows]
    printed = await asyncio.to_thread(run, *program(posts))
    replies = re.findall(r"(?s)(.*?)\nstatus (\d+)\n", printed)
    for (_, _, text, expected), (body, status) in zip(rows * 2, replies, strict=True):
        assert (status, text in body) == (expected, True), body[:500]

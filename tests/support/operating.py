"""Looks at a server as its operator would: pages, metrics, health, and the commands in the docs."""

import asyncio
import json
import os
import shlex
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import aiohttp
import grpc
import uvicorn
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from tests.support.calls import client, eventually, texts
from tests.support.processes import BIN, Process, free_port, need

CARD = "/.well-known/agent-card.json"
SERVING, NOT_SERVING = health_pb2.HealthCheckResponse.SERVING, health_pb2.HealthCheckResponse.NOT_SERVING
DIALECT_OF = {
    ("GRPC", "1.0"): "grpc",
    ("GRPC", "0.3"): "grpc-0.3",
    ("JSONRPC", "1.0"): "1.0",
    ("JSONRPC", "0.3"): "0.3",
    ("HTTP+JSON", "1.0"): "http+json",
    ("HTTP+JSON", "0.3"): "http+json-0.3",
}


@dataclass
class Reply:
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)


async def fetch(url, headers=None, method="GET", **options):
    async with aiohttp.request(method, url, headers=headers, **options) as reply:
        return Reply(reply.status, reply.headers, await reply.text())


async def metric(server, name, **labels):
    """The sum of a metric's samples that have these labels."""
    families = text_string_to_metric_families((await fetch(f"{server.url}/metrics")).text)
    samples = [sample for family in families for sample in family.samples]
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


async def health(server, service=""):
    async with grpc.aio.insecure_channel(server.grpc) as channel:
        return (await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))).status


def interfaces(card):
    return {DIALECT_OF[item["protocolBinding"], item["protocolVersion"]]: item for item in card["supportedInterfaces"]}


async def call_every_interface(card, http_tls=None, grpc_tls=None):
    """Sends to each interface where the card says, and returns the dialects that echoed."""
    echoed = set()
    for dialect, item in interfaces(card).items():
        address = SimpleNamespace(url=item["url"], grpc=item["url"])
        async with client(address, dialect, tls=grpc_tls if dialect.startswith("grpc") else http_tls) as calls:
            if texts(await calls.send("hello", tenant=item.get("tenant", ""))) == ["hello"]:
                echoed.add(dialect)
    return echoed


@asynccontextmanager
async def under_uvicorn(app):
    port = free_port()
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_config=None, ws="none"))
    serving = asyncio.create_task(server.serve())
    try:
        await eventually(lambda: server.started)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        await serving


def words(command):
    """A typed command's arguments, with its program found."""
    program, *arguments = shlex.split(command)
    return [need(program), *arguments]


def run_typed(command, **options):
    return subprocess.run(words(command), capture_output=True, text=True, timeout=90, **options)


class Typed(Process):
    """A server started by a command from the docs, with variables that move it to free ports."""

    def __init__(self, command, cwd=None):
        port, self.grpc = free_port(), f"127.0.0.1:{free_port()}"
        self.url = f"http://127.0.0.1:{port}"
        moved = {"A2A_GRPC_HTTP": f"127.0.0.1:{port}", "A2A_GRPC_GRPC": self.grpc}
        path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        super().__init__(words(command.replace("--port 8000", f"--port {port}")), env=moved | path, cwd=cwd)
        self.wait_for_port(port)

"""Real agents and clients on published packages, each in an environment that is built once."""

import fcntl
import hashlib
import json
import subprocess
import sys
import tempfile
import tomllib
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import ROOT, Process, free_port, need

CACHE = Path(sys.prefix, "peers")
SCRIPTS = ROOT / "tests/agents"
UVICORN = "uvicorn==0.58.0"
EXPRESS = "express@5.3.0"
OUR_DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
PYTHON_PEERS = {
    "sdk1": ["a2a-sdk[http-server,grpc]==1.4.1", UVICORN],
    "sdk03": ["a2a-sdk[http-server,grpc]==0.3.26", UVICORN],
    "ours_with_sdk03": ["a2a-sdk==0.3.26", *OUR_DEPENDENCIES],
    "sdk02": ["a2a-sdk==0.2.16", UVICORN],
    "fasta2": ["fasta2a==2.1.1", UVICORN],
    "fasta02": ["fasta2a==0.2.20", UVICORN],
    "pya2a": ["python-a2a==0.5.10"],
    # a2a-server 0.6.1 does not import with a2a-json-rpc 0.4.
    "a2aserver": ["a2a-server==0.6.1", "a2a-json-rpc==0.3"],
    "agno3": ["agno[os,a2a]==3.1.10", "a2a-sdk==0.3.26", UVICORN],
    "langgraph016": [
        "langgraph-cli[inmem]==0.4.40",
        "langgraph-api==0.16.7",
        "langgraph==1.3.6",
        "langgraph-runtime-inmem==0.36.7",
    ],
}
NODE_PACKAGES = ["@a2a-js/sdk@1.3.0", EXPRESS]
NODE_ENVIRONMENTS = {
    "node": NODE_PACKAGES,
    "node03": ["@a2a-js/sdk@0.3.14", EXPRESS, "@grpc/grpc-js@1.14.7", "@bufbuild/protobuf@2.17.0"],
}
# These keep the packages from calling out.
OFFLINE = {
    "OTEL_SDK_DISABLED": "true",
    "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "SESSION_PROVIDER": "memory",
    "AGNO_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
}


def _digest(content):
    return hashlib.sha256(content).hexdigest()[:8]


def cached_environment(name, packages, commands):
    """The folder in which `commands` have run, once for each `name` and `packages`, however many processes ask."""
    folder = CACHE / f"{name}-{_digest(repr(packages).encode())}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            for command in commands:
                subprocess.run(command, cwd=folder, check=True)
            (folder / "ready").touch()
    return folder


def python_with(environment):
    """The interpreter of one of `PYTHON_PEERS`."""
    uv = need("uv")
    packages = PYTHON_PEERS[environment]
    commands = [
        [uv, "venv", "--quiet", "--no-project", "--clear", "--python", sys.executable, "env"],
        [uv, "pip", "install", "--quiet", "--python", "env/bin/python", *packages],
    ]
    return cached_environment(environment, packages, commands) / "env/bin/python"


def node_command(script, environment="node"):
    """The command that runs a script beside the packages of one of `NODE_ENVIRONMENTS`."""
    packages = NODE_ENVIRONMENTS[environment]
    install = [need("npm"), "install", "--silent", "--no-audit", "--no-fund", "--prefix", ".", *packages]
    folder = cached_environment(environment, packages, [install])
    # Node looks for packages beside the script. Another process may be running the copy, so it is replaced whole.
    source = Path(script).read_bytes()
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
        draft.write(source)
    copy = Path(draft.name).replace(folder / f"{_digest(source)}-{Path(script).name}")
    return [need("node"), copy]


def _first_assistant(origin):
    """LangGraph serves each graph under an id that it makes up."""
    search = urllib.request.Request(f"{origin}/assistants/search", b"{}", {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(search, timeout=90) as reply:
        return f"/a2a/{json.load(reply)[0]['assistant_id']}"


@dataclass(frozen=True)
class Peer:
    """How to start one of tests/agents."""

    script: str
    environment: str | None  # None is the project's own.
    arguments: tuple[str, ...] = ()  # These follow the port.
    path: Callable[[str], str] = lambda origin: ""  # Where the running server has its agent.

    def command(self, port):
        script = SCRIPTS / self.script
        if self.environment in NODE_ENVIRONMENTS:
            return [*node_command(script, self.environment), port, *self.arguments]
        python = python_with(self.environment) if self.environment else sys.executable
        return [python, "-P", script, port, *self.arguments]


PEERS = {
    "sdk1": Peer("sdk1.py", "sdk1"),
    "sdk03": Peer("sdk0.py", "sdk03"),
    "sdk02": Peer("sdk0.py", "sdk02"),
    "fasta2": Peer("fasta2.py", "fasta2"),
    "fasta02": Peer("fasta02.py", "fasta02"),
    "pya2a": Peer("pya2a.py", "pya2a"),
    "a2aserver": Peer("a2aserver.py", "a2aserver"),
    "js1": Peer("js1.mjs", "node"),
    "langgraph016": Peer("langgraph016.py", "langgraph016", path=_first_assistant),
    "agno3": Peer("agno3.py", "agno3", path=lambda origin: "/a2a/agents/zoo"),
    "sdk03rest": Peer("sdk0.py", "sdk03", ("rest",)),
    "js03grpc": Peer("js03.mjs", "node03", ("grpc",)),
    "js03rest": Peer("js03.mjs", "node03", ("rest",)),
    # These two answer only what tests/agents/recorded/record.py asked.
    "trpc": Peer("recorded/replay.py", None, ("trpc",)),
    "java03": Peer("recorded/replay.py", None, ("java03",)),
}
# These echo any message as an artifact, and ask in plain text.
AGENTS = ["sdk1", "sdk03", "sdk02", "fasta2", "fasta02", "pya2a", "a2aserver", "js1"]
IRREGULAR_AGENTS = [name for name in PEERS if name not in AGENTS]


def agent_script(name):
    return SCRIPTS / PEERS[name].script


class RealAgent(Process):
    """One of `PEERS`. It acts on `ask`, `slow`, `chunks` (a, b, c) and `fail`, and echoes the rest.

    `url` is the address to give a bridge.
    """

    def __init__(self, name, port=None):
        peer = PEERS[name]
        self.name = name
        self.port = port or free_port()
        super().__init__(peer.command(self.port), env=OFFLINE)
        self.wait_for_port(self.port)
        origin = f"http://127.0.0.1:{self.port}"
        self.url = origin + peer.path(origin)

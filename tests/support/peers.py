"""Real agents and clients on published packages, each in an environment of its own that is built once."""

import fcntl
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.processes import ROOT, Process, free_port, need

CACHE = Path(sys.prefix, "peers")
UVICORN = "uvicorn==0.58.0"
PYTHON_PEERS = {
    "sdk1": ["a2a-sdk[http-server,grpc]==1.4.1", UVICORN],
    "sdk03": ["a2a-sdk[http-server,grpc]==0.3.26", UVICORN],
    "sdk02": ["a2a-sdk==0.2.16", UVICORN],
    "fasta2": ["fasta2a==2.1.1", UVICORN],
    "fasta02": ["fasta2a==0.2.20", UVICORN],
    "pya2a": ["python-a2a==0.5.10"],
    # a2a-server 0.6.1 does not import with a2a-json-rpc 0.4.
    "a2aserver": ["a2a-server==0.6.1", "a2a-json-rpc==0.3"],
}
NODE_PACKAGES = ["@a2a-js/sdk@1.3.0", "express@5.3.0"]
AGENTS = [*PYTHON_PEERS, "js1"]
# These keep the packages from calling out.
OFFLINE = {
    "OTEL_SDK_DISABLED": "true",
    "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "SESSION_PROVIDER": "memory",
}


def _built(name, packages, commands):
    folder = CACHE / f"{name}-{hashlib.sha256(repr(packages).encode()).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            for command in commands:
                subprocess.run(command, cwd=folder, check=True)
            (folder / "ready").touch()
    return folder


def python_with(name):
    """The interpreter of a peer's environment."""
    uv, packages = need("uv"), PYTHON_PEERS[name]
    commands = [
        [uv, "venv", "--quiet", "--no-project", "--clear", "--python", sys.executable, "env"],
        [uv, "pip", "install", "--quiet", "--python", "env/bin/python", *packages],
    ]
    return _built(name, packages, commands) / "env/bin/python"


def node_command(script):
    """The command that runs a script beside the JavaScript SDK."""
    install = [need("npm"), "install", "--silent", "--no-audit", "--no-fund", "--prefix", ".", *NODE_PACKAGES]
    return [need("node"), shutil.copy(script, _built("node", NODE_PACKAGES, [install]))]


def agent_script(name):
    return ROOT / "tests/agents" / {"sdk02": "sdk0.py", "sdk03": "sdk0.py", "js1": "js1.mjs"}.get(name, f"{name}.py")


class RealAgent(Process):
    """One of tests/agents. It acts on `ask`, `slow`, `chunks` (a, b, c) and `fail`, and echoes the rest."""

    def __init__(self, name, port=None):
        self.name, self.port = name, port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        script = agent_script(name)
        command = node_command(script) if name == "js1" else [python_with(name), "-P", script]
        super().__init__([*command, self.port], env=OFFLINE)
        self.wait_for_port(self.port)

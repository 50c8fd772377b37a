"""The package as users get it, in an environment of its own and away from the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.support.calls import client, texts
from tests.support.processes import ROOT, Process, free_port, need

pytestmark = pytest.mark.slow


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own, so that the test sees uncommitted work too."""
    folder, git = tmp_path_factory.mktemp("source") / "a2a-grpc", need("git")
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "node_modules", "dist"))
    shutil.copy(ROOT / ".gitignore", folder)
    run(git, "init", "--quiet", cwd=folder)
    run(git, "add", ".", cwd=folder)
    identity = "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"
    run(git, *identity, "commit", "--quiet", "--message", "Test", cwd=folder)
    return folder


@pytest.mark.timeout(600)
@pytest.mark.parametrize("way", ["wheel", "git"])
async def test_an_installed_copy_is_typed_and_serves_the_demo(way, repository, tmp_path):
    uv, source = need("uv"), f"git+{repository.as_uri()}"
    if way == "wheel":
        run(uv, "build", "--quiet", "--python", sys.executable, "--out-dir", tmp_path, cwd=repository)
        (source,) = tmp_path.glob("*.whl")
    run(uv, "venv", "--quiet", "--no-project", "--python", sys.executable, "env", cwd=tmp_path)
    run(uv, "pip", "install", "--quiet", "--python", "env/bin/python", source, cwd=tmp_path)
    marked = tmp_path.glob("env/lib/*/site-packages/a2a*/py.typed")
    assert {marker.parent.name for marker in marked} == {"a2a_grpc", "a2a_grpc_bridge"}
    grpc, http = free_port(), free_port()
    ports = "--grpc", f"127.0.0.1:{grpc}", "--http", f"127.0.0.1:{http}"
    with Process([tmp_path / "env/bin/a2a-grpc", "serve", "--demo", *ports], env={"PYTHONPATH": ""}) as server:
        server.wait_until(lambda: "Try one" in server.output)
        server.grpc, server.url = f"127.0.0.1:{grpc}", f"http://127.0.0.1:{http}"
        for dialect in ("grpc", "grpc-0.3", "1.0"):
            async with client(server, dialect) as calls:
                assert texts(await calls.send("hello")) == ["hello"]
    without_extra = subprocess.run(
        [tmp_path / "env/bin/a2a-grpc", "serve", "--demo", "--otel", *ports],
        cwd=tmp_path,
        capture_output=True,
        timeout=90,
    )
    assert without_extra.stderr == b"error: otel needs OpenTelemetry: install a2a-grpc with its `otel` extra\n"

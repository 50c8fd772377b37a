import asyncio
import os
import re
import shlex
import sys
import tomllib

import pytest

from tests.stubs.awkward import awkward_card
from tests.stubs.scenario import ClientScenario, SkillScenario
from tests.stubs.stage import Puppet, card_file
from tests.stubs.support import PATIENT, check_example, follow, run, stubs
from tests.support import docs
from tests.support.calls import running
from tests.support.processes import BIN, ROOT, need

pytestmark = PATIENT

USE = """
import pickle, sys, concurrent.futures, grpc
from google.protobuf import struct_pb2

message = pb.Message(message_id="1", role=pb.ROLE_USER, parts=[pb.Part(text="hi")])
message.metadata.CopyFrom(struct_pb2.Struct(fields={"a": struct_pb2.Value(bool_value=True)}))
assert pickle.loads(pickle.dumps(message)) == message

class Agent(pb_grpc.A2AServiceServicer):
    def GetTask(self, request, context):
        return pb.Task(id=request.id, history=[message])

server = grpc.server(concurrent.futures.ThreadPoolExecutor())
pb_grpc.add_A2AServiceServicer_to_server(Agent(), server)
port = server.add_insecure_port("127.0.0.1:0")
server.start()
official = sdk_grpc.A2AServiceStub(grpc.insecure_channel(f"127.0.0.1:{port}"))
print(official.GetTask(sdk.GetTaskRequest(id="7")).history[0].parts[0].text)
server.stop(0)
"""
IMPORTS = [
    "from app.vendor.calls import a2a_pb2 as pb, a2a_pb2_grpc as pb_grpc",
    "from app.vendor.old import a2a_pb2_grpc",
    "from a2a.types import a2a_pb2 as sdk, a2a_pb2_grpc as sdk_grpc",
    "import a2a.compat.v0_3.a2a_v0_3_pb2",
    "import a2a_grpc.types.v03",
]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """A package that holds both versions, two levels below where they were told that they would be."""
    folder = tmp_path_factory.mktemp("app")
    stubs("python", folder / "app/vendor", "--stubs-only", "--package", "calls")
    stubs("python", folder / "app/vendor", "--stubs-only", "--package", "old", "--protocol", "0.3")
    return folder


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python project")
    stubs("python", folder, "--agent-card", card_file(folder))
    return folder


@pytest.fixture
def example(project):
    return lambda *arguments: [sys.executable, project / "example.py", *arguments]


@pytest.fixture
def skill_example(project):
    return lambda *arguments: [sys.executable, project / "skill_example.py", *arguments]


class TestClient(ClientScenario, SkillScenario):
    pass


def test_the_example_runs_in_a_new_environment(tmp_path, demo_server):
    commands = stubs("python", tmp_path / "project")
    run(BIN / "uv", "venv", "--seed", "--python", sys.executable, tmp_path / "env")
    path = f"{tmp_path / 'env/bin'}{os.pathsep}{os.environ['PATH']}"
    check_example(follow(commands, tmp_path / "project", demo_server.grpc, PATH=path, PIP_NO_COMPILE="0"))


def test_a_03_project_with_a_dotted_name_runs_on_the_oldest_versions_of_its_manifest(tmp_path, demo_server):
    stubs("python", tmp_path, "--protocol", "0.3", "--package", "acme._a2a")
    python = tmp_path / "env/bin/python"
    run(BIN / "uv", "venv", "--python", sys.executable, tmp_path / "env")
    install = ("pip", "install", "--python", python, "--resolution", "lowest-direct")
    run(BIN / "uv", *install, "--requirements", "pyproject.toml", ".", cwd=tmp_path)
    # -I keeps the project's folder off the path, so that the installed copy runs.
    check_example(run(python, "-I", "example.py", demo_server.grpc, cwd=tmp_path))


def test_the_manifest_asks_for_the_runtimes_that_the_docs_give_for_this_python(tmp_path):
    stubs("python", tmp_path)
    needs = tomllib.loads((tmp_path / "pyproject.toml").read_text())["project"]["dependencies"]
    rows = re.findall(r"^\| 3\.(\d+)[^|]*\| (\S+) \| (\S+) \|$", (ROOT / "docs/stubs.md").read_text(), re.M)
    _, grpcio, protobuf = [row for row in rows if int(row[0]) <= sys.version_info.minor][-1]
    assert {f"grpcio>={grpcio}", f"protobuf>={protobuf}"} <= set(needs)


@pytest.mark.parametrize("imports", [IMPORTS, IMPORTS[::-1]], ids=["stubs first", "sdk first"])
def test_stubs_import_from_any_package_and_serve_the_official_sdk_in_its_process(app, imports):
    assert run(sys.executable, "-c", "\n".join([*imports, USE]), cwd=app) == "hi\n"


def test_a_project_with_awkward_names_passes_strict_type_checking_which_catches_a_wrong_field(tmp_path):
    stubs("python", tmp_path, "--package", "acme.a2a", "--agent-card", awkward_card(tmp_path))
    # An ignore that silences nothing is an error under --strict.
    (tmp_path / "wrong.py").write_text(
        "import grpc\n"
        "from acme.a2a import a2a_pb2, a2a_pb2_grpc\n"
        "async def call(channel: grpc.aio.Channel) -> int:\n"
        "    request = a2a_pb2.GetTaskRequest(id=7)  # type: ignore[arg-type]\n"
        "    task = await a2a_pb2_grpc.A2AServiceStub(channel).GetTask(request)\n"
        "    return task.id  # type: ignore[return-value]\n"
    )
    env = tmp_path / ".env"
    run(BIN / "uv", "venv", "--python", sys.executable, env)
    run(BIN / "uv", "pip", "install", "--python", env, "-r", "pyproject.toml", "--group", "dev", cwd=tmp_path)
    assert run(env / "bin/mypy", "--strict", ".", cwd=tmp_path).startswith("Success")
    run(env / "bin/python", "-W", "error::SyntaxWarning", "-c", "import skill_example", cwd=tmp_path)


def test_stubs_join_an_existing_package_and_leave_its_init_alone(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").write_text("NAME = 'mine'\n")
    for force in ((), ("--force",)):
        stubs("python", tmp_path, "--stubs-only", "--package", "app", *force)
    assert run(sys.executable, "-c", "import app.a2a_pb2_grpc; print(app.NAME)", cwd=tmp_path) == "mine\n"


async def test_the_commands_and_code_in_the_docs_run_on_the_oldest_dependencies_that_are_printed(tmp_path):
    need("go")
    booking, converting = docs.blocks("docs/stubs.md", "python")
    puppet = Puppet()
    puppet.plan = "ask"
    env = tmp_path / "env"

    def follow_the_page(url):
        for command in docs.commands("docs/stubs.md"):
            program, *arguments = shlex.split(command.replace("http://127.0.0.1:8000", url))
            printed = run(BIN / program, *arguments, cwd=tmp_path)
        needed = printed.partition("needs:")[2].split()
        run(BIN / "uv", "venv", "--python", sys.executable, env)
        run(BIN / "uv", "pip", "install", "--python", env, "--resolution", "lowest-direct", *needed)
        return run(env / "bin/python", "-c", booking.replace("http://127.0.0.1:8000", url), cwd=tmp_path)

    async with running(puppet.agent) as server:
        assert await asyncio.to_thread(follow_the_page, server.url) == "Oslo-2\nhello\n"
    assert (tmp_path / "client/travelv1/client.go").exists()
    assert run(sys.executable, "-c", converting, cwd=tmp_path) == "hello\n"

import shutil

import pytest

from tests.stubs.scenario import ClientScenario
from tests.stubs.support import PATIENT, check_example, contents, follow, run, stubs
from tests.support.processes import need

pytestmark = PATIENT


def setup_module():
    need("go")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go project")
    return stubs("go", folder), folder


def built(folder, program):
    """Builds a program of the project, and returns a function from its arguments to its command."""
    binary = folder / "bin" / program.replace("/", "-")
    run("go", "build", "-o", binary, f"./{program}", cwd=folder)
    return lambda *arguments: [binary, *arguments]


@pytest.fixture(scope="module")
def example(project):
    return built(project[1], "example")


class TestClient(ClientScenario):
    pass


def test_the_example_streams_a_task_and_reads_a_typed_error(project, demo_server, one_port_server):
    for server in (demo_server, one_port_server):
        check_example(follow(*project, server.grpc))


def test_the_example_reaches_a_03_agent_through_the_bridge(project, bridge_to):
    check_example(follow(*project, bridge_to("sdk03").grpc, "chunks"), ["a", "b", "c"])


def test_a_03_project_with_its_own_module_path_runs(tmp_path, demo_server):
    commands = stubs("go", tmp_path, "--protocol", "0.3", "--package", "example.com/Acme/agent-calls/v2")
    assert run("go", "list", "./a2av03", cwd=tmp_path) == "example.com/Acme/agent-calls/v2/a2av03\n"
    assert run("gofmt", "-l", tmp_path) == ""
    check_example(follow(commands, tmp_path, demo_server.grpc))


def test_stubs_alone_join_an_existing_module_in_both_versions(tmp_path, project):
    for name in ("go.mod", "go.sum"):
        shutil.copy(project[1] / name, tmp_path)
    for protocol in ("1.0", "0.3"):
        stubs("go", tmp_path, "--stubs-only", "--protocol", protocol)
    assert run("go", "list", "./...", cwd=tmp_path).split() == [
        "a2astubs/a2aclient",
        "a2astubs/a2av03",
        "a2astubs/a2av1",
    ]
    run("go", "build", "./...", cwd=tmp_path)
    assert contents(tmp_path)["go.mod"] == contents(project[1])["go.mod"]

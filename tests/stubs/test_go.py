import asyncio
import shutil

import pytest

from tests.stubs.awkward import awkward_card
from tests.stubs.scenario import ClientScenario, SkillScenario
from tests.stubs.stage import Puppet, card_file
from tests.stubs.support import HERE, PATIENT, check_example, contents, follow, run, stubs
from tests.support import docs
from tests.support.calls import running
from tests.support.processes import need

pytestmark = PATIENT


def setup_module():
    need("go")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go project")
    commands = stubs("go", folder, "--agent-card", card_file(folder))
    return commands[:-1], folder  # The last calls a skill.


def built(folder, program):
    """Builds a program of the project, and returns a function from its arguments to its command."""
    binary = folder / "bin" / program.replace("/", "-")
    run("go", "build", "-o", binary, f"./{program}", cwd=folder)
    return lambda *arguments: [binary, *arguments]


@pytest.fixture(scope="module")
def example(project):
    return built(project[1], "example")


@pytest.fixture(scope="module")
def skill_example(project):
    return built(project[1], "example/skill")


class TestClient(ClientScenario, SkillScenario):
    pass


async def test_the_clients_own_tests_pass(project):
    folder = project[1]
    shutil.copytree(HERE / "go", folder / "a2aclient", dirs_exist_ok=True)
    puppet = Puppet()
    puppet.plan = "drip"
    puppet.write("a", "é")
    async with running(puppet.agent) as server:
        command = ("go", "test", "-count=1", "-vet=off", "./a2aclient")
        printed = await asyncio.to_thread(run, *command, cwd=folder, AGENT=server.url)
    assert printed.startswith("ok")


async def test_the_code_in_the_docs_books_a_flight(project):
    (code,) = docs.blocks("docs/stubs.md", "go")
    puppet = Puppet()
    puppet.plan = "ask"
    async with running(puppet.agent) as server:
        (project[1] / "docs").mkdir()
        (project[1] / "docs/main.go").write_text(code.replace("http://127.0.0.1:8000", server.url))
        assert await asyncio.to_thread(run, "go", "run", "./docs", cwd=project[1]) == "Oslo-2\n"


def test_the_project_is_formatted(project):
    assert run("gofmt", "-l", project[1]) == ""


def test_awkward_names_and_descriptions_compile(tmp_path):
    stubs("go", tmp_path, "--agent-card", awkward_card(tmp_path))
    run("go", "vet", "./...", cwd=tmp_path)
    assert run("go", "generate", "-n", "./...", cwd=tmp_path) == ""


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


def test_stubs_alone_build_in_an_existing_module_with_the_dependencies_that_they_name(tmp_path):
    run("go", "mod", "init", "a2astubs", cwd=tmp_path)
    before = contents(tmp_path)["go.mod"]
    stubs("go", tmp_path, "--stubs-only", "--protocol", "0.3")
    needed = stubs("go", tmp_path, "--stubs-only", "--agent-card", card_file(tmp_path))
    assert contents(tmp_path)["go.mod"] == before
    run("go", "get", *needed, cwd=tmp_path)
    run("go", "build", "./...", cwd=tmp_path)
    packages = [name.removeprefix("a2astubs/") for name in run("go", "list", "./...", cwd=tmp_path).split()]
    assert packages == ["a2aclient", "a2av03", "a2av1", "travelv1"]

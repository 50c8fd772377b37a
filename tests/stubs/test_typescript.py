import json
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.stubs.awkward import awkward_card
from tests.stubs.scenario import ClientScenario, SkillScenario
from tests.stubs.stage import card_file
from tests.stubs.support import (
    CHUNKS,
    HERE,
    PATIENT,
    attempt,
    check_example,
    contents,
    follow,
    refusal,
    run,
    seen_by_an_sdk,
    stubs,
)
from tests.stubs.tour import TourScenario, code_in_the_docs
from tests.support.processes import BIN, Process, free_port, need

pytestmark = PATIENT


def setup_module():
    need("node")
    need("npm")


@pytest.fixture(scope="module")
def sdk_caller(tmp_path_factory):
    folder = shutil.copytree(HERE / "sdk_js", tmp_path_factory.mktemp("js") / "sdk")
    run("npm", "install", "--ignore-scripts", cwd=folder)
    return folder / "caller.mjs"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Built, with the command that runs its example."""
    folder = tmp_path_factory.mktemp("typescript")
    *setup, example, _ = stubs("typescript", folder, "--agent-card", card_file(folder))
    shutil.copy(HERE / "tours/tour.ts", folder / "src")
    (folder / "src/docs.ts").write_text(code_in_the_docs("typescript", "process.env.AGENT!"))
    follow(setup, folder, "")
    return [example], folder


def program(project, name):
    return lambda *arguments: ["node", project[1] / f"dist/{name}.js", *arguments]


@pytest.fixture(scope="module")
def example(project):
    return program(project, "example")


@pytest.fixture(scope="module")
def skill_example(project):
    return program(project, "skill")


@pytest.fixture(scope="module")
def tour(project):
    return program(project, "tour")


@pytest.fixture(scope="module")
def documented(project):
    return program(project, "docs")()


class TestClient(ClientScenario, SkillScenario, TourScenario):
    pass


def build_beside(project, folder):
    (folder / "node_modules").symlink_to(project[1] / "node_modules")
    run("npm", "run", "build", cwd=folder)


def test_awkward_names_and_descriptions_compile(project, tmp_path):
    stubs("typescript", tmp_path, "--agent-card", awkward_card(tmp_path))
    build_beside(project, tmp_path)


def test_a_project_with_no_card_builds_and_its_package_has_the_client_and_the_stubs(project, tmp_path):
    stubs("typescript", tmp_path, "--agent-card", card_file(tmp_path))
    stubs("typescript", tmp_path)
    build_beside(project, tmp_path)
    script = 'import("a2a-stubs").then((all) => console.log(all.connect.name, all.ErrorInfoSchema.typeName))'
    assert run("node", "--eval", script, cwd=tmp_path) == "connect google.rpc.ErrorInfo\n"


def test_stubs_alone_compile_with_the_dependencies_that_they_name(project, tmp_path):
    needed = stubs("typescript", tmp_path, "--stubs-only", "--agent-card", card_file(tmp_path))
    (tmp_path / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--ignore-scripts", "--prefer-offline", *needed, cwd=tmp_path)
    sources = sorted(tmp_path.glob("src/**/*.ts"))
    assert tmp_path / "src/gen/travel/v1/travel_pb.ts" in sources
    run(project[1] / "node_modules/.bin/tsc", "--strict", "--noEmit", "--module", "nodenext", *sources, cwd=tmp_path)


def test_the_example_runs_on_either_port_and_through_the_bridge_to_a_03_agent(
    project, demo_server, one_port_server, bridge_to
):
    for server in (demo_server, one_port_server):
        check_example(follow(*project, server.grpc))
    check_example(follow(*project, bridge_to("sdk03").grpc, "chunks"), ["a", "b", "c"])


@contextmanager
def page_of(folder):
    """Runs the project's own script for the page, on a free port, and yields the page's URL."""
    port = free_port()
    script = json.loads((folder / "package.json").read_text())["scripts"]["page"]
    tool, *arguments = shlex.split(script.replace(":8080", f":{port}"))
    with Process([folder / "node_modules/.bin" / tool, *arguments, "--watch=forever"], cwd=folder) as serving:
        serving.wait_for_port(port)
        yield f"http://127.0.0.1:{port}"


def test_the_page_streams_a_task_and_answers_a_question_in_chromium(project, one_port_server, tmp_path):
    chromium = need("chromium")
    visitor = shutil.copytree(HERE / "browser", tmp_path / "browser")
    run("npm", "install", "--ignore-scripts", cwd=visitor)
    with page_of(project[1]) as page:
        seen = json.loads(run("node", visitor / "visitor.mjs", chromium, page, one_port_server.url))
    for protocol, content_type in (("Connect", "application/connect+json"), ("gRPC-Web", "application/grpc-web+proto")):
        shown = seen[protocol]
        assert shown["types"] == [content_type]
        assert shown["stream"][-4:] == [*(f"chunk {chunk.strip()}" for chunk in CHUNKS), "status TASK_STATE_COMPLETED"]
        assert (shown["question"][-1], shown["prompt"]) == ("status TASK_STATE_INPUT_REQUIRED which?", "which?")
        assert shown["answer"][0] == shown["question"][0]  # It is the same task.
        assert shown["answer"][-2:] == ["chunk <b>blue</b>", "status TASK_STATE_COMPLETED"]
        assert shown["unfinished"][-1] == "status TASK_STATE_WORKING"


def test_a_03_project_runs_and_imports_by_its_own_name(tmp_path, demo_server):
    commands = stubs("typescript", tmp_path, "--protocol", "0.3", "--package", "@acme/a2a")
    check_example(follow(commands, tmp_path, demo_server.grpc))
    script = 'import("@acme/a2a").then((stubs) => console.log(stubs.A2AService.typeName))'
    assert run("node", "--eval", script, cwd=tmp_path) == "a2a.v1.A2AService\n"


def test_a_generator_is_installed_once_despite_a_failure_and_a_race_and_then_works_offline(tmp_path):
    cache = ("--cache", tmp_path / "a cache")
    offline = {"npm_config_offline": "true", "npm_config_cache": str(tmp_path / "empty")}
    line = refusal("typescript", "--out", tmp_path / "failed", *cache, **offline)
    assert "npm failed" in line
    assert "ENOTCACHED" in line
    assert "protoc-gen-es" in (tmp_path / "a cache" / "typescript-failure.log").read_text()
    assert not (tmp_path / "failed").exists()

    def race(name):
        return attempt(BIN / "a2a-grpc", "stubs", "typescript", "--out", tmp_path / name, *cache).stderr

    with ThreadPoolExecutor() as pool:
        assert "".join(pool.map(race, "ab")).count("Installing") == 1
    stubs("typescript", tmp_path / "c", *cache, **offline)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") == contents(tmp_path / "c")


@pytest.mark.parametrize("protocol", ["1.0", "0.3"])
def test_the_official_javascript_sdk_calls_us_over_grpc(sdk_caller, demo_server, one_port_server, protocol):
    for server in (demo_server, one_port_server):
        assert json.loads(run("node", sdk_caller, server.url, protocol)) == seen_by_an_sdk(protocol)

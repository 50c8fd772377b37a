import os
import shutil
import tomllib
from pathlib import Path

import pytest

from tests.stubs.awkward import awkward_card
from tests.stubs.scenario import ClientScenario, SkillScenario
from tests.stubs.stage import card_file
from tests.stubs.support import HERE, PATIENT, check_example, follow, run, stubs
from tests.stubs.tour import TourScenario, code_in_the_docs
from tests.support.processes import need

pytestmark = PATIENT


def setup_module():
    need("cargo")


@pytest.fixture(scope="module")
def cargo(tmp_path_factory):
    """Compiles each dependency once, and takes a warning for an error."""
    return {
        "CARGO_TARGET_DIR": os.environ.get("CARGO_TARGET_DIR") or str(tmp_path_factory.mktemp("target")),
        "CARGO_PROFILE_DEV_DEBUG": "false",
        "CARGO_INCREMENTAL": "0",
        "RUSTFLAGS": "--deny warnings",
    }


@pytest.fixture(scope="module")
def project(tmp_path_factory, cargo):
    folder = tmp_path_factory.mktemp("rust")
    commands = stubs("rust", folder, "--agent-card", card_file(folder), **cargo)
    shutil.copy(HERE / "tours/tour.rs", folder / "examples")
    (folder / "examples/docs.rs").write_text(code_in_the_docs("rust", '&std::env::var("AGENT").unwrap()'))
    return commands[:-1], folder  # The last calls a skill.


@pytest.fixture(scope="module")
def examples(project, cargo):
    """A folder of the built examples, which other projects' builds leave alone."""
    run("cargo", "build", "--examples", cwd=project[1], **cargo)
    for name in ("stream", "skill", "tour", "docs"):
        shutil.copy(Path(cargo["CARGO_TARGET_DIR"], "debug/examples", name), project[1])
    return project[1]


@pytest.fixture(scope="module")
def example(examples):
    return lambda *arguments: [examples / "stream", *arguments]


@pytest.fixture(scope="module")
def skill_example(examples):
    return lambda *arguments: [examples / "skill", *arguments]


@pytest.fixture(scope="module")
def tour(examples):
    return lambda *arguments: [examples / "tour", *arguments]


@pytest.fixture(scope="module")
def documented(examples):
    return [examples / "docs"]


class TestClient(ClientScenario, SkillScenario, TourScenario):
    pass


def test_the_example_streams_a_task_and_reads_a_typed_error(project, demo_server, one_port_server, cargo):
    for server in (demo_server, one_port_server):
        check_example(follow(*project, server.grpc, **cargo))


def test_awkward_names_compile_and_no_description_is_run_as_a_test(tmp_path, cargo):
    stubs("rust", tmp_path, "--agent-card", awkward_card(tmp_path), "--package", "awkward", **cargo)
    run("cargo", "build", "--examples", cwd=tmp_path, **cargo)
    assert "running 0 tests" in run("cargo", "test", "--doc", cwd=tmp_path, **cargo)


def test_a_project_with_no_card_builds(tmp_path, cargo):
    stubs("rust", tmp_path, "--agent-card", card_file(tmp_path), "--package", "untyped", **cargo)
    stubs("rust", tmp_path, "--package", "untyped", **cargo)
    assert not (tmp_path / "examples/skill.rs").exists()
    run("cargo", "build", "--examples", cwd=tmp_path, **cargo)


def test_a_03_project_runs_and_takes_more_stubs_with_the_dependencies_that_they_name(tmp_path, demo_server, cargo):
    commands = stubs("rust", tmp_path, "--protocol", "0.3", "--package", "acme-a2a", **cargo)
    needed = stubs("rust", tmp_path, "--stubs-only", "--agent-card", card_file(tmp_path), **cargo)
    manifest = tomllib.loads((tmp_path / "Cargo.toml").read_text())
    assert manifest["dependencies"] == tomllib.loads("\n".join(needed))
    with (tmp_path / "src/lib.rs").open("a") as library:
        library.write("pub mod a2a_v1;\npub mod travel_v1;\n")
    check_example(follow(commands, tmp_path, demo_server.grpc, **cargo))

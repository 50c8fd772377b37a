import os
from pathlib import Path

import pytest

from tests.stubs.scenario import ClientScenario
from tests.stubs.support import PATIENT, check_example, follow, run, stubs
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
    return stubs("rust", folder, **cargo), folder


@pytest.fixture(scope="module")
def examples(project, cargo):
    """The folder of the built examples."""
    run("cargo", "build", "--examples", cwd=project[1], **cargo)
    return Path(cargo["CARGO_TARGET_DIR"], "debug/examples")


@pytest.fixture(scope="module")
def example(examples):
    return lambda *arguments: [examples / "stream", *arguments]


class TestClient(ClientScenario):
    pass


def test_the_example_streams_a_task_and_reads_a_typed_error(project, demo_server, one_port_server, cargo):
    for server in (demo_server, one_port_server):
        check_example(follow(*project, server.grpc, **cargo))


def test_a_03_project_with_its_own_name_runs(tmp_path, demo_server, cargo):
    commands = stubs("rust", tmp_path, "--protocol", "0.3", "--package", "acme-a2a", **cargo)
    check_example(follow(commands, tmp_path, demo_server.grpc, **cargo))

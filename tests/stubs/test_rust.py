import pytest

from tests.stubs.support import PATIENT, check_example, follow, stubs
from tests.support.processes import need

pytestmark = PATIENT


def setup_module():
    need("cargo")


@pytest.fixture(scope="module")
def cargo(tmp_path_factory):
    """Compiles each dependency once, and takes a warning for an error."""
    return {
        "CARGO_TARGET_DIR": str(tmp_path_factory.mktemp("target")),
        "CARGO_PROFILE_DEV_DEBUG": "false",
        "CARGO_INCREMENTAL": "0",
        "RUSTFLAGS": "--deny warnings",
    }


@pytest.mark.parametrize("options", [(), ("--protocol", "0.3", "--package", "acme-a2a")], ids=["1.0", "0.3"])
def test_the_example_streams_a_task_and_reads_a_typed_error(tmp_path, demo_server, one_port_server, cargo, options):
    commands = stubs("rust", tmp_path, *options, **cargo)
    for server in (demo_server, one_port_server):
        check_example(follow(commands, tmp_path, server.grpc, **cargo))

from tests.stubs.support import PATIENT, check_example, follow, stubs
from tests.support.processes import need

pytestmark = PATIENT
# Short runs spend less time without the optimising compiler.
QUICK = {"MAVEN_OPTS": "-XX:TieredStopAtLevel=1"}


def setup_module():
    need("java")
    need("mvn")


def test_the_example_streams_a_task_and_reads_a_typed_error(tmp_path, demo_server, one_port_server):
    commands = stubs("java", tmp_path, **QUICK)
    for server in (demo_server, one_port_server):
        check_example(follow(commands, tmp_path, server.grpc, **QUICK))


def test_a_project_moves_to_03_in_its_own_package_and_leaves_no_stale_class(tmp_path, demo_server):
    folder = tmp_path / "src/main/java/com/acme/a2a"
    stubs("java", tmp_path, "--package", "com.acme.a2a", **QUICK)
    (folder / "Mine.java").write_text("package com.acme.a2a; class Mine {}")
    assert (folder / "ListTasksRequest.java").exists()

    commands = stubs("java", tmp_path, "--package", "com.acme.a2a", "--protocol", "0.3")
    assert not (folder / "ListTasksRequest.java").exists()
    assert (folder / "Mine.java").exists()
    check_example(follow(commands, tmp_path, demo_server.grpc, **QUICK))

import os

import pytest

from a2a_grpc.stubs.languages.java import VERSIONS
from tests.stubs.scenario import ClientScenario
from tests.stubs.support import PATIENT, check_example, follow, run, stubs
from tests.support.processes import need

pytestmark = PATIENT
# Short runs spend less time without the optimising compiler.
JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
QUICK = {"MAVEN_OPTS": " ".join(JVM)}
LIST_JARS = f"org.apache.maven.plugins:maven-dependency-plugin:{VERSIONS['maven_dependency_plugin']}:build-classpath"


def setup_module():
    need("java")
    need("mvn")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("java")
    return stubs("java", folder, **QUICK), folder


@pytest.fixture(scope="module")
def java(project):
    """The command that runs a class of the built project."""
    _, folder = project
    run("mvn", "--quiet", "compile", LIST_JARS, "-Dmdep.outputFile=jars", cwd=folder, **QUICK)
    path = f"{folder}/target/classes{os.pathsep}{(folder / 'jars').read_text()}"
    return ["java", *JVM, "-classpath", path]


@pytest.fixture(scope="module")
def example(java):
    return lambda *arguments: [*java, "lf.a2a.v1.example.Example", *arguments]


class TestClient(ClientScenario):
    pass


def test_the_example_streams_a_task_and_reads_a_typed_error(project, example, demo_server, one_port_server):
    check_example(follow(*project, demo_server.grpc, **QUICK))
    check_example(run(*example(one_port_server.url)))


def test_a_project_moves_to_03_in_its_own_package_and_leaves_no_stale_class(tmp_path, demo_server):
    folder = tmp_path / "src/main/java/com/acme/a2a"
    stubs("java", tmp_path, "--package", "com.acme.a2a", **QUICK)
    (folder / "Mine.java").write_text("package com.acme.a2a; class Mine {}")
    assert (folder / "ListTasksRequest.java").exists()

    commands = stubs("java", tmp_path, "--package", "com.acme.a2a", "--protocol", "0.3")
    assert not (folder / "ListTasksRequest.java").exists()
    assert (folder / "Mine.java").exists()
    check_example(follow(commands, tmp_path, demo_server.grpc, **QUICK))

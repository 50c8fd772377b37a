import asyncio
import os
import shutil

import pytest

from a2a_grpc.stubs.languages.java import VERSIONS
from tests.stubs.awkward import awkward_card
from tests.stubs.scenario import ClientScenario, SkillScenario
from tests.stubs.stage import Puppet, card_file
from tests.stubs.support import HERE, PATIENT, check_example, follow, run, stubs
from tests.stubs.tour import TourScenario, code_in_the_docs
from tests.support.calls import running
from tests.support.processes import need

pytestmark = PATIENT
# Short runs spend less time without the optimising compiler.
JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
QUICK = {"MAVEN_OPTS": " ".join(JVM)}
DEPENDENCY = f"org.apache.maven.plugins:maven-dependency-plugin:{VERSIONS['maven_dependency_plugin']}"
NEWER = "com.google.protobuf:protobuf-java:4.36.2"
DEPENDS = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
POM = """<project>
  <modelVersion>4.0.0</modelVersion><groupId>com.acme</groupId><artifactId>app</artifactId><version>1</version>
  <properties><maven.compiler.release>17</maven.compiler.release></properties>
  <dependencies>{}</dependencies>
  <build><plugins>
    <plugin><artifactId>maven-compiler-plugin</artifactId><version>3.16.0</version></plugin>
  </plugins></build>
</project>"""


def setup_module():
    need("java")
    need("mvn")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("java")
    commands = stubs("java", folder, "--agent-card", card_file(folder), **QUICK)
    shutil.copy(HERE / "tours/Tour.java", folder / "src/main/java")
    (folder / "src/main/java/Trip.java").write_text(code_in_the_docs("java", 'System.getenv("AGENT")'))
    return commands, folder


@pytest.fixture(scope="module")
def jars(project):
    """Builds the project, and returns the class path of its dependencies."""
    _, folder = project
    run("mvn", "--quiet", "compile", f"{DEPENDENCY}:build-classpath", "-Dmdep.outputFile=jars", cwd=folder, **QUICK)
    return (folder / "jars").read_text()


@pytest.fixture(scope="module")
def java(project, jars, demo_server):
    """Returns a function from a class's name to one from its arguments to its command."""
    _, folder = project
    run("jar", "--create", "--file", "app.jar", "-C", "target/classes", ".", cwd=folder)
    command = ["java", *JVM, "-Xlog:disable", "-classpath", f"{jars}{os.pathsep}{folder}/app.jar"]
    # An archive of the classes that one run has loaded halves the cost of every later one.
    archive = folder / "classes.jsa"
    check_example(run(*command, f"-XX:ArchiveClassesAtExit={archive}", "lf.a2a.v1.example.Example", demo_server.url))
    return lambda name: lambda *arguments: [*command, f"-XX:SharedArchiveFile={archive}", name, *arguments]


@pytest.fixture(scope="module")
def example(java):
    return java("lf.a2a.v1.example.Example")


@pytest.fixture(scope="module")
def skill_example(java):
    return java("lf.a2a.v1.example.SkillExample")


@pytest.fixture(scope="module")
def tour(java):
    return java("Tour")


@pytest.fixture(scope="module")
def documented(java):
    return java("Trip")()


class TestClient(ClientScenario, SkillScenario, TourScenario):
    pass


def test_the_example_streams_a_task_and_reads_a_typed_error(project, example, demo_server, one_port_server):
    commands, folder = project
    check_example(follow(commands[:1], folder, demo_server.grpc, **QUICK))
    check_example(run(*example(one_port_server.url)))


async def test_the_command_that_is_printed_calls_a_skill(project):
    commands, folder = project
    async with running(Puppet().agent) as server:
        assert '"Oslo-2"' in await asyncio.to_thread(follow, commands[1:], folder, server.grpc, **QUICK)


def test_awkward_names_and_descriptions_compile_also_with_a_newer_protobuf(jars, tmp_path):
    stubs("java", tmp_path, "--agent-card", awkward_card(tmp_path), **QUICK)
    run("mvn", "--quiet", f"{DEPENDENCY}:copy", f"-Dartifact={NEWER}", "-DoutputDirectory=newer", cwd=tmp_path, **QUICK)
    (newer,) = (tmp_path / "newer").iterdir()
    options = "-encoding", "UTF-8", "-d", tmp_path / "classes", "-classpath", f"{newer}{os.pathsep}{jars}"
    run("javac", *(f"-J{option}" for option in JVM), *options, *tmp_path.rglob("*.java"))


def test_stubs_alone_compile_with_only_the_packages_of_grpc_that_they_name(tmp_path):
    needed = stubs("java", tmp_path, "--stubs-only", "--agent-card", card_file(tmp_path), **QUICK)
    assert all(line.startswith("io.grpc:") for line in needed)
    (tmp_path / "pom.xml").write_text(POM.format("".join(DEPENDS.format(*line.split(":")) for line in needed)))
    run("mvn", "--quiet", "compile", cwd=tmp_path, **QUICK)
    assert (tmp_path / "target/classes/lf/a2a/v1/travel/v1/TravelGrpc.class").exists()


def test_a_project_moves_to_03_in_its_own_package_and_leaves_no_stale_class(tmp_path, demo_server):
    folder = tmp_path / "src/main/java/com/acme/a2a"
    stubs("java", tmp_path, "--package", "com.acme.a2a", "--agent-card", card_file(tmp_path), **QUICK)
    (folder / "Mine.java").write_text("package com.acme.a2a; class Mine {}")
    assert (folder / "ListTasksRequest.java").exists()

    commands = stubs("java", tmp_path, "--package", "com.acme.a2a", "--protocol", "0.3", **QUICK)
    assert not (folder / "ListTasksRequest.java").exists()
    assert (folder / "Mine.java").exists()
    check_example(follow(commands, tmp_path, demo_server.grpc, **QUICK))

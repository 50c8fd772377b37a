"""Java: protoc and protoc-gen-grpc-java, from Maven."""

import platform
import re
import shutil
from pathlib import Path

from a2a_grpc.errors import SetupError
from a2a_grpc.stubs.job import EXE, TEMPLATES, Job
from a2a_grpc.stubs.language import DOTTED, Language, Naming
from a2a_grpc.stubs.languages import java_source as source
from a2a_grpc.stubs.languages.source import wrapper_names

# The generators, and the runtimes that their output needs. The tests build the project with these.
VERSIONS = {
    "java_grpc": "1.85.1",
    # The one that grpc-protobuf brings. Generated code runs on a newer protobuf-java, and never on an older one.
    "java_protobuf": "3.25.9",
    "gson": "2.14.0",
    "maven_dependency_plugin": "3.11.0",
}
_KEYWORDS = """
    abstract assert boolean break byte case catch char class const continue default do double else enum extends false
    final finally float for goto if implements import instanceof int interface long native new null package private
    protected public return short static strictfp super switch synchronized this throw throws transient true try void
    volatile while _
"""
# What a Client has already. No method called `yield` can be called by its name alone.
_MEMBERS = """
    answer builder cancel channel close connect get only open read rejoin send stream streamAnswer stub tenant
    typed watch clone equals finalize getClass hashCode notify notifyAll toString wait yield
"""
_SOURCES = TEMPLATES / "java/src/main/java/PACKAGE"


def generate(job: Job) -> None:
    home = _generator(job)
    (job.project / "src/main/java").mkdir(parents=True)
    protos = job.stage(job.source() + f'\noption java_package = "{job.package}";\n')
    _compile(job, home, protos, job.protocol.file)
    if job.service:
        options: dict[str, str | bool] = {
            "java_package": f"{job.package}.{job.service.package}",
            "java_outer_classname": f"{job.service.service}Proto",
            "java_multiple_files": True,
        }
        _compile(job, home, job.stage_service(options), job.service.file_name)


def _generator(job: Job) -> Path:
    system = {"Linux": "linux", "Darwin": "osx", "Windows": "windows"}.get(platform.system())
    if not system:
        raise SetupError(f"grpc-java has no generator for {platform.system()}; use `a2a-grpc stubs proto`")
    machine = platform.machine().lower()
    machine = {"amd64": "x86_64", "arm64": "aarch_64", "aarch64": "aarch_64"}.get(machine, machine)
    pins = {
        "protoc": f"com.google.protobuf:protoc:{VERSIONS['java_protobuf']}",
        "protoc-gen-grpc-java": f"io.grpc:protoc-gen-grpc-java:{VERSIONS['java_grpc']}",
    }

    def install(home: Path) -> None:
        copy = f"org.apache.maven.plugins:maven-dependency-plugin:{VERSIONS['maven_dependency_plugin']}:copy"
        for name, pin in pins.items():
            artifact = f"-Dartifact={pin}:exe:{system}-{machine}"
            job.run("mvn", "--batch-mode", "--quiet", copy, artifact, "-DoutputDirectory=download")
            (download,) = (job.work / "download").iterdir()
            Path(shutil.move(download, home / f"{name}{EXE}")).chmod(0o755)

    return job.generator(list(pins.values()), install)


def _compile(job: Job, home: Path, protos: Path, file: str) -> None:
    # Maven's protoc comes without the well-known types, which a descriptor set carries.
    job.buf("build", protos.name, "--as-file-descriptor-set", "-o", "protos.binpb")
    job.run(
        home / f"protoc{EXE}",
        "--descriptor_set_in=protos.binpb",
        f"--plugin={home}/protoc-gen-grpc-java{EXE}",
        *(f"--{plugin}_out={job.project.name}/src/main/java" for plugin in ("java", "grpc-java")),
        file,
    )


def _values(job: Job) -> dict[str, object]:
    service = job.service
    sample = job.sample
    if service is None or sample is None:
        return {}
    package = f"{job.package}.{service.package}"
    client = source.Source(package, _names_in("client/Client.java.j2"))
    names = [name for method in service.methods for name in (method.input, method.output)]
    example = source.Source(package, _names_in("example/SkillExample.java.j2"))
    return {
        "wrappers": wrapper_names(service, source.method_name, f"{_KEYWORDS} {_MEMBERS}".split(), "Skill"),
        "javadoc": source.javadoc,
        "stubs_class": client.type(f"{service.service}Grpc"),
        "types": {name: client.type(name) for name in names},
        "client_imports": client.imports,
        "literal": example.message(sample),
        "example_imports": example.imports,
    }


def _names_in(template: str) -> set[str]:
    """Every word that may name a class. To import an agent's class of that name would hide it."""
    return set(re.findall(r"\b[A-Z]\w*", (_SOURCES / template).read_text("utf-8")))


LANGUAGE = Language(
    generate,
    commands=("mvn --quiet compile exec:java -Dexec.args=127.0.0.1:50051",),
    skill_command="mvn --quiet compile exec:java@skill -Dexec.args=127.0.0.1:50051",
    values=_values,
    # Generated code takes these from java.lang, where a class of its own package would hide them.
    reserved=("AssertionError", "IllegalArgumentException", "NullPointerException", "RuntimeException"),
    versions=VERSIONS,
    naming=Naming(
        "{proto_package}",
        DOTTED,
        "com.acme.a2a",
        _KEYWORDS,
        "java",
    ),
    toolchain={"java": "JDK 17 or newer from https://adoptium.net", "mvn": "Maven from https://maven.apache.org"},
    dependencies=tuple(
        f"io.grpc:{artifact}:{VERSIONS['java_grpc']}"
        for artifact in ("grpc-protobuf", "grpc-stub", "grpc-netty-shaded")
    ),
)

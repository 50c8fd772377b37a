"""Java: protoc and protoc-gen-grpc-java, from Maven."""

import platform
import shutil
from pathlib import Path

from a2a_grpc.errors import SetupError
from a2a_grpc.stubs.job import EXE, Job
from a2a_grpc.stubs.language import DOTTED, Language, Naming

# The generators, and the runtimes that their output needs. The tests build the project with these.
VERSIONS = {
    "java_grpc": "1.85.1",
    # The one that grpc-protobuf brings. Generated code runs on a newer protobuf-java, and never on an older one.
    "java_protobuf": "3.25.9",
    "gson": "2.14.0",
    "maven_dependency_plugin": "3.11.0",
}


def generate(job: Job) -> None:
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

    home = job.generator(list(pins.values()), install)
    # Maven's protoc comes without the well-known types, which a descriptor set carries.
    protos = job.stage(job.source() + f'\noption java_package = "{job.package}";\n')
    job.buf("build", protos.name, "--as-file-descriptor-set", "-o", "a2a.binpb")
    (job.project / "src/main/java").mkdir(parents=True)
    job.run(
        *(
            home / f"protoc{EXE}",
            "--descriptor_set_in=a2a.binpb",
            f"--plugin={home}/protoc-gen-grpc-java{EXE}",
        ),
        *(f"--{plugin}_out={job.project.name}/src/main/java" for plugin in ("java", "grpc-java")),
        job.protocol.file,
    )


LANGUAGE = Language(
    generate,
    commands=("mvn --quiet compile exec:java -Dexec.args=127.0.0.1:50051",),
    versions=VERSIONS,
    naming=Naming(
        "{proto_package}",
        DOTTED,
        "com.acme.a2a",
        "abstract assert boolean break byte case catch char class const continue default do double else "
        "enum extends false final finally float for goto if implements import instanceof int interface "
        "long native new null package private protected public return short static strictfp super "
        "switch synchronized this throw throws transient true try void volatile while _",
        "java",
    ),
    toolchain={"java": "JDK 17 or newer from https://adoptium.net", "mvn": "Maven from https://maven.apache.org"},
    dependencies=tuple(
        f"io.grpc:{artifact}:{VERSIONS['java_grpc']}"
        for artifact in ("grpc-protobuf", "grpc-stub", "grpc-netty-shaded")
    ),
)

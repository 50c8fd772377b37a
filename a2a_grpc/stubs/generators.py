"""For each language, installs its standard generator and runs it into `job.project`."""

import importlib.util
import json
import os
import platform
import shutil
import sys
import sysconfig
from pathlib import Path

from a2a_grpc.errors import SetupError
from a2a_grpc.stubs.job import PROTO, PROTOCOLS, VERSIONS, Job, write

EXE = ".exe" if os.name == "nt" else ""


def python(job: Job) -> None:
    pins = [
        f"grpcio-tools=={VERSIONS['grpcio_tools']}",
        f"mypy-protobuf=={VERSIONS['mypy_protobuf']}",
        f"protobuf=={VERSIONS['mypy_protobuf_runtime']}",
    ]

    def scripts(home: Path) -> Path:
        return Path(sysconfig.get_path("scripts", "venv", {"base": str(home)}))

    def install(home: Path) -> None:
        if not importlib.util.find_spec("ensurepip"):
            raise SetupError("python stubs need Python's venv module: install python3-venv")
        job.run(sys.executable, "-m", "venv", home)
        # protoc uses none of what grpcio-tools asks for, and mypy-protobuf needs a newer protobuf than that.
        options = "--no-deps", "--no-compile", "--only-binary=:all:"
        job.run(scripts(home) / "python", "-I", "-m", "pip", "install", *options, *pins)

    tools = scripts(job.generator([*pins, sys.version, sys.base_prefix], install))

    # Defining a name twice in one process is fatal, and a2a-sdk defines the standard's. So the
    # messages get a package of their own. Only the service's name reaches the wire, and it keeps it.
    real = job.protocol.proto_package
    prefix = "stubs_" + job.package.replace(".", "_")
    alias = f"{prefix}.{real}"
    folder = f"{prefix}/{job.protocol.tag}"
    protos = job.stage(job.source().replace(f"package {real};", f"package {alias};"), f"{folder}/a2a.proto")
    job.run(
        *(tools / "python", "-I", "-m", "grpc_tools.protoc", f"--proto_path={protos.name}"),
        *(f"--{plugin}_out=." for plugin in ("python", "grpc_python", "mypy", "mypy_grpc")),
        *(f"--plugin={tools}/protoc-gen-{plugin}{EXE}" for plugin in ("mypy", "mypy_grpc")),
        f"{folder}/a2a.proto",
        PYTHONPATH="",
    )
    module = f"{prefix}.{job.protocol.tag}"
    edits = {
        f"{alias}.A2AService'": f"{real}.A2AService'",
        f"/{alias}.A2AService/": f"/{real}.A2AService/",
        # protoc assumes that it knows where the files will be imported from.
        f"from {module} import": "from . import",
        f"'{module}.a2a_pb2'": "__name__",
    }
    package = job.project / job.package.replace(".", "/")
    for file in (job.work / folder).iterdir():
        text = file.read_text("utf-8")
        for old, new in edits.items():
            text = text.replace(old, new)
        write(package / file.name, text)
    write(package / "__init__.py", "")
    write(package / "py.typed", "")


def go(job: Job) -> None:
    pins = [
        f"google.golang.org/protobuf/cmd/protoc-gen-go@{VERSIONS['go_protobuf']}",
        f"google.golang.org/grpc/cmd/protoc-gen-go-grpc@{VERSIONS['protoc_gen_go_grpc']}",
    ]

    def install(home: Path) -> None:
        for pin in pins:
            job.run("go", "install", pin, GOBIN=str(home), GOOS="", GOARCH="", GOFLAGS="-mod=mod")

    home = job.generator(pins, install)
    name = f"a2a{job.protocol.tag}"
    options = [f"module={job.package}", f"M{job.protocol.file}={job.package}/{name};{name}"]
    _generate(job, job.stage(), ".", options, [home / "protoc-gen-go"], [home / "protoc-gen-go-grpc"])


def go_sums(job: Job) -> None:
    """Go builds nothing without go.sum."""
    job.run("go", "mod", "tidy", cwd=job.project, GOWORK="off")


def typescript(job: Job) -> None:
    pin = f"@bufbuild/protoc-gen-es@{VERSIONS['protobuf_es']}"
    home = job.generator([pin], lambda home: job.run("npm", "install", "--prefix", home, pin, cwd=home))
    protos = job.stage()
    job.render("error-info", protos)
    plugin = home / "node_modules/@bufbuild/protoc-gen-es/bin/protoc-gen-es"
    _generate(job, protos, "src/gen", ["target=ts", "import_extension=js"], ["node", plugin])


def java(job: Job) -> None:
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


def rust(job: Job) -> None:
    # tonic's generator is a library, so a few lines of ours make it a program.
    crate = job.work / "generator"
    job.render("rust-generator", crate)
    pins = [(crate / name).read_text("utf-8") for name in ("Cargo.toml", "src/main.rs")]
    home = job.generator(pins, lambda home: job.run("cargo", "install", "--debug", "--path", crate, "--root", home))
    job.buf("build", job.stage().name, "--as-file-descriptor-set", "-o", "a2a.binpb")
    job.run(home / "bin" / f"a2a-generator{EXE}", "a2a.binpb", job.work)
    code = (job.work / f"{job.protocol.proto_package}.rs").read_text("utf-8")
    write(job.project / "src" / f"a2a_{job.protocol.tag}" / "mod.rs", code)


def proto(job: Job) -> None:
    for protocol in PROTOCOLS.values():
        write(job.project / "proto" / protocol.file, (PROTO / protocol.file).read_text("utf-8"))


def descriptor_set(job: Job) -> None:
    job.buf("build", "project/proto", "--as-file-descriptor-set", "-o", "project/a2a.binpb")


def _generate(job: Job, protos: Path, out: str, options: list[str], *plugins: list[str | Path]) -> None:
    template = {
        "version": "v2",
        "plugins": [
            {"local": [str(word) for word in plugin], "out": f"{job.project.name}/{out}", "opt": options}
            for plugin in plugins
        ],
    }
    job.buf("generate", protos.name, "--template", json.dumps(template))

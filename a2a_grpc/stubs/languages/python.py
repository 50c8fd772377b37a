"""Python: grpcio-tools and mypy-protobuf, from pip."""

import importlib.util
import keyword
import sys
import sysconfig
from pathlib import Path

from a2a_grpc.errors import SetupError
from a2a_grpc.stubs.job import EXE, Job, write
from a2a_grpc.stubs.language import DOTTED, Language, Naming

# Generated Python needs a grpcio and a protobuf as new as its generator's. So each minor version of
# Python has an old generator with wheels for it, and the stubs fit into projects that pin old runtimes.
_GRPCIO_TOOLS, _PYTHON_PROTOBUF = {
    **dict.fromkeys((11, 12, 13), ("1.71.0", "5.29.5")),
    14: ("1.76.0", "6.31.1"),
}.get(sys.version_info.minor, ("1.86.0", "7.35.1"))

# The generators, and the runtimes that their output needs. The tests build the project with these.
VERSIONS = {
    "grpcio_tools": _GRPCIO_TOOLS,
    "python_protobuf": _PYTHON_PROTOBUF,
    "mypy_protobuf": "5.1.0",
    "mypy_protobuf_runtime": "7.35.1",
}


def generate(job: Job) -> None:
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
    if job.protocol.is_current:
        job.render("python-client", job.project)


LANGUAGE = Language(
    generate,
    commands=("pip install .", "python example.py 127.0.0.1:50051"),
    versions=VERSIONS,
    dependencies=("googleapis-common-protos>=1.70", f"grpcio>={_GRPCIO_TOOLS}", f"protobuf>={_PYTHON_PROTOBUF}"),
    naming=Naming("a2a_{tag}", DOTTED, "acme.a2a", " ".join(keyword.kwlist), "example google grpc grpc_status"),
)

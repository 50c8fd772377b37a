"""Python: grpcio-tools and mypy-protobuf, from pip."""

import importlib.util
import keyword
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from a2a_grpc.errors import SetupError
from a2a_grpc.skills.protobuf import proto_file
from a2a_grpc.skills.protobuf.contract import Contract
from a2a_grpc.stubs.job import EXE, Job, write
from a2a_grpc.stubs.language import DOTTED, Language, Naming
from a2a_grpc.stubs.languages.python_source import literal, snake_case
from a2a_grpc.stubs.languages.source import wrapper_names

# Generated Python needs a grpcio and a protobuf as new as its generator's. So each minor version of
# Python has an old generator with wheels for it, and the stubs fit into projects that pin old runtimes.
if sys.version_info < (3, 14):
    _GRPCIO_TOOLS = "1.71.0"
    _PYTHON_PROTOBUF = "5.29.5"
elif sys.version_info < (3, 15):
    _GRPCIO_TOOLS = "1.76.0"
    _PYTHON_PROTOBUF = "6.31.1"
else:
    _GRPCIO_TOOLS = "1.86.0"
    _PYTHON_PROTOBUF = "7.35.1"

# The generators, and the runtimes that their output needs. The tests build the project with these.
VERSIONS = {
    "grpcio_tools": _GRPCIO_TOOLS,
    "python_protobuf": _PYTHON_PROTOBUF,
    "mypy_protobuf": "5.1.0",
    "mypy_protobuf_runtime": "7.35.1",
}
# The client's own members, and the names that its class body reads.
_TAKEN_IN_CLIENT = [
    *keyword.kwlist,
    *("answer", "cancel", "close", "connection", "get", "send", "stream", "stream_answer", "watch"),
    *("float", "pb", "str"),
]


@dataclass(frozen=True)
class _Proto:
    stem: str
    text: str
    package: str
    service: str
    folder: str
    """Keeps its file's name apart from any other in the process."""


def _tools(job: Job) -> Path:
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

    return scripts(job.generator([*pins, sys.version, sys.base_prefix], install))


def generate(job: Job) -> None:
    tools = _tools(job)
    package = job.project / job.package.replace(".", "/")
    protocol = job.protocol
    _compile(job, tools, _Proto("a2a", job.source(), protocol.proto_package, "A2AService", protocol.tag), package)
    write(package / "__init__.py", "")
    write(package / "py.typed", "")
    if protocol.is_current:
        job.render("python-client", job.project)
    service = job.service
    if service:
        folder = _folder(service)
        proto = _Proto("skills", proto_file.text(service), service.package, service.service, folder)
        _compile(job, tools, proto, package / folder)
        job.render("python-skills", package / folder, **template_values(job))


def _compile(job: Job, tools: Path, proto: _Proto, into: Path) -> None:
    # Defining a name twice in one process is fatal, and a2a-sdk defines the standard's. So the
    # messages get a package of their own. Only the service's name reaches the wire, and it keeps it.
    prefix = "stubs_" + job.package.replace(".", "_")
    alias = f"{prefix}.{proto.package}"
    folder = f"{prefix}/{proto.folder}"
    file_name = f"{folder}/{proto.stem}.proto"
    protos = job.stage(proto.text.replace(f"\npackage {proto.package};", f"\npackage {alias};"), file_name)
    job.run(
        *(tools / "python", "-I", "-m", "grpc_tools.protoc", f"--proto_path={protos.name}"),
        *(f"--{plugin}_out=." for plugin in ("python", "grpc_python", "mypy", "mypy_grpc")),
        *(f"--plugin={tools}/protoc-gen-{plugin}{EXE}" for plugin in ("mypy", "mypy_grpc")),
        file_name,
        PYTHONPATH="",
    )
    module = f"{prefix}.{proto.folder}"
    on_the_wire = f"{proto.package}.{proto.service}"
    edits = {
        f"'{prefix}.{on_the_wire}'": f"'{on_the_wire}'",
        f"'/{prefix}.{on_the_wire}/": f"'/{on_the_wire}/",
        # protoc assumes that it knows where the files will be imported from.
        f"from {module} import": "from . import",
        f"'{module}.{proto.stem}_pb2'": "__name__",
    }
    for file in (job.work / folder).iterdir():
        text = file.read_text("utf-8")
        for old, new in edits.items():
            text = text.replace(old, new)
        write(into / file.name, text)


def _folder(service: Contract) -> str:
    return service.package.replace(".", "_")


def template_values(job: Job) -> dict[str, object]:
    service = job.service
    sample = job.sample
    if not service or sample is None:
        return {}
    return {
        "folder": _folder(service),
        "types": sorted([*service.messages, *service.enums]),
        "wrappers": wrapper_names(service, snake_case, _TAKEN_IN_CLIENT, "_skill"),
        "literal": literal(sample, _folder(service)),
    }


LANGUAGE = Language(
    generate,
    commands=("pip install .", "python example.py 127.0.0.1:50051"),
    skill_command="python skill_example.py 127.0.0.1:50051",
    versions=VERSIONS,
    reserved=("Client",),
    values=template_values,
    dependencies=("googleapis-common-protos>=1.70", f"grpcio>={_GRPCIO_TOOLS}", f"protobuf>={_PYTHON_PROTOBUF}"),
    naming=Naming("a2a_{tag}", DOTTED, "acme.a2a", " ".join(keyword.kwlist), "example google grpc grpc_status"),
)

"""Rust: tonic-prost-build, from Cargo."""

from pathlib import Path

from a2a_grpc.skills.protobuf.contract import Contract
from a2a_grpc.stubs.job import EXE, Job, write
from a2a_grpc.stubs.language import Language, Naming
from a2a_grpc.stubs.languages import rust_source as source
from a2a_grpc.stubs.languages.source import wrapper_names

# The generators, and the runtimes that their output needs. The tests build the project with these.
VERSIONS = {"prost": "0.14.6", "tonic": "0.14.11"}
# What a Client has already, with the methods that every type has.
_MEMBERS = """
    answer builder cancel connect get send stream stream_answer stub tenant transport watch
    borrow clone clone_from drop fmt from into to_owned try_from try_into
"""


def generate(job: Job) -> None:
    # tonic's generator is a library, so a few lines of ours make it a program.
    crate = job.work / "generator"
    job.render("rust-generator", crate)
    pins = [(crate / name).read_text("utf-8") for name in ("Cargo.toml", "src/main.rs")]
    home = job.generator(pins, lambda home: job.run("cargo", "install", "--debug", "--path", crate, "--root", home))
    generator = home / "bin" / f"a2a-generator{EXE}"

    def add_module(name: str, protos: Path, sides: str) -> None:
        """`sides` says whether a server is generated beside the client."""
        job.buf("build", protos.name, "--as-file-descriptor-set", "-o", "protos.binpb")
        job.run(generator, "protos.binpb", name, sides)
        (code,) = (job.work / name).glob("*.rs")
        write(job.project / "src" / name / "mod.rs", code.read_text("utf-8"))

    add_module(f"a2a_{job.protocol.tag}", job.stage(), "both")
    if job.service:
        add_module(_module(job.service), job.stage_service(), "client")


def _module(service: Contract) -> str:
    return service.package.replace(".", "_")


def _values(job: Job) -> dict[str, object]:
    sample = job.sample
    if job.service is None or sample is None:
        return {}
    module = _module(job.service)
    return {
        "module": module,
        "type_name": source.type_name,
        "wrappers": wrapper_names(job.service, source.snake_case, f"{source.KEYWORDS} {_MEMBERS}".split(), "_skill"),
        "literal": source.Literals(module).message(sample),
    }


LANGUAGE = Language(
    generate,
    commands=("cargo run --example stream 127.0.0.1:50051",),
    skill_command="cargo run --example skill 127.0.0.1:50051",
    values=_values,
    versions=VERSIONS,
    naming=Naming(
        "a2a-stubs",
        r"[a-z][a-z0-9_-]*",
        "acme-a2a",
        source.KEYWORDS,
        "core http_body_util hyper_rustls hyper_util percent_encoding prost prost_types rustls "
        "rustls_native_certs serde_json std tokio tonic tonic_prost tonic_types uuid",
    ),
    toolchain={"cargo": "Rust 1.88 or newer from https://rustup.rs"},
    dependencies=(
        f'prost = "{VERSIONS["prost"]}"',
        f'prost-types = "{VERSIONS["prost"]}"',
        f'tonic = {{ version = "{VERSIONS["tonic"]}", default-features = false, features = ["channel", "codegen"] }}',
        f'tonic-prost = "{VERSIONS["tonic"]}"',
    ),
)

"""Rust: tonic-prost-build, from Cargo."""

from a2a_grpc.stubs.job import EXE, Job, write
from a2a_grpc.stubs.language import Language, Naming

# The generators, and the runtimes that their output needs. The tests build the project with these.
VERSIONS = {"prost": "0.14.6", "tonic": "0.14.11"}


def generate(job: Job) -> None:
    # tonic's generator is a library, so a few lines of ours make it a program.
    crate = job.work / "generator"
    job.render("rust-generator", crate)
    pins = [(crate / name).read_text("utf-8") for name in ("Cargo.toml", "src/main.rs")]
    home = job.generator(pins, lambda home: job.run("cargo", "install", "--debug", "--path", crate, "--root", home))
    job.buf("build", job.stage().name, "--as-file-descriptor-set", "-o", "a2a.binpb")
    job.run(home / "bin" / f"a2a-generator{EXE}", "a2a.binpb", job.work)
    code = (job.work / f"{job.protocol.proto_package}.rs").read_text("utf-8")
    write(job.project / "src" / f"a2a_{job.protocol.tag}" / "mod.rs", code)


LANGUAGE = Language(
    generate,
    commands=("cargo run --example stream 127.0.0.1:50051",),
    versions=VERSIONS,
    naming=Naming(
        "a2a-stubs",
        r"[a-z][a-z0-9_-]*",
        "acme-a2a",
        "abstract as async await become box break const continue crate do dyn else enum extern false "
        "final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self "
        "static struct super trait true try type typeof unsafe unsized use virtual where while yield",
        "core http_body_util hyper_rustls hyper_util prost prost_types rustls rustls_native_certs serde_json setup "
        "std tokio tonic tonic_prost tonic_types uuid",
    ),
    toolchain={"cargo": "Rust 1.88 or newer from https://rustup.rs"},
    dependencies=(
        f'prost = "{VERSIONS["prost"]}"',
        f'prost-types = "{VERSIONS["prost"]}"',
        f'tonic = {{ version = "{VERSIONS["tonic"]}", default-features = false, features = ["channel", "codegen"] }}',
        f'tonic-prost = "{VERSIONS["tonic"]}"',
    ),
)

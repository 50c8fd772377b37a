"""Go: protoc-gen-go and protoc-gen-go-grpc, from `go install`."""

from pathlib import Path

from a2a_grpc.stubs.job import Job
from a2a_grpc.stubs.language import Language, Naming

# The generators, and the runtimes that their output needs. The tests build the project with these.
VERSIONS = {
    "go": "1.25.0",
    "go_grpc": "v1.84.0",
    "go_protobuf": "v1.36.12",
    "protoc_gen_go_grpc": "v1.6.2",
}


def generate(job: Job) -> None:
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
    job.generate(job.stage(), ".", options, [home / "protoc-gen-go"], [home / "protoc-gen-go-grpc"])
    if job.protocol.is_current:
        job.render("go-client", job.project)


def go_sums(job: Job) -> None:
    """Go builds nothing without go.sum."""
    job.run("go", "mod", "tidy", cwd=job.project, GOWORK="off")


LANGUAGE = Language(
    generate,
    commands=("go run ./example 127.0.0.1:50051",),
    versions=VERSIONS,
    naming=Naming("a2astubs", r"\w+(([.~-]+|/)\w+)*", "example.com/acme/agents"),
    toolchain={"go": f"Go {VERSIONS['go'].removesuffix('.0')} or newer from https://go.dev/dl"},
    finish=go_sums,
    dependencies=(
        f"google.golang.org/grpc {VERSIONS['go_grpc']}",
        f"google.golang.org/protobuf {VERSIONS['go_protobuf']}",
    ),
)

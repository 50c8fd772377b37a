"""Go: protoc-gen-go and protoc-gen-go-grpc, from `go install`."""

from pathlib import Path

from a2a_grpc.skills.protobuf.contract import Contract
from a2a_grpc.stubs.job import Job
from a2a_grpc.stubs.language import Language, Naming
from a2a_grpc.stubs.languages.go_source import Literals, go_name
from a2a_grpc.stubs.languages.source import wrapper_names

# The generators, and the runtimes that their output needs. The tests build the project with these.
VERSIONS = {
    "go": "1.25.0",
    "go_grpc": "v1.84.0",
    "go_protobuf": "v1.36.12",
    "protoc_gen_go_grpc": "v1.6.2",
}
# What a Client has already.
_MEMBERS = "Answer Cancel Client Close Conn Get Send Stream StreamAnswer Stub Tenant Watch"


def generate(job: Job) -> None:
    pins = [
        f"google.golang.org/protobuf/cmd/protoc-gen-go@{VERSIONS['go_protobuf']}",
        f"google.golang.org/grpc/cmd/protoc-gen-go-grpc@{VERSIONS['protoc_gen_go_grpc']}",
    ]

    def install(home: Path) -> None:
        for pin in pins:
            job.run("go", "install", pin, GOBIN=str(home), GOOS="", GOARCH="", GOFLAGS="-mod=mod")

    home = job.generator(pins, install)

    def compile_into(folder: str, protos: Path, file: str) -> None:
        options = [f"module={job.package}", f"M{file}={job.package}/{folder};{folder}"]
        job.generate(protos, ".", options, [home / "protoc-gen-go"], [home / "protoc-gen-go-grpc"])

    compile_into(f"a2a{job.protocol.tag}", job.stage(), job.protocol.file)
    if job.protocol.is_current:
        job.render("go-client", job.project)
    if job.service:
        folder = job.project / _folder(job.service)
        compile_into(folder.name, job.stage_service(), job.service.file_name)
        job.render("go-skills", folder, **template_values(job))


def _folder(service: Contract) -> str:
    """Go's packages have no underscores, but it must not be the protocol's own folder."""
    plain = service.package.replace(".", "")
    short = plain.replace("_", "")
    return plain if short == "a2av1" else short


def template_values(job: Job) -> dict[str, object]:
    sample = job.sample
    if not job.service or sample is None:
        return {}
    literals = Literals(_folder(job.service))
    return {
        "folder": _folder(job.service),
        "go_name": go_name,
        "wrappers": wrapper_names(job.service, go_name, _MEMBERS.split(), "Skill"),
        "literal": literals.message(sample),
        "imports": sorted(literals.imports),
    }


def add_sums(job: Job) -> None:
    """Go builds nothing without go.sum."""
    job.run("go", "mod", "tidy", cwd=job.project, GOWORK="off")


LANGUAGE = Language(
    generate,
    commands=("go run ./example 127.0.0.1:50051",),
    skill_command="go run ./example/skill 127.0.0.1:50051",
    versions=VERSIONS,
    naming=Naming("a2astubs", r"\w+(([.~-]+|/)\w+)*", "example.com/acme/agents"),
    reserved=("Client", "Connect"),
    toolchain={"go": f"Go {VERSIONS['go'].removesuffix('.0')} or newer from https://go.dev/dl"},
    values=template_values,
    finish=add_sums,
    dependencies=(
        f"google.golang.org/grpc@{VERSIONS['go_grpc']}",
        f"google.golang.org/protobuf@{VERSIONS['go_protobuf']}",
    ),
)

"""The schema itself, for any other language."""

import shlex

from google.protobuf.json_format import MessageToJson

from a2a_grpc.skills.protobuf import proto_file
from a2a_grpc.stubs.job import PROTO, PROTOCOLS, Job, write
from a2a_grpc.stubs.language import Language


def generate(job: Job) -> None:
    for protocol in PROTOCOLS.values():
        write(job.project / "proto" / protocol.file, (PROTO / protocol.file).read_text("utf-8"))
    job.render("error-details", job.project / "proto")
    if job.service:
        write(job.project / "proto" / job.service.file_name, proto_file.text(job.service))


def example_values(job: Job) -> dict[str, object]:
    sample = job.sample
    return {} if sample is None else {"request": shlex.quote(MessageToJson(sample, indent=None))}


def descriptor_set(job: Job) -> None:
    job.buf("build", "project/proto", "--as-file-descriptor-set", "-o", "project/a2a.binpb")


LANGUAGE = Language(
    generate,
    commands=("buf generate",),
    finish=descriptor_set,
    skill_command="sh example.sh 127.0.0.1:50051",
    values=example_values,
    dependencies=("protobuf's well-known types, which come with protoc and buf",),
)

"""The schema itself, for any other language."""

from a2a_grpc.stubs.job import PROTO, PROTOCOLS, Job, write
from a2a_grpc.stubs.language import Language


def generate(job: Job) -> None:
    for protocol in PROTOCOLS.values():
        write(job.project / "proto" / protocol.file, (PROTO / protocol.file).read_text("utf-8"))
    job.render("error-details", job.project / "proto")


def descriptor_set(job: Job) -> None:
    job.buf("build", "project/proto", "--as-file-descriptor-set", "-o", "project/a2a.binpb")


LANGUAGE = Language(generate, commands=("buf generate",), finish=descriptor_set)

"""The steps that every language shares, from the options to the files in the user's folder."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from a2a_grpc import types as t
from a2a_grpc.errors import SetupError
from a2a_grpc.skills.protobuf.contract import Contract, contract_of
from a2a_grpc.stubs import output
from a2a_grpc.stubs.job import PROTOCOLS, Job, Protocol
from a2a_grpc.stubs.language import Language
from a2a_grpc.stubs.languages import LANGUAGES


def typed_service(name: str, card: t.AgentCard, say: Callable[[str], None]) -> Contract | None:
    """A card's typed service, in names that suit a language. It says what is missing from it."""
    service = contract_of(card, reserved=LANGUAGES[name].reserved)
    for problem in service.problems:
        say(f"warning: {problem}")
    if service.methods:
        return service
    say("warning: the card has no typed skills, so no typed service is written; `bridge --card` can give it schemas")
    return None


def generate(
    name: str,
    out: Path,
    *,
    package: str | None,
    protocol: str,
    service: Contract | None,
    stubs_only: bool,
    force: bool,
    cache: Path | None,
    say: Callable[[str], None],
) -> int:
    """Writes a language's stubs, or a project around them, and returns the number of files."""
    language = LANGUAGES[name]
    chosen = PROTOCOLS[protocol]
    package = _package(name, chosen, package)
    for program, remedy in language.toolchain.items():
        if not shutil.which(program):
            raise SetupError(f"{name} stubs need `{program}` on PATH: install {remedy}")
    cache = cache.absolute() if cache else platformdirs.user_cache_path("a2a-grpc")
    try:
        output.check_folder(out)
        with tempfile.TemporaryDirectory(prefix="a2a-grpc-") as work:
            job = Job(name, chosen, package, Path(work), cache, say, language.versions, service)
            language.generate(job)
            stub_folders = {path.parent for path in output.read(job.project)}
            if not stubs_only:
                _add_project(job, language)
            files = output.read(job.project)
        blank = {path.relative_to(job.project) for path in job.blank if path.is_relative_to(job.project)}
        output.place(files, out, stub_folders=stub_folders, unwanted=blank, force=force)
    except OSError as error:
        raise SetupError(f"{error.filename or out}: {error.strerror or error}") from error
    return len(files)


def _package(name: str, protocol: Protocol, given: str | None) -> str:
    naming = LANGUAGES[name].naming
    if not naming:
        if given is not None:
            raise SetupError(f"--package does not apply to {name}: the protocol fixes its package names")
        return ""
    default = naming.default.format(tag=protocol.tag, proto_package=protocol.proto_package)
    return naming.check(name, default if given is None else given)


def _add_project(job: Job, language: Language) -> None:
    values = language.values(job) if language.values else {}
    job.render(job.language, job.project, **values)
    job.render(f"{job.language}-{job.protocol.version}", job.project, **values)
    if language.finish:
        language.finish(job)

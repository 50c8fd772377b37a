"""The steps that every language shares, from the options to the files in the user's folder."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from a2a_grpc.errors import SetupError
from a2a_grpc.stubs import output
from a2a_grpc.stubs.job import PROTOCOLS, Job
from a2a_grpc.stubs.languages import LANGUAGES


def generate(
    name: str,
    out: Path,
    *,
    package: str | None,
    protocol: str,
    stubs_only: bool,
    force: bool,
    cache: Path | None,
    say: Callable[[str], None],
) -> int:
    """Writes a language's stubs, or a project around them, and returns the number of files."""
    language = LANGUAGES[name]
    chosen = PROTOCOLS[protocol]
    naming = language.naming
    if naming:
        default = naming.default.format(tag=chosen.tag, proto_package=chosen.proto_package)
        package = naming.check(name, default if package is None else package)
    elif package is not None:
        raise SetupError(f"--package does not apply to {name}: the protocol fixes its package names")
    for program, remedy in language.toolchain.items():
        if not shutil.which(program):
            raise SetupError(f"{name} stubs need `{program}` on PATH: install {remedy}")
    cache = cache.absolute() if cache else platformdirs.user_cache_path("a2a-grpc")
    try:
        output.check_folder(out)
        with tempfile.TemporaryDirectory(prefix="a2a-grpc-") as work:
            job = Job(name, chosen, package or "", Path(work), cache, say, language.versions)
            language.generate(job)
            stubs = output.read(job.project)
            if not stubs_only:
                job.render(name, job.project)
                job.render(f"{name}-{chosen.version}", job.project)
                if language.finish:
                    language.finish(job)
            files = output.read(job.project)
        blank = {path.relative_to(job.project) for path in job.blank if path.is_relative_to(job.project)}
        output.place(files, out, stub_folders={path.parent for path in stubs}, unwanted=blank, force=force)
    except OSError as error:
        raise SetupError(f"{error.filename or out}: {error.strerror or error}") from error
    return len(files)

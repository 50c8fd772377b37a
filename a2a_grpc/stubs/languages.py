"""The table of languages, and the steps that they share."""

import keyword
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from a2a_grpc.errors import SetupError
from a2a_grpc.stubs import generators, output
from a2a_grpc.stubs.job import PROTOCOLS, VERSIONS, Job


@dataclass(frozen=True)
class Naming:
    """What --package takes. A name goes into code and paths, so nothing else gets through."""

    default: str
    pattern: str
    sample: str
    # Words that no part of a dotted name can be, and names that the project's own imports use.
    keywords: str = ""
    taken: str = ""

    def check(self, language: str, name: str) -> str:
        if not re.fullmatch(self.pattern, name, re.ASCII):
            raise SetupError(f"--package {name!r} does not suit {language}; use a name like {self.sample}")
        words = name.replace("-", "_").split(".")  # Cargo reads a hyphen as an underscore.
        reserved = {*words} & {*self.keywords.split()} or {words[0]} & {*self.taken.split()}
        if reserved:
            raise SetupError(f"--package {name!r}: {min(reserved)!r} is reserved in the {language} project")
        return name


@dataclass(frozen=True)
class Language:
    generate: Callable[[Job], None]
    # What the user runs next, in the output folder.
    commands: tuple[str, ...]
    naming: Naming | None = None
    # The programs that must be on PATH, and what to install to get each.
    toolchain: Mapping[str, str] = field(default_factory=dict)
    # Adds to the project what a template cannot hold.
    finish: Callable[[Job], None] | None = None


DOTTED = r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*"
NODE = "Node.js 20 or newer, with npm, from https://nodejs.org"

LANGUAGES = {
    "python": Language(
        generators.python,
        ("pip install .", "python example.py 127.0.0.1:50051"),
        Naming("a2a_{tag}", DOTTED, "acme.a2a", " ".join(keyword.kwlist), "example google grpc grpc_status"),
    ),
    "go": Language(
        generators.go,
        ("go run ./example 127.0.0.1:50051",),
        Naming("a2astubs", r"\w+(([.~-]+|/)\w+)*", "example.com/acme/agents"),
        {"go": f"Go {VERSIONS['go'].removesuffix('.0')} or newer from https://go.dev/dl"},
        generators.go_sums,
    ),
    "typescript": Language(
        generators.typescript,
        ("npm install", "npm run build", "node dist/example.js 127.0.0.1:50051"),
        Naming("a2a-stubs", r"(@[a-z0-9][a-z0-9._-]*/)?[a-z0-9][a-z0-9._-]*", "@acme/a2a"),
        {"node": NODE, "npm": NODE},
    ),
    "java": Language(
        generators.java,
        ("mvn --quiet compile exec:java -Dexec.args=127.0.0.1:50051",),
        Naming(
            "{proto_package}",
            DOTTED,
            "com.acme.a2a",
            "abstract assert boolean break byte case catch char class const continue default do double else "
            "enum extends false final finally float for goto if implements import instanceof int interface "
            "long native new null package private protected public return short static strictfp super "
            "switch synchronized this throw throws transient true try void volatile while _",
            "java",
        ),
        {"java": "JDK 17 or newer from https://adoptium.net", "mvn": "Maven from https://maven.apache.org"},
    ),
    "rust": Language(
        generators.rust,
        ("cargo run --example stream 127.0.0.1:50051",),
        Naming(
            "a2a-stubs",
            r"[a-z][a-z0-9_-]*",
            "acme-a2a",
            "abstract as async await become box break const continue crate do dyn else enum extern false "
            "final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self "
            "static struct super trait true try type typeof unsafe unsized use virtual where while yield",
            "core prost prost_types std tokio tonic tonic_prost tonic_types uuid",
        ),
        {"cargo": "Rust 1.88 or newer from https://rustup.rs"},
    ),
    "proto": Language(generators.proto, ("buf generate",), finish=generators.descriptor_set),
}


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
    language, chosen = LANGUAGES[name], PROTOCOLS[protocol]
    if naming := language.naming:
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
            job = Job(name, chosen, package or "", Path(work), cache, say)
            language.generate(job)
            stubs = output.read(job.project)
            if not stubs_only:
                job.render(name, job.project)
                if language.finish:
                    language.finish(job)
            files = output.read(job.project)
        output.place(files, out, stub_folders={path.parent for path in stubs}, force=force)
    except OSError as error:
        raise SetupError(f"{error.filename or out}: {error.strerror or error}") from error
    return len(files)

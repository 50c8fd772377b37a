"""What a language's module says about it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from a2a_grpc.errors import SetupError
from a2a_grpc.stubs.job import Job

DOTTED = r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*"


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
        reserved = set(words) & set(self.keywords.split())
        if words[0] in self.taken.split():
            reserved.add(words[0])
        if reserved:
            raise SetupError(f"--package {name!r}: {min(reserved)!r} is reserved in the {language} project")
        return name


@dataclass(frozen=True)
class Language:
    generate: Callable[[Job], None]
    """Writes all that `--stubs-only` gives: the stubs and the client."""
    commands: tuple[str, ...]
    """What the user runs next, in the output folder."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """The templates see these as `versions`."""
    naming: Naming | None = None
    toolchain: Mapping[str, str] = field(default_factory=dict)
    """The programs that must be on PATH, and what to install to get each."""
    finish: Callable[[Job], None] | None = None
    """Adds to the project what a template cannot hold."""
    reserved: tuple[str, ...] = ()
    """Names that the templates use, which a typed service's messages must leave free."""
    skill_command: str = ""
    """Runs the example that calls a skill, after `commands`."""
    values: Callable[[Job], Mapping[str, object]] | None = None
    """More for the project's templates to see."""
    dependencies: tuple[str, ...] = ()
    """What `--stubs-only` tells the user to add to a project, a line each."""

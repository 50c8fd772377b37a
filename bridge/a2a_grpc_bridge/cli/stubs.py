"""`a2a-grpc stubs`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from a2a_grpc.errors import SetupError


class Language(StrEnum):
    PYTHON = "python"
    GO = "go"
    TYPESCRIPT = "typescript"
    JAVA = "java"
    RUST = "rust"
    PROTO = "proto"


class Protocol(StrEnum):
    V1 = "1.0"
    V03 = "0.3"


def stubs(
    language: Annotated[
        Language,
        typer.Argument(
            metavar="LANGUAGE",
            case_sensitive=False,
            help="python, go, typescript, java or rust; or proto, to export the schema for any other.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")],
    package: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The Python, npm or Java package, Go module or Rust crate."),
    ] = None,
    protocol: Annotated[Protocol, typer.Option(help="The A2A version.")] = Protocol.V1,
    stubs_only: Annotated[bool, typer.Option("--stubs-only", help="Leave out the manifest and the example.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite files that were edited or not written by this command.")
    ] = False,
    cache: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where generators are installed.", show_default="the user's cache"),
    ] = None,
) -> None:
    """Write a small project that calls an agent over gRPC: stubs, a manifest and an example."""
    try:
        from a2a_grpc.stubs.languages import LANGUAGES
        from a2a_grpc.stubs.project import generate
    except ModuleNotFoundError as error:
        raise SetupError(f"stub generation needs {error.name}: pip install 'a2a-grpc[stubs]'") from error

    out = out.expanduser()  # Shells leave the tilde in --out=~/agent.
    count = generate(
        language,
        out,
        package=package,
        protocol=protocol,
        stubs_only=stubs_only,
        force=force,
        cache=cache and cache.expanduser(),
        say=lambda line: typer.echo(line, err=True),
    )
    typer.echo(f"Wrote {count} files to {out}")
    chosen = LANGUAGES[language]
    if not stubs_only:
        _print_list("Next, in that folder:", chosen.commands)
    elif chosen.dependencies:
        _print_list("Your project needs:", chosen.dependencies)


def _print_list(heading: str, lines: tuple[str, ...]) -> None:
    typer.echo(heading)
    for line in lines:
        typer.echo(f"  {line}")

"""`a2a-grpc stubs`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.cli.calling.options import Options, flag, load_env_files
from a2a_grpc_bridge.cli.signatures import parameters_of, taking
from a2a_grpc_bridge.observe.logs import harmless

_FOR_THE_CARD = ("svc_param", "follow", "bearer", "api_key", "ca", "cert", "key", "trusted_key", "insecure")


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


def _load_config(ctx: typer.Context, given: Path | None) -> Path | None:
    """With no card to fetch, a project's .env is none of our business."""
    if given or ctx.params.get("agent_card"):
        load_env_files(given)
    return given


@taking(parameters_of(Options, *_FOR_THE_CARD))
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
    agent_card: Annotated[
        str | None,
        typer.Option(
            "--agent-card",
            "-a",
            metavar="REF",
            is_eager=True,
            help="Add the typed service of the agent with this URL or card file.",
        ),
    ] = None,
    config: Annotated[
        Path | None,
        flag("--config", "FILE", "Use this in place of .env.", "Agent", is_eager=True, callback=_load_config),
    ] = None,
    **reaching: Any,
) -> None:
    """Write a small project that calls an agent over gRPC: stubs, a client, a manifest and an example."""
    try:
        from a2a_grpc.stubs.languages import LANGUAGES
        from a2a_grpc.stubs.project import generate, typed_service
    except ModuleNotFoundError as error:
        raise SetupError(f"stub generation needs {error.name}: install a2a-grpc with its `stubs` extra") from error

    service = None
    if agent_card is not None:
        from a2a_grpc_bridge.cli.stubs_card import find_card

        if protocol is not Protocol.V1:
            raise SetupError(
                "--agent-card needs --protocol 1.0, which the bridge serves for an agent of any generation"
            )
        options = Options(agent_card=agent_card, **reaching)
        service = typed_service(language, find_card(options), _say)

    out = out.expanduser()  # Shells leave the tilde in --out=~/agent.
    count = generate(
        language,
        out,
        package=package,
        protocol=protocol,
        service=service,
        stubs_only=stubs_only,
        force=force,
        cache=cache and cache.expanduser(),
        say=_say,
    )
    typer.echo(f"Wrote {count} files to {out}")
    chosen = LANGUAGES[language]
    if service:
        typer.echo(f"{service.full_name} has {', '.join(method.name for method in service.methods)}")
    if stubs_only:
        _print_list("Your project needs:", chosen.dependencies)
    elif service and chosen.skill_command:
        _print_list("Next, in that folder:", (*chosen.commands, chosen.skill_command))
    else:
        _print_list("Next, in that folder:", chosen.commands)


def _say(line: str) -> None:
    typer.echo(harmless(line), err=True)


def _print_list(heading: str, lines: tuple[str, ...]) -> None:
    if lines:
        typer.echo(heading)
    for line in lines:
        typer.echo(f"  {line}")

"""The command line."""

import atexit
import gc
import os
import sys
from typing import Annotated, NoReturn

import typer

from a2a_grpc.errors import A2AError, SetupError
from a2a_grpc_bridge.cli import admin, agents, probe, servers, store, stubs
from a2a_grpc_bridge.cli.calling import commands
from a2a_grpc_bridge.cli.help import Command, Group
from a2a_grpc_bridge.observe.logs import harmless

app = typer.Typer(
    cls=Group,
    add_completion=False,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (servers.serve, servers.bridge, probe.probe, agents.agents, stubs.stubs):
    app.command(cls=Command)(command)
for group in (commands, admin, store):
    group.add_to(app)


@app.command("help", cls=Command)
def _help(words: Annotated[list[str] | None, typer.Argument(metavar="COMMAND")] = None) -> None:
    """Show how to use a command."""
    app([*(words or ()), "--help"], prog_name="a2a-grpc", standalone_mode=False)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"a2a-grpc {version('a2a-grpc')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", "-v", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Serve, bridge and call Agent2Agent (A2A) agents over gRPC and HTTP."""


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # We report gRPC's failures ourselves, in one line.
    atexit.register(gc.freeze)  # Or a quarter of a short command's time goes to collecting what it has imported.
    try:
        sys.exit(app(prog_name="a2a-grpc", standalone_mode=False))
    except (SetupError, A2AError) as error:
        _fail(str(error), 2 if isinstance(error, SetupError) else 1)
    except typer.Abort:
        sys.exit(130)
    except Exception as error:
        # A usage error. Its class moves between releases of Typer.
        if not hasattr(error, "format_message"):
            raise
        _fail(error.format_message(), 2)


def _fail(text: str, code: int) -> NoReturn:
    if text:
        print(f"error: {harmless(' '.join(text.split()))}", file=sys.stderr)
    sys.exit(code)

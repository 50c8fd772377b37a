"""`a2a-grpc store`: work on the store of a server that is stopped."""

import asyncio
import logging
from typing import Annotated

import typer

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.cli.calling.failures import note
from a2a_grpc_bridge.cli.help import Command, Group

_ROWS = {
    "tasks": "Tasks",
    "events": "Writes of events",
    "saved": "Saved values",
    "contexts": "Contexts",
    "webhooks": "Webhooks",
}


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note("warning", record.getMessage())


def _store(metavar: str, about: str) -> object:
    return typer.Argument(metavar=metavar, help=about, show_default=False)


def copy(
    context: typer.Context,
    source: Annotated[str, _store("FROM", "sqlite:PATH or postgresql://…. It is not changed.")],
    target: Annotated[str, _store("TO", "The same forms. It must be new or empty.")],
) -> None:
    """Copy a stopped server's store, and verify the copy."""
    from rich import progress as rich
    from rich.console import Console

    from a2a_grpc.store.copying import Progress, copy_store

    if context.args:  # Typer's own refusal would quote them, and they may hold a password.
        raise SetupError("give exactly two stores: FROM and TO")
    logging.getLogger("a2a_grpc").addHandler(_Warnings())
    columns = rich.TextColumn("{task.description:9}"), rich.BarColumn(), rich.MofNCompleteColumn()
    bars = rich.Progress(*columns, "rows", rich.TimeRemainingColumn(), console=Console(stderr=True))
    stages: dict[str, rich.TaskID] = {}

    def show(progress: Progress) -> None:
        if progress.stage not in stages:
            bars.start()
            stages[progress.stage] = bars.add_task(progress.stage, total=progress.total)
        bars.update(stages[progress.stage], completed=progress.rows)

    try:
        copied = asyncio.run(copy_store(source, target, show))
    finally:
        if stages:
            bars.stop()
    for table, label in _ROWS.items():
        print(f"{label}: {copied[table]:,}")
    print("The copy is verified.")


def add_to(app: typer.Typer) -> None:
    group = typer.Typer(cls=Group, no_args_is_help=True)
    app.add_typer(group, name="store", help="Copy a store between SQLite and PostgreSQL.")
    group.command(cls=Command, context_settings={"allow_extra_args": True})(copy)

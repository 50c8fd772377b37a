"""What the commands take. What they do is in `actions`, which is loaded only when one runs."""

import dataclasses
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.cli.calling.failures import Failure
from a2a_grpc_bridge.cli.calling.options import Options, count, duration, flag
from a2a_grpc_bridge.cli.help import Command, Group
from a2a_grpc_bridge.cli.signatures import parameters_of, taking

TaskId = Annotated[str, typer.Argument(metavar="TASK_ID", show_default=False)]
History = Annotated[int | None, flag("--history", "N", "Show the last N messages.", parser=count)]
Save = Annotated[Path | None, flag("--save", "DIR", "Write the artifacts into this folder.")]
Poll = Annotated[float | None, flag("--poll-interval", "TIME", "Wait by polling this often.", parser=duration)]
_PART_FLAGS = ("text", "file", "data", "media_type")


class _Command(Command):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            # Click gives each flag its own list, but the order of parts runs across flags.
            ctx.meta["order"] = [parameter.name for parameter in self.make_parser(ctx).parse_args(list(args))[2]]
            return super().parse_args(ctx, list(args))
        except Exception as error:
            if not (isinstance(error, SetupError) or hasattr(error, "format_message")):
                raise
            raise typer.Exit(Failure.of(error).report(_asks_for_json(args))) from None


def _asks_for_json(args: list[str]) -> bool:
    """Answers even for arguments that cannot be parsed."""
    asked = re.findall(r"\0(?:-o\0?|--output[=\0])(\w+)", "\0" + "\0".join(args))
    output = asked[-1] if asked else os.environ.get("A2ACLI_OUTPUT")
    return output == "json"


def _add(group: typer.Typer, name: str, declared: Callable[..., None]) -> None:
    """Adds a command with the flags of `declared` and of `Options`, which runs the action of the same name."""
    shared = [field.name for field in dataclasses.fields(Options)]

    @taking([*parameters_of(declared), *parameters_of(Options)])
    def command(ctx: typer.Context, **given: Any) -> None:
        from a2a_grpc_bridge.cli.calling import actions

        options = Options(**{name: given.pop(name) for name in shared})
        values = {name: iter(given.pop(name) or ()) for name in _PART_FLAGS if name in given}
        if values:
            given["flags"] = [(name, next(values[name])) for name in ctx.meta["order"] if name in values]
        raise typer.Exit(actions.run(getattr(actions, declared.__name__), options, given))

    group.command(name, cls=_Command, help=declared.__doc__)(command)


def _part(name: str, metavar: str, about: str) -> Any:
    return flag(name, metavar, about, "Parts, in the order given", envvar=None)


def send(
    words: Annotated[list[str] | None, typer.Argument(metavar="TEXT", help="The first part.")] = None,
    text: Annotated[list[str] | None, _part("--text", "TEXT", "A text part.")] = None,
    file: Annotated[list[str] | None, _part("--file", "PATH|URL|-", "A file part. A URL is not fetched.")] = None,
    data: Annotated[list[str] | None, _part("--data", "JSON|PATH|-", "A data part.")] = None,
    media_type: Annotated[list[str] | None, _part("--media-type", "TYPE", "The type of the part before it.")] = None,
    skill: Annotated[str | None, flag("--skill", "ID", "Call this typed skill with the data.", envvar=None)] = None,
    task_id: Annotated[str | None, flag("--task-id", "ID", "Answer this waiting task.")] = None,
    context_id: Annotated[str | None, flag("--context-id", "ID", "Begin the task in this context.")] = None,
    metadata: Annotated[str | None, flag("--metadata", "JSON", "An object to send with the request.")] = None,
    detach: Annotated[bool, flag("--async/--wait", None, "Return at once, or wait for the task.")] = False,
    poll_interval: Poll = None,
    history: History = None,
    save: Save = None,
) -> None:
    """Send a message to an agent, and wait until its task finishes or asks for something."""


def card_get(
    validate: Annotated[bool, flag("--validate", None, "Fail if the card breaks the schema.")] = False,
    extended: Annotated[bool, flag("--extended", None, "Get the card that needs credentials.")] = False,
) -> None:
    """Show an agent's card."""


def task_get(
    id: TaskId,
    wait: Annotated[bool, flag("--wait", None, "Poll until it finishes or asks; every 2s by default.")] = False,
    poll_interval: Poll = None,
    history: History = None,
    save: Save = None,
) -> None:
    """Show a task and its artifacts."""


def task_list(
    context_id: Annotated[str | None, flag("--context-id", "ID", "Only this context.")] = None,
    status: Annotated[str | None, flag("--status", "STATE", "Only this state, such as working.")] = None,
    since: Annotated[str | None, flag("--since", "DATE", "Only those changed since, in ISO 8601.")] = None,
    limit: Annotated[int | None, flag("--limit", "N", "The size of a page.", min=1, max=100)] = None,
    page_token: Annotated[str | None, flag("--page-token", "TOKEN", "Where the last page ended.")] = None,
    every: Annotated[bool, flag("--all", None, "Fetch every page.")] = False,
    with_artifacts: Annotated[bool, flag("--with-artifacts", None, "Show artifacts too.")] = False,
    history: History = None,
) -> None:
    """List your tasks, latest first."""


def task_cancel(id: TaskId) -> None:
    """Cancel a task."""


def task_subscribe(id: TaskId, history: History = None, save: Save = None) -> None:
    """Follow a task until it finishes or asks for something."""


def _add_group(app: typer.Typer, noun: str, about: str, *commands: Callable[..., None]) -> None:
    group = typer.Typer(cls=Group, no_args_is_help=True)
    app.add_typer(group, name=noun, help=about)
    for command in commands:
        _add(group, command.__name__.removeprefix(f"{noun}_"), command)


def add_to(app: typer.Typer) -> None:
    _add(app, "send", send)
    _add_group(app, "card", "Read an agent's card.", card_get)
    _add_group(app, "task", "Get, list, cancel and follow tasks.", task_get, task_list, task_cancel, task_subscribe)

"""What the commands take. What they do is in `actions`, which is loaded only when one runs."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import typer

from a2a_grpc.durations import seconds_in
from a2a_grpc_bridge.cli.calling.options import Options, flag
from a2a_grpc_bridge.cli.help import Command, Group
from a2a_grpc_bridge.cli.signatures import parameters_of, taking

_SHARED = ("svc_param", "timeout", "config", "bearer", "api_key", "ca", "cert", "key", "insecure", "output")
"""The flags that are taken as the calling commands take them."""


def _own(names: str, metavar: str | None, about: str, **more: Any) -> Any:
    """No variable sets it, so that none can widen or confirm what a command does."""
    return flag(names, metavar, about, envvar=None, **more)


def _age(text: str) -> float:
    try:
        seconds = seconds_in(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if not 0 <= seconds < math.inf:
        raise typer.BadParameter("write an age such as 30m, 2h or 7d")
    return seconds


def _filled(text: str) -> str:
    if not text:  # Most likely a shell variable that was not set.
        raise typer.BadParameter("it cannot be empty")
    return text


def _argument(metavar: str, about: str) -> Any:
    return typer.Argument(metavar=metavar, help=about, parser=_filled, show_default=False)


TaskId = Annotated[str, _argument("TASK_ID", "As `tasks` shows it.")]
OfTask = Annotated[str | None, _argument("TASK_ID", "Only this task's.")]
TaskOwner = Annotated[str | None, _own("--owner", "DIGEST", "The task's owner, if several have this id.")]
Agent = Annotated[str | None, _own("--agent", "NAME", "Only this agent's.", parser=_filled)]
Caller = Annotated[str | None, _own("--caller", "NAME", "Only this caller's.", parser=_filled)]
Scheme = Annotated[str | None, _own("--scheme", "SCHEME", "The caller's: api-key, certificate or a token's issuer.")]
Tenants = Annotated[
    list[str] | None, _own("--also-tenant", "NAME", "Look for the caller's nameless tasks here too; repeatable.")
]
WebhookId = Annotated[str | None, _own("--webhook", "ID", "Only the webhooks with this id.", parser=_filled)]
Limit = Annotated[int | None, _own("--limit", "N", "The size of a page.", min=1, max=1000, show_default="50")]
PageToken = Annotated[str | None, _own("--page-token", "TOKEN", "Where the last page ended.")]
EveryPage = Annotated[bool, _own("--all", None, "Fetch every page.")]
Yes = Annotated[bool, _own("--yes -y", None, "Do not ask first.")]
Server = Annotated[
    str, flag("--server -s", "URL", "Its HTTP address, or grpc(s)://HOST:PORT.", "Server", show_envvar=True)
]


def tasks(
    agent: Agent = None,
    state: Annotated[
        list[str] | None,
        _own("--state", "STATE", "Only this state, such as failed, or running, waiting or finished; repeatable."),
    ] = None,
    caller: Caller = None,
    scheme: Scheme = None,
    tenant: Tenants = None,
    owner: Annotated[str | None, _own("--owner", "DIGEST", "Only this owner's.")] = None,
    older_than: Annotated[
        float | None, _own("--older-than", "AGE", "Only those with no new status for so long, as 2h.", parser=_age)
    ] = None,
    newer_than: Annotated[
        float | None, _own("--newer-than", "AGE", "Only those with a new status within this, as 7d.", parser=_age)
    ] = None,
    limit: Limit = None,
    page_token: PageToken = None,
    every: EveryPage = False,
) -> None:
    """List every caller's tasks, latest status first."""


def show(
    id: TaskId,
    owner: TaskOwner = None,
    verbose: Annotated[bool, _own("--verbose", None, "Give each chunk a line, and cut no line short.")] = False,
) -> None:
    """Show a task's events as a timeline."""


def cancel(id: TaskId, owner: TaskOwner = None) -> None:
    """Cancel a task."""


def erase(id: TaskId, owner: TaskOwner = None, yes: Yes = False) -> None:
    """Cancel a task if need be, and delete it for good."""


def erase_caller(
    caller: Annotated[str | None, _argument("NAME", "The caller's name.")] = None,
    scheme: Scheme = None,
    tenant: Tenants = None,
    owner: Annotated[str | None, _own("--owner", "DIGEST", "In place of a name: an owner, as `tasks` shows.")] = None,
    yes: Yes = False,
) -> None:
    """Delete all of one caller's data for good."""


def webhooks(
    id: OfTask = None,
    owner: TaskOwner = None,
    agent: Agent = None,
    caller: Caller = None,
    scheme: Scheme = None,
    tenant: Tenants = None,
    webhook: WebhookId = None,
    limit: Limit = None,
    page_token: PageToken = None,
    every: EveryPage = False,
) -> None:
    """List parked webhooks, earliest first."""


def replay(
    id: OfTask = None,
    owner: TaskOwner = None,
    agent: Agent = None,
    caller: Caller = None,
    scheme: Scheme = None,
    tenant: Tenants = None,
    webhook: WebhookId = None,
    every: Annotated[bool, _own("--all", None, "Replay every parked webhook.")] = False,
) -> None:
    """Send parked webhooks what they are owed, in order."""


def _address(server: Server) -> None:
    """Declares the flag that stands in the place of `--agent-card`."""


def _add(group: typer.Typer, declared: Callable[..., None]) -> None:
    """Adds a command with the flags of `declared` and the shared ones, which runs the action of the same name."""

    @taking([*parameters_of(declared), *parameters_of(_address), *parameters_of(Options, *_SHARED)])
    def command(**given: Any) -> None:
        from a2a_grpc_bridge.cli.admin import actions

        options = Options(agent_card=given.pop("server"), **{name: given.pop(name) for name in _SHARED})
        raise typer.Exit(actions.run(getattr(actions, declared.__name__), options, given))

    group.command(declared.__name__.replace("_", "-"), cls=Command, help=declared.__doc__)(command)


def add_to(app: typer.Typer) -> None:
    group = typer.Typer(cls=Group, no_args_is_help=True)
    app.add_typer(group, name="admin", help="See, cancel and erase any caller's tasks, and replay webhooks.")
    for declared in (tasks, show, cancel, erase, erase_caller, webhooks, replay):
        _add(group, declared)

"""What each admin command does."""

import io
import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import typer
from google.protobuf import json_format
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from a2a_grpc import errors as e
from a2a_grpc.task.states import FINISHED, RUNNING, WAITING, State, state_name
from a2a_grpc.types import admin as a
from a2a_grpc_bridge.cli.admin import tables
from a2a_grpc_bridge.cli.admin.server import Server, connected
from a2a_grpc_bridge.cli.admin.timeline import print_task, print_timeline
from a2a_grpc_bridge.cli.calling.failures import Failure, note
from a2a_grpc_bridge.cli.calling.options import Format, Options
from a2a_grpc_bridge.observe.logs import harmless

_LARGEST_PAGE = 1000
_STATES = {state_name(state): frozenset({state}) for state in sorted(RUNNING | WAITING | FINISHED)} | {
    "running": RUNNING,
    "waiting": WAITING,
    "finished": FINISHED,
}
# The flag that gives what a server asks for.
_HINTS = {"task.owner": "name one with --owner", "caller.scheme": "name one with --scheme"}


@dataclass(frozen=True)
class Session:
    server: Server
    as_json: bool

    def report(self, reply: Message, text: str) -> None:
        if self.as_json:
            _print_json(reply)
        else:
            print(harmless(text))


def run(action: Callable[..., None], options: Options, given: dict[str, Any]) -> int:
    """Runs a command, and returns its exit code."""
    as_json = options.output is Format.JSON
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with connected(options) as server:
            action(Session(server, as_json), **given)
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except UnicodeEncodeError:
        return Failure("A2ACLI_ERR_USAGE", "an argument is not valid UTF-8").report(as_json)
    except (e.A2AError, e.SetupError, Failure) as error:
        return _explained(error, options).report(as_json, options.redact)
    return 0


def _explained(error: Exception, options: Options) -> Failure:
    failure = Failure.of(error)
    if isinstance(error, e.MethodNotFoundError):
        failure.message = "there is no operators' service at this address"
        failure.hint = "the server needs admin_scope, and the address names no agent"
    elif isinstance(error, e.UnauthenticatedError) and not options.has_credentials:
        failure.ask_for_credentials()
    elif isinstance(error, e.UnavailableError) and "certificate" in error.message.lower():
        failure.hint = "name the server's certificate authority with --ca"
    elif isinstance(error, e.InvalidParamsError):
        failure.hint = _HINTS.get(error.message.removeprefix("filter.").partition(":")[0])
    return failure


def _print_json(message: Message) -> None:
    # ASCII, so that no control character reaches a terminal.
    print(json.dumps(json_format.MessageToDict(message, always_print_fields_with_no_presence=True), indent=2))


def _joined(pages: Iterator[Any]) -> Message:
    whole: Any = next(pages)
    for page in pages:
        whole.MergeFrom(page)
        whole.next_page_token = page.next_page_token
    return whole  # type: ignore[no-any-return]


def _list(session: Session, request: Any, every: bool, field: str, columns: tables.Columns, nothing: str) -> None:
    if every and not request.page_size:
        request.page_size = _LARGEST_PAGE
    pages = islice(session.server.pages(request), None if every else 1)
    if session.as_json:
        _print_json(_joined(pages))
        return
    table = tables.Table(columns)
    for page in pages:
        table.add(getattr(page, field), is_last=not (every and page.next_page_token))
    if table.is_empty:
        print(nothing, file=sys.stderr)
    elif page.next_page_token:
        sys.stdout.flush()
        note("more", f"--all, or --page-token {page.next_page_token}")


def _states(names: list[str] | None) -> list[State]:
    states: set[State] = set()
    for name in chain.from_iterable(text.split(",") for text in names or ()):
        key = name.strip().lower().replace("_", "-").removeprefix("task-state-")
        if key not in _STATES:
            raise e.SetupError(f"--state: {name!r} is none of {', '.join(_STATES)}")
        states |= _STATES[key]
    return sorted(states)


def _ago(seconds: float | None) -> Timestamp | None:
    if seconds is None:
        return None
    moment = Timestamp()
    moment.FromMicroseconds(int(max(time.time() - seconds, 0) * 1e6))
    return moment


def _caller(name: str | None, scheme: str | None, tenants: list[str] | None) -> a.CallerSelector | None:
    if name is not None:
        return a.CallerSelector(name=name, scheme=scheme, tenants=tenants)
    if scheme is not None or tenants:
        raise e.SetupError("--scheme and --also-tenant go with a caller's name")
    return None


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def _check_can_confirm() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise e.SetupError("erasing cannot be undone, and there is no terminal to ask on; pass --yes")


def _confirm(question: str) -> None:
    if not typer.confirm(f"{harmless(question)} This cannot be undone.", err=True):
        raise Failure("A2ACLI_ERR_DECLINED", "nothing was erased")


def tasks(
    session: Session,
    agent: str | None,
    state: list[str] | None,
    caller: str | None,
    scheme: str | None,
    tenant: list[str] | None,
    owner: str | None,
    older_than: float | None,
    newer_than: float | None,
    limit: int | None,
    page_token: str | None,
    every: bool,
) -> None:
    request = a.ListTasksRequest(
        agent=agent or "",
        states=_states(state),
        caller=_caller(caller, scheme, tenant),
        owner=owner,
        updated_before=_ago(older_than),
        updated_since=_ago(newer_than),
        page_size=limit or 0,
        page_token=page_token or "",
    )
    _list(session, request, every, "tasks", tables.TASKS, "No tasks.")


def show(session: Session, id: str, owner: str | None, verbose: bool) -> None:
    request = a.ListTaskEventsRequest(task=a.TaskSelector(id=id, owner=owner), page_size=_LARGEST_PAGE)
    pages = session.server.pages(request)
    if session.as_json:
        _print_json(_joined(pages))
        return
    first = next(pages)
    print_task(first.task)
    print_timeline((entry for page in chain([first], pages) for entry in page.events), verbose)


def cancel(session: Session, id: str, owner: str | None) -> None:
    reply = session.server.ask(a.CancelTaskRequest(task=a.TaskSelector(id=id, owner=owner)))
    session.report(reply, f"Canceled task {id}.")


def erase(session: Session, id: str, owner: str | None, yes: bool) -> None:
    selector = a.TaskSelector(id=id, owner=owner)
    if not yes:
        _check_can_confirm()
        task = session.server.ask(a.ListTaskEventsRequest(task=selector, page_size=1)).task
        _confirm(f"Erase the {state_name(task.state)} task {id} of {task.caller_name or 'a caller with no name'}?")
        selector.owner = task.owner
    session.report(session.server.ask(a.EraseTaskRequest(task=selector)), f"Erased task {id}.")


def erase_caller(
    session: Session, caller: str | None, scheme: str | None, tenant: list[str] | None, owner: str | None, yes: bool
) -> None:
    if (caller is None) == (owner is None):
        raise e.SetupError("give either a caller's name or --owner")
    selector = _caller(caller, scheme, tenant)
    whose = caller or f"the owner {owner!r}"
    if not yes:
        _check_can_confirm()
        page = session.server.ask(a.ListTasksRequest(caller=selector, owner=owner, page_size=_LARGEST_PAGE))
        amount = _count(len(page.tasks), "task")
        if page.next_page_token:
            amount = f"more than {amount}"
        _confirm(f"Erase all the data of {whose}, who has {amount}?")
    request = a.EraseCallerRequest(caller=selector) if owner is None else a.EraseCallerRequest(owner=owner)
    reply = session.server.ask(request)
    session.report(reply, f"Erased {_count(reply.erased_task_count, 'task')} of {whose}.")


def _webhook_filter(
    id: str | None,
    owner: str | None,
    agent: str | None,
    caller: str | None,
    scheme: str | None,
    tenant: list[str] | None,
    webhook: str | None,
) -> a.WebhookFilter:
    if id is None and owner is not None:
        raise e.SetupError("--owner goes with a task's id")
    return a.WebhookFilter(
        task=a.TaskSelector(id=id, owner=owner) if id else None,
        agent=agent or "",
        caller=_caller(caller, scheme, tenant),
        webhook_id=webhook or "",
    )


def webhooks(session: Session, limit: int | None, page_token: str | None, every: bool, **wanted: Any) -> None:
    request = a.ListParkedWebhooksRequest(
        filter=_webhook_filter(**wanted), page_size=limit or 0, page_token=page_token or ""
    )
    _list(session, request, every, "webhooks", tables.WEBHOOKS, "No parked webhooks.")


def replay(session: Session, every: bool, **wanted: Any) -> None:
    chosen = _webhook_filter(**wanted)
    if not (every or chosen.ListFields()):
        raise e.SetupError("give a task's id, --agent, --caller or --webhook, or else --all")
    reply = session.server.ask(a.ReplayWebhooksRequest(filter=chosen))
    session.report(reply, f"Replaying {_count(reply.replayed_count, 'webhook')}.")

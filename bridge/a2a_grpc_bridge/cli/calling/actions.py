"""What each client command does."""

import asyncio
import io
import logging
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.task.events import cut_history
from a2a_grpc.task.states import STOPPED
from a2a_grpc.values import FieldError, fill_struct
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.cli.calling import parts
from a2a_grpc_bridge.cli.calling.failures import Failure, note
from a2a_grpc_bridge.cli.calling.live import Progress
from a2a_grpc_bridge.cli.calling.options import Options
from a2a_grpc_bridge.cli.calling.output import Output
from a2a_grpc_bridge.cli.calling.reaching import Located, connected, locate
from a2a_grpc_bridge.client.connect import RECONNECT_SECONDS, Client, Stream, card_problems, task_pages
from a2a_grpc_bridge.client.requests import SendOptions, list_request
from a2a_grpc_bridge.client.results import Result
from a2a_grpc_bridge.dialects.cards_up import card_up
from a2a_grpc_bridge.remote.following.policy import may_pass, within

logger = logging.getLogger("a2a_grpc")
_POLL_SECONDS = 2.0


class _Notes(logging.Handler):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options

    def emit(self, record: logging.LogRecord) -> None:
        if self._options.debug:
            note("debug", f"{record.relativeCreated / 1000:.3f}s {self._options.redact(record.getMessage())}")


def run(action: Callable[..., Awaitable[None]], options: Options, given: dict[str, Any]) -> int:
    """Runs a command, and returns its exit code."""
    out = Output(options)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger.addHandler(_Notes(options))
    logger.setLevel(logging.INFO)
    try:
        if action is send:  # Read here, where Ctrl-C can end a wait for stdin.
            given["content"] = parts.read_parts(given.pop("words"), given.pop("flags"), options.max_message_size)
            if not (given["content"] or given["skill"]):
                raise e.SetupError("give some text, --text, --file or --data")
        deadline = options.timeout and time.monotonic() + options.timeout
        asyncio.run(within(deadline, action(out, **given)))
        return 0
    except KeyboardInterrupt:
        out.end_block()
        if out.task_id:
            note("\nthe task goes on; follow it with", out.about_task("subscribe", out.task_id))
        return 130
    except BrokenPipeError:
        raise  # Typer ends quietly.
    except Exception as error:
        out.end_block()
        known = isinstance(error, e.A2AError | e.SetupError | Failure)
        details = codec.dumps(error.wire_details()).decode() if isinstance(error, e.A2AError) else ""
        for line in (details if known else traceback.format_exc()).splitlines():
            logger.info("%s", line)
        return _explained(error, out).report(out.as_json and not out.complete, options.redact)


def _explained(error: Exception, out: Output) -> Failure:
    failure = Failure.of(error)
    if isinstance(error, e.UnauthenticatedError) and not out.options.has_credentials:
        failure.ask_for_credentials()
    elif out.task_id and isinstance(error, e.A2AError):
        failure.hint = f"the task may still be running: {out.about_task('get --wait', out.task_id)}"
    elif isinstance(error, e.UnavailableError) and "certificate" in error.message.lower():
        failure.hint = "name the agent's certificate authority with --ca"
    elif failure.a2a_code and not failure.hint:
        failure.hint = "--debug shows the agent's whole error"
    return failure


def _make_folder(folder: Path | None) -> None:
    try:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise e.SetupError(f"--save: cannot make the folder {folder}: {error.strerror}") from None


async def _watch(out: Output, stream: Stream) -> Result:
    with Progress() as progress:
        async for update in stream:
            if out.options.stream:
                out.update(update, stream.current)
            else:
                out.begin(stream.current)
                progress.show(stream.current, update.text)
    return stream.current


async def _poll(out: Output, agent: Client, result: Result, interval: float, history: int | None) -> Result:
    heard = time.monotonic()
    with Progress() as progress:
        while result.task and result.task.status.state not in STOPPED:
            out.begin(result)
            progress.show(result)
            await asyncio.sleep(interval)
            try:
                result = await agent.get(result.task_id, history=history)
                heard = time.monotonic()
            except e.A2AError as error:
                if not may_pass(error) or time.monotonic() - heard > RECONNECT_SECONDS + interval:
                    raise
                logger.info("a poll failed (%s); trying again", error)
    return result


def _finish(
    out: Output, result: Result, history: int | None, save: Path | None, streamed: bool = False, wrap: bool = False
) -> None:
    task = result.task
    if task:
        cut_history(task, t.GetTaskRequest(history_length=history))
    if streamed:
        if task and not out.as_json:
            out.restate(task)
    elif out.as_json:
        out.document(t.SendMessageResponse(task=task, message=result.message) if wrap else task)
    elif task:
        out.task(task, history)
    elif result.message:
        out.reply(result.message)
    out.complete = True
    if save:
        _save(out, result, save)
    out.next_step(result)


def _save(out: Output, result: Result, folder: Path) -> None:
    try:
        for path in parts.save(result, folder):
            if out.as_json:
                note("saved", str(path))
            else:
                out.field("Saved", path)
    except OSError as error:
        raise Failure("A2AGRPC_ERR_SAVE", f"cannot save into {folder}: {error.strerror}") from None


def _metadata(text: str) -> dict[str, Any]:
    value = parts.parse_json(text.encode(errors="replace"), "--metadata")
    try:
        fill_struct(t.Message().metadata, value, exact=True)  # Only to check it.
    except FieldError as error:
        raise e.SetupError(f"--metadata: {error}") from None
    return dict(value)


async def send(
    out: Output,
    content: list[t.Part],
    skill: str | None,
    task_id: str | None,
    context_id: str | None,
    metadata: str | None,
    detach: bool,
    poll_interval: float | None,
    history: int | None,
    save: Path | None,
) -> None:
    streamed = out.options.stream
    if detach and (streamed or save):
        raise e.SetupError("--async does not wait, so it cannot be used with --stream or --save")
    if "" in (skill, task_id, context_id):  # Most likely a shell variable that was not set.
        raise e.SetupError("--skill, --task-id and --context-id cannot be empty")
    sending = SendOptions(skill=skill or "", task_id=task_id or "", context_id=context_id or "")
    if metadata is not None:
        sending["metadata"] = _metadata(metadata)
    _make_folder(save)
    async with connected(out.options) as agent:
        if detach or (poll_interval and not streamed):
            result = await agent.start(*content, **sending)
            if poll_interval and not detach:
                result = await _poll(out, agent, result, poll_interval, history)
        else:
            result = await _watch(out, agent.stream(*content, **sending))
        _finish(out, result, history, save, streamed, wrap=True)


async def task_get(
    out: Output, id: str, wait: bool, poll_interval: float | None, history: int | None, save: Path | None
) -> None:
    _make_folder(save)
    async with connected(out.options) as agent:
        result = await agent.get(id, history=history)
        if wait:
            result = await _poll(out, agent, result, poll_interval or _POLL_SECONDS, history)
        _finish(out, result, history, save)


async def task_subscribe(out: Output, id: str, history: int | None, save: Path | None) -> None:
    _make_folder(save)
    async with connected(out.options) as agent:
        _finish(out, await _watch(out, agent.subscribe(id)), history, save, out.options.stream)


async def task_cancel(out: Output, id: str) -> None:
    async with connected(out.options) as agent:
        try:
            result = await agent.cancel(id)
        except e.TaskNotCancelableError:
            result = await agent.get(id)
            if result.state != "canceled":  # To cancel twice is no mistake.
                raise
        assert result.task
        if out.as_json:
            out.document(result.task)
        else:
            out.task(result.task)


async def task_list(
    out: Output,
    context_id: str | None,
    status: str | None,
    since: str | None,
    limit: int | None,
    page_token: str | None,
    every: bool,
    with_artifacts: bool,
    history: int | None,
) -> None:
    try:
        moment = datetime.fromisoformat(since) if since else None
        request = list_request(context_id or "", status or "", moment, history, with_artifacts, limit)
    except e.InvalidParamsError as error:
        raise e.SetupError(f"--{error}") from None
    except ValueError:
        raise e.SetupError("--since: write it like 2030-01-31 or 2030-01-31T12:00:00Z") from None
    request.page_token = page_token or ""
    whole = t.ListTasksResponse()
    async with connected(out.options) as agent:
        async for page in task_pages(agent, request):
            if out.as_json and not out.options.stream:
                whole.MergeFrom(page)
            elif out.as_json:
                for task in page.tasks:
                    out.document(task)
            else:
                for task in page.tasks:
                    out.task(task, history)
                    out.gap()
            out.task_id = ""
            whole.total_size = page.total_size
            whole.next_page_token = page.next_page_token
            if not every:
                break
    if not out.as_json:
        out.field("Total", whole.total_size)
        out.field("Next page token", whole.next_page_token)
    elif not out.options.stream:
        out.document(whole)
    elif whole.next_page_token:
        note("more", f"--page-token {whole.next_page_token}")


def _missing_from(card: t.AgentCard, document: codec.Json | None) -> list[str]:
    """Required fields that reading a card does without."""
    missing = [
        f"supportedInterfaces[{index}].{name}"
        for index, interface in enumerate(card.supported_interfaces)
        for name in ("url", "protocolBinding", "protocolVersion")
        if name not in codec.encode(interface)
    ]
    if not card.supported_interfaces:
        missing.append("supportedInterfaces")
    if document and "capabilities" not in document:
        missing.append("capabilities")
    return missing


async def _card_to_show(options: Options, located: Located, extended: bool) -> tuple[t.AgentCard, list[str]]:
    """With what is wrong with it."""
    card = located.target.card
    if card and not extended:
        with suppress(FieldError):  # As the agent wrote it, with nothing filled in.
            card = codec.decode(card_up(located.document), t.AgentCard(), exact=False)
        return card, located.problems
    async with connected(options, located) as agent:
        if extended:
            return await agent.extended_card(), []
        return agent.card, card_problems(agent)


async def card_get(out: Output, validate: bool, extended: bool) -> None:
    located = await locate(out.options)
    card, problems = await _card_to_show(out.options, located, extended)
    if validate:
        problems += [f"{name} is missing" for name in _missing_from(card, located.document)]
        if problems:
            raise Failure("A2ACLI_ERR_CARD_INVALID", f"the card is not valid: {'; '.join(problems)}")
    if out.as_json:
        out.document(card)
    elif out.options.trusted_key and not extended:
        out.card(card, "verified")
    else:
        out.card(card, "present, not verified" if card.signatures else "absent")

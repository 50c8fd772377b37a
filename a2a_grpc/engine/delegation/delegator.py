"""Hands part of a turn's work to another agent, as a child task."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from a2a_grpc import types as t
from a2a_grpc.engine.delegation.children import Children, job_of
from a2a_grpc.engine.delegation.relaying import Relayed
from a2a_grpc.engine.running.run import Run
from a2a_grpc.errors import A2AError, TaskNotCancelableError
from a2a_grpc.task.states import STOPPED
from a2a_grpc.values import digest

logger = logging.getLogger("a2a_grpc")
_TRACE_HEADERS = ("traceparent", "tracestate", "baggage")
# The options of a send that make it another job.
_JOB_OPTIONS = ("task_id", "context_id", "skill", "idempotency_key")
_CANCEL_SECONDS = 10


class Outcome(Protocol):
    @property
    def task(self) -> t.Task | None: ...


Result = TypeVar("Result", bound=Outcome, covariant=True)


class Update(Protocol):
    @property
    def event(self) -> t.StreamResponse: ...


class Stream(Protocol[Result]):
    @property
    def current(self) -> Result: ...
    async def __anext__(self) -> Update: ...
    async def aclose(self) -> None: ...


class Client(Protocol[Result]):
    """What is needed of the client that `connect` gives, which this package does not know."""

    card: t.AgentCard

    @property
    def stream(self) -> Callable[..., Stream[Result]]: ...
    def subscribe(self, task_id: str, *, timeout: float | None, headers: Mapping[str, str]) -> Stream[Result]: ...
    async def cancel(self, task_id: str, *, headers: Mapping[str, str]) -> object: ...


class Delegator:
    """Serves one run of a turn."""

    def __init__(self, run: Run, turn_name: str, headers: Mapping[str, str]) -> None:
        self._run = run
        self._turn_name = turn_name
        self._trace = {name: headers[name] for name in _TRACE_HEADERS if _can_be_sent(headers.get(name, ""))}
        self.children = Children(run)

    async def delegate(self, client: Client[Result], content: Sequence[object], options: dict[str, Any]) -> Result:
        if not inspect.iscoroutinefunction(getattr(client, "cancel", None)):
            raise TypeError("delegate takes a client first: write `async with connect(url) as client`")
        run = self._run
        run.check_current()
        run.open_task()  # From here on the child's errors end this task, and cannot pass for a refusal of its call.
        headers = self._trace | dict(options.get("headers") or {})
        options["headers"] = headers
        if not run.is_resumable:
            return await self._follow(client, client.stream(*content, **options), headers)
        child = await self.children.take(self._job(client, content, options))
        if child.task_id:
            stream = client.subscribe(child.task_id, timeout=options.get("timeout"), headers=headers)
            result = await self._follow(client, stream, headers)
        else:
            # For a crash that comes after the send, and before the child's id is stored.
            options["idempotency_key"] = options.get("idempotency_key") or digest(child.name)
            result = await self._follow(client, client.stream(*content, **options), headers, record_as=child.name)
        if result.task:  # A plain reply has none.
            self.children.note_returned(child._replace(task_id=child.task_id or result.task.id))
        return result

    def _job(self, client: Client[Outcome], content: Sequence[object], options: Mapping[str, Any]) -> str:
        places = [f"{each.url} {each.tenant}" for each in client.card.supported_interfaces]
        choices = [str(options.get(name, "")) for name in _JOB_OPTIONS]
        return job_of([self._turn_name, client.card.name, *places, *choices], content)

    async def _follow(
        self, client: Client[Result], stream: Stream[Result], headers: Mapping[str, str], record_as: str = ""
    ) -> Result:
        run = self._run
        # A cancel must not cut this short, or the child would begin and we would never learn its id.
        opening = asyncio.ensure_future(anext(stream, None))
        try:
            update = await asyncio.shield(opening)
            task = stream.current.task
            if task and record_as:
                self.children.note_sent(record_as, task.id)
                await run.store_notes()
            relayed = Relayed(run)
            while update:
                await relayed.add(update.event)
                update = await anext(stream, None)
            return stream.current
        except BaseException:
            if not await run.will_run_again():
                await _cancel(client, stream, opening, headers)
            raise
        finally:
            opening.cancel()
            await asyncio.wait([opening])
            await stream.aclose()


async def _cancel(
    client: Client[Outcome], stream: Stream[Outcome], opening: Awaitable[object], headers: Mapping[str, str]
) -> None:
    try:
        async with asyncio.timeout(_CANCEL_SECONDS):
            with suppress(A2AError):
                await opening
            task = stream.current.task
            if task and task.status.state not in STOPPED:
                with suppress(TaskNotCancelableError):
                    await client.cancel(task.id, headers=headers)
    except (A2AError, TimeoutError) as error:
        logger.warning("a child task could not be canceled: %s", str(error) or "its agent did not answer")


def _can_be_sent(header: str) -> bool:
    return bool(header) and header.isascii() and header.isprintable()

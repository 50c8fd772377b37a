"""The outermost wrapper, which counts, traces, logs and audits every call."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, aclosing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from a2a_grpc.errors import A2AError, InternalError
from a2a_grpc.service import PUSH_OPERATIONS, A2AService, AnyOperation, Call, Dispatcher, Stream
from a2a_grpc.task.states import STOPPED
from a2a_grpc.types import SendMessageRequest, StreamResponse
from a2a_grpc_bridge.observe.audit import MAX_TEXT, Audit, Details
from a2a_grpc_bridge.observe.logs import CALL
from a2a_grpc_bridge.observe.metrics import Metrics

logger = logging.getLogger("a2a_grpc")
Tracer = Callable[[AnyOperation, Call], AbstractContextManager[Callable[[str], object]]]
"""Opens a span, and gives a function that names its task."""
_UNTRACED = nullcontext()
_DEADLINE_SLACK = 0.1


def _task_id(operation: AnyOperation, request: Any, response: Any) -> str:
    """The task that a call was about. For a stream, `response` is the id that its first event gave."""
    if operation.request is not SendMessageRequest:
        field = "task_id" if operation in PUSH_OPERATIONS else "id"
        return getattr(request, field, "")[:MAX_TEXT]
    answered = response if response is None or operation.streaming else response.task.id
    return str(answered or request.message.task_id[:MAX_TEXT])


def _is_last(event: StreamResponse) -> bool:
    state = event.status_update.status.state or event.task.status.state
    return state in STOPPED or event.HasField("message")


def _for_caller(error: BaseException, doing: str) -> BaseException:
    """The last resort for bugs: whatever goes wrong, a caller gets an `A2AError`."""
    if isinstance(error, Exception) and not isinstance(error, A2AError):
        logger.error("%s failed", doing, exc_info=error)
        return InternalError("the server failed; its log has the details")
    return error


def status_of(error: BaseException | None, call: Call) -> str:
    if error is None:
        return "OK"
    if isinstance(error, Exception):
        return error.status if isinstance(error, A2AError) else InternalError.status
    # A gRPC caller gives up by its own clock, which is a little ahead of our copy of the deadline.
    remaining = call.remaining()
    return "DEADLINE_EXCEEDED" if remaining and remaining < _DEADLINE_SLACK else "CANCELLED"


def _reason_of(error: BaseException | None) -> str:
    return error.reason if isinstance(error, A2AError) else ""


@dataclass(slots=True)
class _Ending:
    """What the audit log will say of a call that takes several operations."""

    status: str = "OK"
    reason: str = ""
    task_id: str = ""


class Observed(Dispatcher):
    def __init__(self, service: A2AService, metrics: Metrics, tracer: Tracer | None, audit: Audit) -> None:
        self._service = service
        self._metrics = metrics
        self._tracer = tracer
        self._audit = audit
        self._endings: dict[int, _Ending] = {}
        """By the `id` of each call that is inside `as_one`."""

    def _ended(
        self,
        operation: AnyOperation | None,
        request: Any,
        response: Any,
        call: Call,
        began: float,
        error: BaseException | None,
    ) -> None:
        name = operation.name if operation else "unknown"
        status = status_of(error, call)
        self._metrics.of(call.agent).calls[call.transport, call.version, name, status] += 1
        debugging = logger.isEnabledFor(logging.DEBUG)
        if not (debugging or self._audit.is_on):
            return
        task_id = _task_id(operation, request, response) if operation else ""
        if debugging:
            logger.debug("%s over %s %s: %s", name, call.transport, call.version, status, extra={"task_id": task_id})
        reason = _reason_of(error)
        ending = self._endings.get(id(call))
        if ending:
            ending.status = status
            ending.reason = reason
            ending.task_id = task_id or ending.task_id
            return
        asked_for = operation.name if operation else call.operation
        self._audit.call(call, asked_for or name, status, task_id, time.monotonic() - began, reason)

    def _failed(
        self,
        operation: AnyOperation | None,
        request: Any,
        response: Any,
        call: Call,
        began: float,
        error: BaseException,
    ) -> BaseException:
        error = _for_caller(error, operation.name if operation else "authentication")
        self._ended(operation, request, response, call, began, error)
        return error

    async def early(self, step: Callable[[Call], Awaitable[None]], call: Call) -> None:
        """Runs a step that comes before the request is read."""
        CALL.set(call)
        began = time.monotonic()
        try:
            await step(call)
        except (Exception, asyncio.CancelledError) as error:
            raise self._failed(None, None, None, call, began, error) from None

    def unread(self, call: Call, error: A2AError) -> None:
        """Records a request that a server could not read."""
        CALL.set(call)
        self._ended(None, None, None, call, time.monotonic(), error)

    @contextmanager
    def as_one(self, operation: AnyOperation, call: Call) -> Iterator[None]:
        """Gives one audit line to all the operations that the block makes for a call.

        It ends as the last of them did, unless the block fails.
        """
        began = time.monotonic()
        ending = _Ending()
        self._endings[id(call)] = ending
        try:
            yield
        except (A2AError, asyncio.CancelledError) as error:
            ending.status = status_of(error, call)
            ending.reason = _reason_of(error)
            raise
        finally:
            del self._endings[id(call)]
            if self._audit.is_on:
                seconds = time.monotonic() - began
                self._audit.call(call, operation.name, ending.status, ending.task_id, seconds, ending.reason)

    @contextmanager
    def action(self, operation: str, call: Call) -> Iterator[Details]:
        """Records an operator's call, however the block ends. The block fills in what it was about."""
        CALL.set(call)
        began = time.monotonic()
        details: Details = {}
        status = "OK"
        try:
            yield details
        except BaseException as error:
            told = _for_caller(error, operation)
            status = status_of(told, call)
            if isinstance(told, A2AError):
                details["reason"] = told.reason
            raise told from None
        finally:
            self._metrics.of(call.agent).calls[call.transport, call.version, operation, status] += 1
            self._audit.action(call, operation, status, time.monotonic() - began, details)

    async def unary(self, operation: AnyOperation, request: Any, call: Call) -> Any:
        CALL.set(call)
        began = time.monotonic()
        try:
            if self._tracer is None:
                response = await operation.on(self._service, request, call)
            else:
                with self._tracer(operation, call) as name_task:
                    response = await operation.on(self._service, request, call)
                    name_task(_task_id(operation, request, response))
        except (Exception, asyncio.CancelledError) as error:
            raise self._failed(operation, request, None, call, began, error) from None
        self._ended(operation, request, response, call, began, None)
        return response

    async def stream(self, operation: AnyOperation, request: Any, call: Call) -> Stream:
        CALL.set(call)
        began = time.monotonic()
        task_id = None
        series = self._metrics.of(call.agent)
        series.open_streams += 1
        try:
            with self._tracer(operation, call) if self._tracer else _UNTRACED as name_task:
                async with aclosing(operation.on(self._service, request, call)) as events:
                    async for event in events:
                        if task_id is None:
                            series.first_event.observe(time.monotonic() - began)
                            task_id = event.task.id
                            if name_task:
                                name_task(task_id)
                        yield event
        except GeneratorExit as leaving:
            # Older generations close at their final event. Any sooner, and the caller has left.
            self._ended(operation, request, task_id, call, began, None if _is_last(event) else leaving)
            raise
        except (Exception, asyncio.CancelledError) as error:
            raise self._failed(operation, request, task_id, call, began, error) from None
        else:
            self._ended(operation, request, task_id, call, began, None)
        finally:
            series.open_streams -= 1

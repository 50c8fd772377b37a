"""The outermost wrapper, which counts, traces and logs every call."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, aclosing, nullcontext
from typing import Any

from a2a_grpc.errors import A2AError, InternalError
from a2a_grpc.service import PUSH_OPERATIONS, A2AService, AnyOperation, Call, Dispatcher, Stream
from a2a_grpc.task.states import STOPPED
from a2a_grpc.types import SendMessageRequest, StreamResponse
from a2a_grpc_bridge.observe.logs import CALL
from a2a_grpc_bridge.observe.metrics import Metrics

logger = logging.getLogger("a2a_grpc")
Tracer = Callable[[AnyOperation, Call], AbstractContextManager[Callable[[str], object]]]
"""Opens a span, and gives a function that names its task."""
_UNTRACED = nullcontext()


def _task_id(operation: AnyOperation, request: Any, response: Any) -> str:
    """The task that a call was about. For a stream, `response` is the id that its first event gave."""
    if operation.request is not SendMessageRequest:
        field = "task_id" if operation in PUSH_OPERATIONS else "id"
        return getattr(request, field, "")[:128]
    answered = response if response is None or operation.streaming else response.task.id
    return str(answered or request.message.task_id[:128])


def _is_last(event: StreamResponse) -> bool:
    state = event.status_update.status.state or event.task.status.state
    return state in STOPPED or event.HasField("message")


def _abandoned(call: Call) -> str:
    # A gRPC caller gives up by its own clock, which is a little ahead of our copy of the deadline.
    return "DEADLINE_EXCEEDED" if (call.remaining() or 1) < 0.1 else "CANCELLED"


class Observed(Dispatcher):
    """Also the last resort for bugs: whatever goes wrong below, a caller gets an `A2AError`."""

    def __init__(self, service: A2AService, metrics: Metrics, tracer: Tracer | None) -> None:
        self._service = service
        self._metrics = metrics
        self._tracer = tracer

    def _ended(self, operation: AnyOperation | None, request: Any, response: Any, call: Call, status: str) -> None:
        name = operation.name if operation else "unknown"
        self._metrics.calls[call.transport, call.version, name, status] += 1
        if logger.isEnabledFor(logging.DEBUG):
            extra = {"task_id": operation and _task_id(operation, request, response)}
            logger.debug("%s over %s %s: %s", name, call.transport, call.version, status, extra=extra)

    def _failed(self, operation: AnyOperation | None, request: Any, call: Call, error: BaseException) -> BaseException:
        if isinstance(error, Exception) and not isinstance(error, A2AError):
            logger.error("%s failed", operation or "authentication", exc_info=error)
            error = InternalError("the server failed; its log has the details")
        self._ended(operation, request, None, call, error.status if isinstance(error, A2AError) else _abandoned(call))
        return error

    async def early(self, step: Callable[[Call], Awaitable[None]], call: Call) -> None:
        """Runs a step that comes before the operation is known."""
        CALL.set(call)
        try:
            await step(call)
        except Exception as error:
            raise self._failed(None, None, call, error) from None

    def unread(self, call: Call, error: A2AError) -> None:
        """Counts a request that a server could not read."""
        CALL.set(call)
        self._ended(None, None, None, call, error.status)

    async def unary(self, operation: AnyOperation, request: Any, call: Call) -> Any:
        CALL.set(call)
        try:
            if self._tracer is None:
                response = await operation.on(self._service, request, call)
            else:
                with self._tracer(operation, call) as name_task:
                    response = await operation.on(self._service, request, call)
                    name_task(_task_id(operation, request, response))
        except (Exception, asyncio.CancelledError) as error:
            raise self._failed(operation, request, call, error) from None
        self._ended(operation, request, response, call, "OK")
        return response

    async def stream(self, operation: AnyOperation, request: Any, call: Call) -> Stream:
        CALL.set(call)
        began = time.monotonic()
        task_id = None
        self._metrics.streams.inc()
        try:
            with self._tracer(operation, call) if self._tracer else _UNTRACED as name_task:
                async with aclosing(operation.on(self._service, request, call)) as events:
                    async for event in events:
                        if task_id is None:
                            self._metrics.first_event.observe(time.monotonic() - began)
                            task_id = event.task.id
                            if name_task:
                                name_task(task_id)
                        yield event
        except GeneratorExit:
            # Older generations close at their final event. Any sooner, and the caller has left.
            self._ended(operation, request, task_id, call, "OK" if _is_last(event) else _abandoned(call))
            raise
        except (Exception, asyncio.CancelledError) as error:
            raise self._failed(operation, request, call, error) from None
        else:
            self._ended(operation, request, task_id, call, "OK")
        finally:
            self._metrics.streams.dec()

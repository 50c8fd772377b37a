"""Prometheus metrics, and the outermost wrapper, which counts, traces and logs every call."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, aclosing, nullcontext
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from a2a_grpc.engine.state import State, state_name
from a2a_grpc.errors import A2AError, InternalError
from a2a_grpc.service import A2AService, AnyOperation, Call, Dispatcher, Stream
from a2a_grpc_bridge.logs import CALL

logger = logging.getLogger("a2a_grpc")
Tracer = Callable[[AnyOperation, Call], AbstractContextManager[object]]
_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600)
_UNTRACED = nullcontext()


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Callable[..., Counter]:
            return cache(Counter(f"a2a_{name}", about, labels, registry=registry).labels)

        def histogram(name: str, about: str) -> Histogram:
            return Histogram(f"a2a_{name}_seconds", about, buckets=_SECONDS, registry=registry)

        self.calls = counter("calls", "Calls that have ended.", "transport", "version", "operation", "status")
        self.webhooks = counter("webhook_deliveries", "Attempts to deliver a webhook.", "result")
        tasks = counter("tasks", "Turns, by the state in which they left their task.", "outcome")
        self._tasks = cache(lambda state: tasks(state_name(state)))
        self._duration = histogram("task_duration", "From a message to the end of its turn.")
        self.first_event = histogram("first_event", "From the start of a stream to its first event.")
        self.card_fetch = histogram("card_fetch", "Time to read an upstream's card and probe it.")
        self.streams = Gauge("a2a_open_streams", "Streams that are open.", registry=registry)

    def outcome(self, state: State, seconds: float | None) -> None:
        self._tasks(state).inc()
        if seconds is not None:
            self._duration.observe(seconds)


class Observed(Dispatcher):
    """Also the last resort for bugs: whatever goes wrong below, a caller gets an `A2AError`."""

    def __init__(self, service: A2AService, metrics: Metrics, tracer: Tracer | None) -> None:
        self._service = service
        self._metrics = metrics
        self._tracer = tracer

    def _count(self, operation: str, call: Call, status: str) -> None:
        self._metrics.calls(call.transport, call.version, operation, status).inc()
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("%s over %s %s: %s", operation, call.transport, call.version, status)

    def _failed(self, operation: str, call: Call, error: BaseException) -> BaseException:
        if isinstance(error, asyncio.CancelledError):
            self._count(operation, call, "CANCELLED")
            return error
        if not isinstance(error, A2AError):
            logger.error("%s failed", operation, exc_info=error)
            error = InternalError("the server failed; its log has the details")
        self._count(operation, call, error.status)
        return error

    async def early(self, step: Callable[[Call], Awaitable[None]], call: Call) -> None:
        """Runs a step that comes before the operation is known."""
        CALL.set(call)
        try:
            await step(call)
        except Exception as error:
            raise self._failed("unknown", call, error) from None

    async def unary(self, operation: AnyOperation, request: Any, call: Call) -> Any:
        CALL.set(call)
        try:
            with self._tracer(operation, call) if self._tracer else _UNTRACED:
                response = await operation.on(self._service, request, call)
        except (Exception, asyncio.CancelledError) as error:
            raise self._failed(operation.name, call, error) from None
        self._count(operation.name, call, "OK")
        return response

    async def stream(self, operation: AnyOperation, request: Any, call: Call) -> Stream:
        CALL.set(call)
        began: float | None = time.monotonic()
        self._metrics.streams.inc()
        try:
            with self._tracer(operation, call) if self._tracer else _UNTRACED:
                async with aclosing(operation.on(self._service, request, call)) as events:
                    async for event in events:
                        if began:
                            self._metrics.first_event.observe(time.monotonic() - began)
                            began = None
                        yield event
        except GeneratorExit:
            self._count(operation.name, call, "OK")  # Older generations close at their final event.
            raise
        except (Exception, asyncio.CancelledError) as error:
            raise self._failed(operation.name, call, error) from None
        else:
            self._count(operation.name, call, "OK")
        finally:
            self._metrics.streams.dec()

"""An OpenTelemetry span for each call. Imported only when it is turned on."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import propagate, trace

from a2a_grpc.errors import A2AError
from a2a_grpc.service import AnyOperation, Call


@contextmanager
def traced(operation: AnyOperation, call: Call) -> Iterator[None]:
    with trace.get_tracer("a2a_grpc").start_as_current_span(
        operation.name,
        propagate.extract(call.headers),
        trace.SpanKind.SERVER,
        {"rpc.method": operation.name, "a2a.transport": call.transport, "a2a.version": call.version},
        # An error's text may quote a message.
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        call.headers = headers = dict(call.headers)
        propagate.inject(headers)  # An upstream's span is then a child of this one.
        try:
            yield
        except Exception as error:
            span.set_status(trace.StatusCode.ERROR, error.reason if isinstance(error, A2AError) else None)
            raise

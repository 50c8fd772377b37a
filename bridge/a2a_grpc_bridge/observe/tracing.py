"""An OpenTelemetry span for each call. Imported only when it is turned on."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from opentelemetry import context, propagate, trace

from a2a_grpc.errors import A2AError
from a2a_grpc.service import AnyOperation, Call

_TRACER = trace.get_tracer("a2a_grpc")


def export_spans() -> None:
    """Sends spans where the standard variables say, unless the program has set up OpenTelemetry itself."""
    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return
    if not (os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        logging.getLogger("a2a_grpc").warning("otel is on, but spans go nowhere: set OTEL_EXPORTER_OTLP_ENDPOINT")
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


@contextmanager
def traced(operation: AnyOperation, call: Call) -> Iterator[Callable[[str], object]]:
    with _TRACER.start_as_current_span(
        operation.name,
        propagate.extract(call.headers, context.get_current()),
        trace.SpanKind.SERVER,
        {"rpc.method": operation.name, "a2a.transport": call.transport, "a2a.version": call.version},
        # An error's text may quote a message.
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        call.headers = headers = dict(call.headers)
        propagate.inject(headers)  # An upstream's span is then a child of this one.
        try:
            yield partial(span.set_attribute, "a2a.task_id")
        except Exception as error:
            span.set_status(trace.StatusCode.ERROR, error.reason if isinstance(error, A2AError) else None)
            raise

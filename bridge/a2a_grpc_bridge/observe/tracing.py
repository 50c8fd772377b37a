"""An OpenTelemetry span for each call. Imported only when it is turned on."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import grpc
from opentelemetry import context, propagate, trace

from a2a_grpc.errors import A2AError
from a2a_grpc.generations import V1_0
from a2a_grpc.service import AnyOperation, Call
from a2a_grpc.transport.services import SERVED
from a2a_grpc_bridge.observe.calls import status_of

_TRACER = trace.get_tracer("a2a_grpc")
_SERVICES = {served.generation.version: served.name for served in SERVED}
_SYSTEMS = {"grpc-web": ("grpc", "grpc"), "connect": ("connectrpc", "connect_rpc")}
# By OpenTelemetry's conventions for a gRPC server. Any other status is the caller's doing.
_SERVER_FAULTS = ("UNKNOWN", "DEADLINE_EXCEEDED", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS")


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


def _system(call: Call) -> dict[str, str]:
    """Under the stable conventions' name, and the earlier ones', which many backends still read."""
    stable, earlier = _SYSTEMS.get(call.transport, (call.transport, call.transport))
    return {"rpc.system.name": stable, "rpc.system": earlier}


def _note_ending(span: trace.Span, call: Call, error: BaseException | None) -> None:
    status = status_of(error, call)
    span.set_attribute("rpc.grpc.status_code", grpc.StatusCode[status].value[0])
    code = _own_code(call, status, error)
    if code:
        span.set_attribute("rpc.status_code", code)
    reason = error.reason if isinstance(error, A2AError) else None
    if reason:
        span.set_attribute("a2a.reason", reason)
    if status in _SERVER_FAULTS:
        span.set_attribute("error.type", code or status)
        span.set_status(trace.StatusCode.ERROR, reason)


def _own_code(call: Call, status: str, error: BaseException | None) -> str:
    """As the caller's protocol writes it."""
    if call.transport == "jsonrpc":
        return str(error.code) if isinstance(error, A2AError) else ""
    return status.lower() if call.transport == "connect" else status


@contextmanager
def traced(operation: AnyOperation, call: Call) -> Iterator[Callable[[str], object]]:
    attributes = _system(call) | {
        "rpc.service": _SERVICES.get(call.version, _SERVICES[V1_0.version]),
        "rpc.method": operation.name,
        "client.address": call.peer,
        "a2a.transport": call.transport,
        "a2a.version": call.version,
        "a2a.agent": call.agent,
    }
    with _TRACER.start_as_current_span(
        operation.name,
        propagate.extract(call.headers, context.get_current()),
        trace.SpanKind.SERVER,
        {name: value for name, value in attributes.items() if value},
        # An error's text may quote a message.
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        headers = dict(call.headers)
        propagate.inject(headers)  # An upstream's span is then a child of this one.
        call.headers = headers
        try:
            yield partial(span.set_attribute, "a2a.task_id")
        except GeneratorExit:
            _note_ending(span, call, None)  # Older generations close a stream at its final event.
            raise
        except BaseException as error:
            _note_ending(span, call, error)
            raise
        _note_ending(span, call, None)

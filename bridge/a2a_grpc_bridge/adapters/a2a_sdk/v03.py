"""a2a-sdk 0.3, whose pydantic models are that generation's JSON, so its dialect translates them."""

from importlib import import_module
from typing import Any

from a2a_grpc import errors
from a2a_grpc import types as t
from a2a_grpc.service import SEND
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.adapters.a2a_sdk.running import Event, Occasion, Sdk
from a2a_grpc_bridge.dialects import V03
from a2a_grpc_bridge.dialects.replies import ReplyReader

# By name, since the types that are checked are those of 1.x.
_types = import_module("a2a.types")
_RequestContext = import_module("a2a.server.agent_execution").RequestContext
_ServerCallContext = import_module("a2a.server.context").ServerCallContext
_ServerError = import_module("a2a.utils.errors").ServerError

_DIALECT = V03(upstream=True)


def _their_task(task: t.Task) -> Any:
    return _types.Task.model_validate(_DIALECT.task_down(codec.encode(task)))


def _context(occasion: Occasion) -> Any:
    params = None  # As the SDK has it for a cancel.
    if isinstance(occasion.request, t.SendMessageRequest):
        params = _types.MessageSendParams.model_validate(_DIALECT.params_down(SEND, codec.encode(occasion.request)))
    task = occasion.task
    return _RequestContext(
        call_context=_ServerCallContext(**occasion.about_call()),
        request=params,
        task_id=task.id,
        context_id=task.context_id,
        task=_their_task(task) if occasion.is_known else None,
        related_tasks=[_their_task(other) for other in occasion.related],
    )


def _our_event(event: Any) -> Event:
    reader = ReplyReader(_DIALECT.spelling, notice=lambda habit: None)
    response = reader.event(event.model_dump(mode="json", by_alias=True, exclude_none=True))
    payload = response.WhichOneof("payload") if response else None
    if payload is None:
        raise TypeError(f"a {type(event).__name__} is not an event")
    ours: Event = getattr(response, payload)
    return ours


def _our_error(error: Any) -> errors.A2AError:
    """The SDK has one exception, which holds a JSON-RPC error."""
    held = error.error or _types.InternalError()
    return errors.restore(held.message or type(held).__name__, code=held.code)


SDK = Sdk(context=_context, our_event=_our_event, error=_ServerError, our_error=_our_error)

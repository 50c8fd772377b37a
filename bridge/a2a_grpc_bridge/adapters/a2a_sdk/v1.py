"""a2a-sdk 1.x, whose protobuf classes differ from ours in nothing but identity."""

from typing import Any

from a2a import types as sdk
from a2a.server.agent_execution import RequestContext
from a2a.server.context import ServerCallContext
from a2a.utils.errors import A2AError as SdkError

from a2a_grpc import errors
from a2a_grpc import types as t
from a2a_grpc_bridge.adapters.a2a_sdk.running import Occasion, Sdk


def _convert(message: Any, types: Any) -> Any:
    return getattr(types, type(message).__name__).FromString(message.SerializeToString())


def _context(occasion: Occasion) -> RequestContext:
    task = occasion.task
    return RequestContext(
        call_context=ServerCallContext(tenant=occasion.request.tenant, **occasion.about_call()),
        request=_convert(occasion.request, sdk),
        task_id=task.id,
        context_id=task.context_id,
        task=_convert(task, sdk) if occasion.is_known else None,
        related_tasks=[_convert(other, sdk) for other in occasion.related],
    )


def _our_error(error: Exception) -> errors.A2AError:
    """Of our class with the same name as the error's own, or as its nearest parent."""
    for parent in type(error).__mro__:
        kind: type[errors.A2AError] | None = getattr(errors, parent.__name__, None)
        if kind and kind is not errors.A2AError:
            return kind(str(error))
    return errors.InternalError(str(error))


SDK = Sdk(context=_context, our_event=lambda event: _convert(event, t), error=SdkError, our_error=_our_error)

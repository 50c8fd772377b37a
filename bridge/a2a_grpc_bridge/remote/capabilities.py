"""Refuses, before the agent is asked, what its card or its generation does not offer."""

from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc_bridge.remote.discovery import Found


def _needs_webhooks(operation: s.AnyOperation, request: Any) -> bool:
    if operation.request is t.SendMessageRequest:
        return bool(request.configuration.HasField("task_push_notification_config"))
    return operation in s.PUSH_OPERATIONS


def check_offered(found: Found, operation: s.AnyOperation, request: Any) -> None:
    if _needs_webhooks(operation, request) and not found.card.capabilities.push_notifications:
        raise e.PushNotificationNotSupportedError("the agent sends no webhooks; a bridge with --store does")
    if operation is s.EXTENDED_CARD and not found.card.capabilities.extended_agent_card:
        raise e.UnsupportedOperationError("the agent has no extended card")
    if request.tenant and not found.generation.has_tenants:
        raise e.InvalidParamsError.at("tenant", "cannot be passed to an agent older than A2A 1.0")


def missing(operation: s.AnyOperation, refusal: e.A2AError) -> e.MethodNotFoundError:
    """Names the method that the agent lacks, which need not be the one that our caller called."""
    return e.MethodNotFoundError(f"the agent does not have {operation.name} ({refusal.message})")


def for_caller(error: e.A2AError, operation: s.AnyOperation = s.SEND) -> e.A2AError:
    """Our caller's own method exists, so it must not be told otherwise."""
    if not isinstance(error, e.MethodNotFoundError):
        return error
    if operation in s.PUSH_OPERATIONS:
        return e.PushNotificationNotSupportedError(error.message)
    return e.UnsupportedOperationError(error.message)

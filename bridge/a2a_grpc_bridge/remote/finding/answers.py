"""Asks an agent for a task that does not exist, and says what its answer shows. Nothing in the agent changes."""

from collections.abc import Awaitable
from dataclasses import dataclass, replace
from enum import Enum, auto

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.transport.v03 import FileBytes
from a2a_grpc.values import new_id
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.remote.bindings.json_wire import bare_status
from a2a_grpc_bridge.remote.forms.form import Form
from a2a_grpc_bridge.remote.forms.refusals import TURNED_AWAY, Refusal, judge
from a2a_grpc_bridge.remote.forms.rewrites import WITH_CONTEXT
from a2a_grpc_bridge.remote.http.peer import NotSentError
from a2a_grpc_bridge.remote.tracebacks import without_frames

_NO_WEBHOOKS = (e.PushNotificationNotSupportedError, e.UnsupportedOperationError)


class Shows(Enum):
    KNOWN = auto()
    """It knows the method, and said that it has no such task."""
    ODD = auto()
    """An error of its own, or an empty result."""
    LACKS = auto()
    """It takes calls, and has no such method."""
    NO_ROUTE = auto()
    UNCLEAR = auto()
    """An HTTP error with nothing of A2A in it, or a dropped connection."""
    NONSENSE = auto()
    """A success that is not A2A, such as a web page."""
    TURNED_AWAY = auto()
    """It wants credentials, payment or patience first."""


@dataclass(frozen=True)
class Answer:
    shows: Shows
    error: e.A2AError | None = None
    needs_context: bool = False
    file_guess: FileBytes = "base64"


async def ask(form: Form, operation: s.AnyOperation, call: s.Call) -> Answer:
    """Raises if the agent cannot be reached. `operation` is GetTask, or the reading of a webhook."""
    task_id = new_id()
    request = operation.request(tenant=form.tenant, id=task_id)
    if operation is s.GET_PUSH:
        request.task_id = task_id
    if form.dialect.spelling:
        # A server that crashes on a probe drops the connection, which must not then carry a real call.
        call = replace(call, headers={**call.headers, "connection": "close"})

    def with_context(params: Json) -> Json:
        return WITH_CONTEXT.apply(params, request, new_id())

    error = await _failure(form.wire.unary(operation, request, call))
    answer = Answer(_shown_by(error, form, operation), error)
    if answer.shows is Shows.KNOWN:
        # Nothing on the wire states the form of files. The SDKs that use a file's own bytes have these words.
        is_raw = error and error.message == f"Task not found: {task_id}"
        return replace(answer, file_guess="raw") if is_raw else answer
    if error and WITH_CONTEXT.fits(form.dialect, operation, request) and WITH_CONTEXT.is_called_for(error):
        error = await _failure(form.wire.unary(operation, request, call, with_context))
        if not (error and WITH_CONTEXT.is_called_for(error)) or isinstance(error, e.TaskNotFoundError):
            return Answer(Shows.KNOWN, error, needs_context=True)
    return answer


async def _failure(reply: Awaitable[object]) -> e.A2AError | None:
    try:
        await reply
    except (NotSentError, e.DeadlineExceededError):
        raise
    except e.A2AError as error:
        return without_frames(error)
    return None


def _shown_by(error: e.A2AError | None, form: Form, operation: s.AnyOperation) -> Shows:
    if error is None:
        return Shows.ODD
    if isinstance(error, TURNED_AWAY):
        return Shows.TURNED_AWAY
    refusal = judge(error, form, operation)
    if refusal is Refusal.NO_ROUTE:
        return Shows.NO_ROUTE
    if refusal in (Refusal.NO_METHOD, Refusal.ENVELOPE) or isinstance(error, e.MethodNotFoundError):
        return Shows.LACKS
    if isinstance(error, e.TaskNotFoundError) or (operation is s.GET_PUSH and isinstance(error, _NO_WEBHOOKS)):
        return Shows.KNOWN
    if isinstance(error, e.UnsupportedOperationError):
        return Shows.LACKS
    if bare_status(error) or isinstance(error, e.UnavailableError):
        return Shows.UNCLEAR
    return Shows.NONSENSE if isinstance(error, e.InvalidAgentResponseError) else Shows.ODD

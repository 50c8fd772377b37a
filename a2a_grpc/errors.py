"""The one table of errors: each class says how it travels on every transport."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

Detail = dict[str, Any]
"""A `google.protobuf.Any` in its JSON form, with an `@type` key."""

TYPE_PREFIX = "type.googleapis.com/"
ERROR_INFO = TYPE_PREFIX + "google.rpc.ErrorInfo"
# Holds an older agent's `error.data`, which has no type of its own.
PLAIN_DATA = TYPE_PREFIX + "google.protobuf.Value"
RETRY_INFO = TYPE_PREFIX + "google.rpc.RetryInfo"
# The key in an error's metadata for an agent's `WWW-Authenticate`.
CHALLENGE = "challenge"
_PROTOCOL = "a2a-protocol.org"
_OURS = "a2a-grpc"


class SetupError(Exception):
    """A mistake in options, files or the environment. Its text is one line for the person who made it."""


class A2AError(Exception):
    """A failed call. Raised as it is only for an agent's own error codes."""

    code = -32000
    status: ClassVar[str] = "UNKNOWN"
    http_status = 500
    reason: ClassVar[str] = "AGENT_ERROR"
    domain: ClassVar[str] = _OURS
    typed = False
    """A peer named this error with an ErrorInfo, as A2A 1.0 asks."""

    def __init_subclass__(cls, row: tuple[int, str, int] | None = None, domain: str = _PROTOCOL) -> None:
        if row:
            cls.code, cls.status, cls.http_status = row
            name = cls.__name__.removesuffix("Error")
            cls.reason = re.sub(r"(?<!^)(?=[A-Z])", "_", name).upper().replace("INTERNAL", "INTERNAL_ERROR")
            cls.domain = domain
            _KINDS.append(cls)

    def __init__(
        self, message: str = "", *, metadata: Mapping[str, str] | None = None, details: Iterable[Detail] = ()
    ) -> None:
        self.message = message or self.reason.replace("_", " ").lower()
        self.metadata = dict(metadata or {})
        self.details = list(details)
        super().__init__(self.message)

    def wire_details(self) -> list[Detail]:
        """The details to send: the ErrorInfo that names this error, then the rest."""
        info: Detail = {"@type": ERROR_INFO, "reason": self.reason, "domain": self.domain}
        own_code = {"code": str(self.code)} if self.code != type(self).code else {}
        if metadata := self.metadata | own_code:
            info["metadata"] = metadata
        return [info, *self.details]


_KINDS: list[type[A2AError]] = [A2AError]


# Where kinds share a code or a status and nothing else tells them apart, the first one here wins.
class InternalError(A2AError, row=(-32603, "INTERNAL", 500)):
    """The server failed."""


class InvalidParamsError(A2AError, row=(-32602, "INVALID_ARGUMENT", 400)):
    """A field of the request is missing or wrong."""

    @classmethod
    def at(cls, field: str, problem: str) -> Self:
        violations = [{"field": field, "description": problem}]
        detail = {"@type": TYPE_PREFIX + "google.rpc.BadRequest", "fieldViolations": violations}
        return cls(f"{field}: {problem}", details=[detail])


class InvalidRequestError(A2AError, row=(-32600, "INVALID_ARGUMENT", 400)):
    """The envelope around the request is wrong."""


class ParseError(A2AError, row=(-32700, "INVALID_ARGUMENT", 400)):
    """The request is not JSON."""


class MethodNotFoundError(A2AError, row=(-32601, "UNIMPLEMENTED", 404)):
    """No operation has that name or route."""


class TaskNotFoundError(A2AError, row=(-32001, "NOT_FOUND", 404)):
    """The caller has no task, or no webhook, with that id."""

    @classmethod
    def of(cls, task_id: str) -> Self:
        return cls(f"task {task_id!r} was not found", metadata={"taskId": task_id})


class UnsupportedOperationError(A2AError, row=(-32004, "FAILED_PRECONDITION", 400)):
    """The agent cannot do that, or not with a task in this state."""


class TaskNotCancelableError(A2AError, row=(-32002, "FAILED_PRECONDITION", 400)):
    """The task has finished, or the agent cannot stop it."""


class PushNotificationNotSupportedError(A2AError, row=(-32003, "FAILED_PRECONDITION", 400)):
    """The agent sends no webhooks."""


class ContentTypeNotSupportedError(A2AError, row=(-32005, "INVALID_ARGUMENT", 400)):
    """The agent does not take that media type."""


class InvalidAgentResponseError(A2AError, row=(-32006, "INTERNAL", 500)):
    """The agent answered with something that is not A2A."""


class ExtendedAgentCardNotConfiguredError(A2AError, row=(-32007, "FAILED_PRECONDITION", 400)):
    """The card promises an extended card, and there is none."""


class ExtensionSupportRequiredError(A2AError, row=(-32008, "FAILED_PRECONDITION", 400)):
    """The caller did not ask for an extension that the agent requires."""


class VersionNotSupportedError(A2AError, row=(-32009, "FAILED_PRECONDITION", 400)):
    """That version of A2A is not served here."""


# A2A gives the rest no JSON-RPC code. Ours lie outside its range and end in the HTTP status.
class UnauthenticatedError(A2AError, row=(-31401, "UNAUTHENTICATED", 401), domain=_OURS):
    """Credentials are missing, wrong or expired."""


class PermissionDeniedError(A2AError, row=(-31403, "PERMISSION_DENIED", 403), domain=_OURS):
    """The caller is known, but may not do this."""


class ResourceExhaustedError(A2AError, row=(-31429, "RESOURCE_EXHAUSTED", 429), domain=_OURS):
    """A limit was passed. `metadata["limit"]` names it."""

    @classmethod
    def past(cls, limit: str, value: float, what: str) -> Self:
        return cls(f"{what}: the limit {limit} is {value}", metadata={"limit": limit})


class UnavailableError(A2AError, row=(-32603, "UNAVAILABLE", 503), domain=_OURS):
    """The agent or its store cannot be reached for now."""


class DeadlineExceededError(A2AError, row=(-32603, "DEADLINE_EXCEEDED", 504), domain=_OURS):
    """The call ran out of time. Its task may still be running."""


def retry_info(seconds: float) -> Detail:
    """The detail that tells a caller how long to wait before it tries again."""
    return {"@type": RETRY_INFO, "retryDelay": f"{seconds:.3f}s"}


def retry_after(error: A2AError) -> float | None:
    """The wait that an error asks for, in seconds."""
    for detail in error.details:
        delay = str(detail.get("retryDelay"))
        if detail.get("@type") == RETRY_INFO and re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?s", delay):
            return float(delay.removesuffix("s"))
    return None


def restore(
    message: str, details: Iterable[Detail] = (), *, code: int | None = None, status: str | None = None
) -> A2AError:
    """Rebuilds a peer's error: by its ErrorInfo, else its JSON-RPC code, else its gRPC status."""
    rest = list(details)
    kind: type[A2AError] | None = None
    metadata: dict[str, str] = {}
    for info in rest:
        if info.get("@type") == ERROR_INFO and info.get("domain") in (_PROTOCOL, _OURS):
            kind = next((k for k in _KINDS if k.reason == info.get("reason")), None)
            if kind:
                rest.remove(info)
                if isinstance(info.get("metadata"), dict):
                    metadata = {key: str(value) for key, value in info["metadata"].items()}
                break
    typed = kind is not None
    if kind is None:
        kind = next((k for k in _KINDS if k.code == code or (code is None and k.status == status)), A2AError)
    error = kind(message, metadata=metadata, details=rest)
    error.typed = typed
    if kind is A2AError:
        carried = error.metadata.pop("code", "")
        error.code = code or (int(carried) if re.fullmatch(r"-?[0-9]{1,10}", carried) else error.code)
    return error

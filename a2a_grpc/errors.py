"""The one table of errors: each class says how it travels on every transport."""

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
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
# The key for its `Payment-Required`, in which x402 states a price.
PAYMENT = "paymentRequired"
# The key for the status of an agent's HTTP reply that held no A2A error.
HTTP_STATUS = "httpStatus"
MAX_FIELD_ERRORS = 100
_PROTOCOL = "a2a-protocol.org"
_OURS = "a2a-grpc"
# The gRPC statuses that no kind of error has, each with the HTTP status that google.rpc.Code gives it.
_OTHER_STATUSES = {"ABORTED": 409, "ALREADY_EXISTS": 409, "OUT_OF_RANGE": 400, "DATA_LOSS": 500}
# A call that met one of these limits may succeed later, unchanged.
_PASSING_LIMITS = ("max_rate", "max_streams")


class Symptom(Enum):
    """What the exchange with a peer showed, beyond the kind of error. It is never sent on."""

    CUT = auto()
    """The reply broke off on its way. The agent may still be working."""
    BUSY = auto()
    """The peer has too much to do for now."""


class SetupError(Exception):
    """A mistake in options, files or the environment. Its text is one line for the person who made it."""


class A2AError(Exception):
    """A failed call. Raised as it is only for an agent's own error codes and statuses."""

    code = -32000
    status: str = "UNKNOWN"
    http_status = 500
    reason: ClassVar[str] = "AGENT_ERROR"
    domain: ClassVar[str] = _OURS
    typed = False
    """A peer named this error with an ErrorInfo, as A2A 1.0 asks."""
    symptom: Symptom | None = None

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

    def __copy__(self) -> Self:
        """The usual way calls `__init__` with the message, which a subclass may not take."""
        copy = type(self).__new__(type(self), *self.args)
        vars(copy).update(vars(self))
        return copy

    def wire_details(self) -> list[Detail]:
        """The details to send: the ErrorInfo that names this error, then the rest."""
        info: Detail = {"@type": ERROR_INFO, "reason": self.reason, "domain": self.domain}
        metadata = dict(self.metadata)
        if self.code != type(self).code:
            metadata["code"] = str(self.code)
        if self.status != type(self).status:
            metadata["status"] = self.status
        if metadata:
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
        return cls(f"{field}: {problem}", details=[_bad_request([(field, problem)])])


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


class PaymentRequiredError(A2AError, row=(-31402, "FAILED_PRECONDITION", 402), domain=_OURS):
    """The agent wants to be paid first. Its terms are in the metadata or the details."""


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


def _bad_request(problems: Iterable[tuple[str, str]]) -> Detail:
    violations = [{"field": field, "description": problem} for field, problem in problems]
    return {"@type": TYPE_PREFIX + "google.rpc.BadRequest", "fieldViolations": violations}


def invalid_fields(problems: Sequence[tuple[str, str]]) -> InvalidParamsError:
    """One error for many fields, each given as its path and what is wrong with it."""
    listed = problems[:MAX_FIELD_ERRORS]
    lines = [f"{field}: {problem}" for field, problem in listed]
    if len(problems) > len(listed):
        lines.append("and more")
    return InvalidParamsError("; ".join(lines), details=[_bad_request(listed)])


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


def showing(symptom: Symptom, error: A2AError) -> A2AError:
    error.symptom = symptom
    return error


def restore(
    message: str, details: Iterable[Detail] = (), *, code: int | None = None, status: str | None = None
) -> A2AError:
    """Rebuilds a peer's error: by its ErrorInfo, else its JSON-RPC code, else its gRPC status."""
    rest = list(details)
    error = _named(message, rest)
    if error is None:
        alike = (kind for kind in _KINDS if kind.code == code or (code is None and kind.status == status))
        error = next(alike, A2AError)(message, details=rest)
    if type(error) is A2AError:
        _restore_own(error, code, status)
    if isinstance(error, ResourceExhaustedError):
        limit = error.metadata.get("limit")
        if limit is None or limit in _PASSING_LIMITS or retry_after(error) is not None:
            error.symptom = Symptom.BUSY
    return error


def _named(message: str, details: list[Detail]) -> A2AError | None:
    """The error that an ErrorInfo among the details names."""
    for index, info in enumerate(details):
        if info.get("@type") != ERROR_INFO or info.get("domain") not in (_PROTOCOL, _OURS):
            continue
        kind = next((kind for kind in _KINDS if kind.reason == info.get("reason")), None)
        if kind:
            error = kind(message, details=details[:index] + details[index + 1 :])
            error.typed = True
            if isinstance(info.get("metadata"), dict):
                error.metadata = {key: str(value) for key, value in info["metadata"].items()}
            return error
    return None


def _restore_own(error: A2AError, code: int | None, status: str | None) -> None:
    """An agent's own code and status travel in the metadata, as each transport has a place for only one."""
    carried = error.metadata.pop("code", "")
    if code:
        error.code = code
    elif re.fullmatch(r"-?[0-9]{1,10}", carried):
        error.code = int(carried)
    if error.metadata.get("status") in _OTHER_STATUSES:
        status = error.metadata.pop("status")
    if status in _OTHER_STATUSES:
        error.status = status
        error.http_status = _OTHER_STATUSES[status]

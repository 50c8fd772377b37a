"""The interface that every part implements, consumes or wraps, and the table of its operations."""

import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Container, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidRequestError, VersionNotSupportedError
from a2a_grpc.generations import GENERATIONS, V1_0

Stream = AsyncGenerator[t.StreamResponse, None]
PushConfig = t.TaskPushNotificationConfig


@dataclass(frozen=True, slots=True)
class Caller:
    """Who is calling. Callers with the same name and scheme share their tasks; the anonymous one has no name."""

    name: str = ""
    scopes: frozenset[str] = frozenset()
    scheme: str = ""
    """What vouches for the name: "api-key", "certificate", a token's issuer, or a hook's own word."""
    expires: float | None = None
    """When the credential stops being valid, in seconds since the epoch."""
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)


ANONYMOUS = Caller()


@dataclass(slots=True, kw_only=True)
class Call:
    """What travels beside a request."""

    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Names are in lower case."""
    deadline: float | None = None
    """On the clock of `time.monotonic`."""
    caller: Caller = ANONYMOUS
    extensions: tuple[str, ...] = ()
    """The URIs that the caller asks for."""
    activated: tuple[str, ...] = ()
    """Those that are in effect; the service sets this before its first reply."""
    version: str = V1_0.version
    """The generation that the caller speaks."""
    transport: str = "local"
    peer: str = ""
    """The caller's IP address."""
    origin: str = ""
    """The base URL at which an HTTP caller reached us."""
    certificate: bytes = field(default=b"", repr=False)
    """The caller's verified TLS certificate, as DER."""
    new_task_id: str = ""
    """The id that a task begun by this call must have. Only A2A 0.1 lets a caller choose it."""
    agent: str = ""
    """Which of a bridge's many agents the call is for, however the caller named it. Empty for a lone agent."""
    operation: str = ""
    """Its name, where a transport knows that before the request is read. It is for the record of a refusal."""
    proof: object = field(default=None, repr=False, compare=False)
    """The server's own note of what vouched for the caller, by which a reload finds what it has revoked."""

    def remaining(self) -> float | None:
        """Seconds until the deadline."""
        return None if self.deadline is None else max(self.deadline - time.monotonic(), 0.001)


def extensions_in(headers: Mapping[str, str]) -> tuple[str, ...]:
    listed = headers.get("a2a-extensions") or headers.get("x-a2a-extensions")
    return tuple(uri for item in listed.split(",") if (uri := item.strip())) if listed else ()


def extension_header(version: str) -> str:
    return GENERATIONS[version].extension_header


def outgoing_headers(call: Call, version: str) -> dict[str, str]:
    """What a client sends for a call: its headers, its extensions and the version spoken."""
    headers = dict(call.headers)
    if call.extensions:
        headers["a2a-extensions"] = headers[extension_header(version)] = ",".join(call.extensions)
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise InvalidRequestError(f"the header {name} must be printable ASCII")
    if GENERATIONS[version].states_version:
        headers["a2a-version"] = version
    return headers


def check_version(asked: str, *served: str) -> str:
    """Returns `Major.Minor` of a caller's `A2A-Version`, if it is among those served."""
    version = ".".join(asked.strip().split(".")[:2])
    if version not in served:
        raise VersionNotSupportedError(f"A2A-Version {asked[:20]!r} is not served here; use {' or '.join(served)}")
    return version


class A2AService(Protocol):
    """The eleven operations of A2A 1.0. Each raises an `A2AError` when it fails."""

    def send_message(self, request: t.SendMessageRequest, call: Call, /) -> Awaitable[t.SendMessageResponse]: ...
    def send_streaming_message(self, request: t.SendMessageRequest, call: Call, /) -> Stream: ...
    def get_task(self, request: t.GetTaskRequest, call: Call, /) -> Awaitable[t.Task]: ...
    def list_tasks(self, request: t.ListTasksRequest, call: Call, /) -> Awaitable[t.ListTasksResponse]: ...
    def cancel_task(self, request: t.CancelTaskRequest, call: Call, /) -> Awaitable[t.Task]: ...
    def subscribe_to_task(self, request: t.SubscribeToTaskRequest, call: Call, /) -> Stream: ...
    def create_task_push_notification_config(self, request: PushConfig, call: Call, /) -> Awaitable[PushConfig]: ...
    def get_task_push_notification_config(
        self, request: t.GetTaskPushNotificationConfigRequest, call: Call, /
    ) -> Awaitable[PushConfig]: ...
    def list_task_push_notification_configs(
        self, request: t.ListTaskPushNotificationConfigsRequest, call: Call, /
    ) -> Awaitable[t.ListTaskPushNotificationConfigsResponse]: ...
    def delete_task_push_notification_config(
        self, request: t.DeleteTaskPushNotificationConfigRequest, call: Call, /
    ) -> Awaitable[Empty]: ...
    def get_extended_agent_card(
        self, request: t.GetExtendedAgentCardRequest, call: Call, /
    ) -> Awaitable[t.AgentCard]: ...


Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)
Result = TypeVar("Result")


class Operation(Generic[Request, Result]):
    """One row of the table. As an attribute of a `Dispatcher`, it is also that operation's method."""

    def __init__(self, name: str, request: type[Request], response: type[Message], route: str) -> None:
        self.name = name
        self.method = re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
        self.request = request
        self.response = response
        self.streaming = response is t.StreamResponse
        self.verb, self.path = route.split()
        OPERATIONS[name] = self

    def __repr__(self) -> str:
        return self.name

    def __get__(self, service: "Dispatcher", owner: type) -> Callable[[Request, Call], Result]:
        if service is None:
            return self
        bound = self.bound_to(service)
        setattr(service, self.method, bound)  # Later look-ups find it without coming here.
        return bound

    def bound_to(self, service: "Dispatcher") -> Callable[[Request, Call], Result]:
        dispatch: Callable[..., Any] = service.stream if self.streaming else service.unary
        return partial(dispatch, self)

    def on(self, service: A2AService, request: Request, call: Call) -> Result:
        return getattr(service, self.method)(request, call)  # type: ignore[no-any-return]


AnyOperation = Operation[Any, Any]
OPERATIONS: dict[str, AnyOperation] = {}


def _unary(
    name: str, request: type[Request], response: type[Response], route: str
) -> Operation[Request, Coroutine[Any, Any, Response]]:
    return Operation(name, request, response, route)


def _streaming(name: str, request: type[Request], route: str) -> Operation[Request, Stream]:
    return Operation(name, request, t.StreamResponse, route)


_CONFIGS = "/tasks/{taskId}/pushNotificationConfigs"
SEND = _unary("SendMessage", t.SendMessageRequest, t.SendMessageResponse, "POST /message:send")
STREAM = _streaming("SendStreamingMessage", t.SendMessageRequest, "POST /message:stream")
GET = _unary("GetTask", t.GetTaskRequest, t.Task, "GET /tasks/{id}")
LIST = _unary("ListTasks", t.ListTasksRequest, t.ListTasksResponse, "GET /tasks")
CANCEL = _unary("CancelTask", t.CancelTaskRequest, t.Task, "POST /tasks/{id}:cancel")
SUBSCRIBE = _streaming("SubscribeToTask", t.SubscribeToTaskRequest, "POST /tasks/{id}:subscribe")
CREATE_PUSH = _unary("CreateTaskPushNotificationConfig", PushConfig, PushConfig, f"POST {_CONFIGS}")
GET_PUSH = _unary(
    "GetTaskPushNotificationConfig",
    t.GetTaskPushNotificationConfigRequest,
    PushConfig,
    f"GET {_CONFIGS}/{{id}}",
)
LIST_PUSH = _unary(
    "ListTaskPushNotificationConfigs",
    t.ListTaskPushNotificationConfigsRequest,
    t.ListTaskPushNotificationConfigsResponse,
    f"GET {_CONFIGS}",
)
DELETE_PUSH = _unary(
    "DeleteTaskPushNotificationConfig",
    t.DeleteTaskPushNotificationConfigRequest,
    Empty,
    f"DELETE {_CONFIGS}/{{id}}",
)
EXTENDED_CARD = _unary("GetExtendedAgentCard", t.GetExtendedAgentCardRequest, t.AgentCard, "GET /extendedAgentCard")
SENDS: tuple[AnyOperation, ...] = (SEND, STREAM)
PUSH_OPERATIONS: tuple[AnyOperation, ...] = (CREATE_PUSH, GET_PUSH, LIST_PUSH, DELETE_PUSH)


class Dispatcher:
    """An `A2AService` written as two methods, for clients and wrappers that treat all operations alike."""

    def unary(self, operation: AnyOperation, request: Any, call: Call) -> Awaitable[Any]:
        raise NotImplementedError

    def stream(self, operation: AnyOperation, request: Any, call: Call) -> Stream:
        raise NotImplementedError

    send_message = SEND
    send_streaming_message = STREAM
    get_task = GET
    list_tasks = LIST
    cancel_task = CANCEL
    subscribe_to_task = SUBSCRIBE
    create_task_push_notification_config = CREATE_PUSH
    get_task_push_notification_config = GET_PUSH
    list_task_push_notification_configs = LIST_PUSH
    delete_task_push_notification_config = DELETE_PUSH
    get_extended_agent_card = EXTENDED_CARD


class Interceptor(Dispatcher):
    """A wrapper that only some operations pass through. The others are its service's own methods, and cost nothing."""

    def __init__(self, service: A2AService, intercepted: Container[AnyOperation]) -> None:
        self._service = service
        self.intercept(intercepted)

    def intercept(self, operations: Container[AnyOperation]) -> None:
        for operation in OPERATIONS.values():
            method = operation.bound_to(self) if operation in operations else getattr(self._service, operation.method)
            setattr(self, operation.method, method)


class Borrowing(Dispatcher):
    """A service may change the request that it is given. Where the request is a user's own object, it gets a copy."""

    def __init__(self, service: A2AService) -> None:
        self._service = service

    def unary(self, operation: AnyOperation, request: Any, call: Call) -> Any:
        copy = type(request)()
        copy.CopyFrom(request)
        return operation.on(self._service, copy, call)

    stream = unary

"""A2A 0.3 protobuf messages to and from 1.0.

Most fields have the same name in both, so one function copies by name, and tables hold the differences.
"""

import base64
import binascii
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal

from google.protobuf.message import Message

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError
from a2a_grpc.generations import GENERATIONS, V0_3
from a2a_grpc.task.states import STOPPED
from a2a_grpc.types import v03 as old
from a2a_grpc.types.descriptors import is_repeated
from a2a_grpc.values import FieldError

FileBytes = Literal["base64", "raw"]
FILE_BYTES_HEADER = "a2a-file-bytes"
_FILE_FORMS: dict[str, FileBytes] = {"raw": "raw", "base64": "base64"}

# What an older generation has no field for travels in metadata, under these keys.
WRAPPED_DATA = "data_part_compat"
MEDIA_TYPE = "a2a.mediaType"
FILENAME = "a2a.filename"
REFERENCES = "a2a.referenceTaskIds"

METHODS: dict[s.AnyOperation, tuple[str, type[Message], type[Message]]] = {
    s.SEND: ("SendMessage", old.SendMessageRequest, old.SendMessageResponse),
    s.STREAM: ("SendStreamingMessage", old.SendMessageRequest, old.StreamResponse),
    s.GET: ("GetTask", old.GetTaskRequest, old.Task),
    s.CANCEL: ("CancelTask", old.CancelTaskRequest, old.Task),
    s.SUBSCRIBE: ("TaskSubscription", old.TaskSubscriptionRequest, old.StreamResponse),
    s.CREATE_PUSH: (
        s.CREATE_PUSH.name,
        old.CreateTaskPushNotificationConfigRequest,
        old.TaskPushNotificationConfig,
    ),
    s.GET_PUSH: (s.GET_PUSH.name, old.GetTaskPushNotificationConfigRequest, old.TaskPushNotificationConfig),
    s.LIST_PUSH: (
        "ListTaskPushNotificationConfig",
        old.ListTaskPushNotificationConfigRequest,
        old.ListTaskPushNotificationConfigResponse,
    ),
    s.DELETE_PUSH: (s.DELETE_PUSH.name, old.DeleteTaskPushNotificationConfigRequest, s.DELETE_PUSH.response),
    s.EXTENDED_CARD: ("GetAgentCard", old.GetAgentCardRequest, old.AgentCard),
}

_RENAMED = {
    "update": "message",
    "msg": "message",
    "request": "message",
    "content": "parts",
    "push_notification": "task_push_notification_config",
    "security": "security_requirements",
    "transport": "protocol_binding",
    "additional_interfaces": "supported_interfaces",
}
_OTHER_NAMES = {name: [new] for name, new in _RENAMED.items()} | {
    new: [name for name in _RENAMED if _RENAMED[name] == new] for new in _RENAMED.values()
}


@cache
def _plan(source: Any, target: Any) -> dict[Any, tuple[str, bool]]:
    """For each field, its counterpart's name if it has one, and whether assigning to that is enough."""
    plan = {}
    for field in source.fields:
        names = (field.name, *_OTHER_NAMES.get(field.name, ()))
        name = next((name for name in names if name in target.fields_by_name), "")
        is_scalar = not (field.message_type or is_repeated(field))
        plan[field] = (name, bool(name) and is_scalar)
    return plan


def translate(source: Any, target: Any, file_bytes: FileBytes) -> Any:
    """Fills `target`, a message of one generation, from its counterpart in the other."""
    target.SetInParent()
    if type(source) is type(target):
        target.CopyFrom(source)
        return target
    special = _SPECIAL.get(type(source))
    if special not in (_part_up, _part_down):
        plan = _plan(source.DESCRIPTOR, target.DESCRIPTOR)
        for field, value in source.ListFields():
            name, plain = plan[field]
            if plain:
                setattr(target, name, value)
            elif name:
                try:
                    _copy(field, value, target, name, file_bytes)
                except FieldError as error:
                    raise error.within(field.json_name) from None
    if special:
        special(source, target, file_bytes)
    return target


def _copy(field: Any, value: Any, target: Any, name: str, file_bytes: FileBytes) -> None:
    if not is_repeated(field):
        translate(value, getattr(target, name), file_bytes)
    elif not field.message_type:
        getattr(target, name).extend(value)
    elif field.message_type.GetOptions().map_entry:
        for key, item in value.items():
            if isinstance(item, str):
                getattr(target, name)[key] = item
            else:
                translate(item, getattr(target, name)[key], file_bytes)
    else:
        for index, item in enumerate(value):
            try:
                translate(item, getattr(target, name).add(), file_bytes)
            except FieldError as error:
                raise error.within(index) from None


def _take(owner: Any, key: str, kind: str) -> Any:
    """Removes a convention's key from metadata, and the metadata itself if it held nothing else."""
    if key not in owner.metadata.fields or not owner.metadata.fields[key].HasField(kind):
        return None
    value = owner.metadata[key]
    del owner.metadata[key]
    if not owner.metadata.fields:
        owner.ClearField("metadata")
    return value


def _part_up(source: old.Part, part: t.Part, file_bytes: FileBytes) -> None:
    if source.HasField("metadata"):
        part.metadata.CopyFrom(source.metadata)
    kind = source.WhichOneof("part")
    file = source.file
    if kind == "file":
        part.media_type = file.mime_type
        part.filename = file.name
    elif source.HasField("metadata"):
        part.media_type = _take(part, MEDIA_TYPE, "string_value") or ""
        part.filename = _take(part, FILENAME, "string_value") or ""
    if kind == "text":
        part.text = source.text
    elif kind == "data" and [*source.data.data.fields] == ["value"] and _take(part, WRAPPED_DATA, "bool_value"):
        part.data.CopyFrom(source.data.data.fields["value"])
    elif kind == "data":
        part.data.struct_value.CopyFrom(source.data.data)
    elif file.HasField("file_with_uri"):
        part.url = file.file_with_uri
    elif file.HasField("file_with_bytes"):
        try:
            content = file.file_with_bytes
            part.raw = content if file_bytes == "raw" else base64.b64decode(content, validate=True)
        except binascii.Error:
            advice = f"for a file's own bytes, use `{FILE_BYTES_HEADER}: raw` or the option file_bytes"
            raise FieldError(f"is not base64 text; {advice}", "file.fileWithBytes") from None


def _part_down(source: t.Part, part: old.Part, file_bytes: FileBytes) -> None:
    if source.HasField("metadata"):
        part.metadata.CopyFrom(source.metadata)
    kind = source.WhichOneof("content")
    if kind in ("raw", "url"):
        part.file.mime_type = source.media_type
        part.file.name = source.filename
        if kind == "url":
            part.file.file_with_uri = source.url
        else:
            part.file.file_with_bytes = source.raw if file_bytes == "raw" else base64.b64encode(source.raw)
        return
    for key, value in ((MEDIA_TYPE, source.media_type), (FILENAME, source.filename)):
        if value:
            part.metadata[key] = value
    if kind == "text":
        part.text = source.text
    elif source.data.HasField("struct_value"):
        part.data.data.CopyFrom(source.data.struct_value)
    elif kind == "data":
        part.data.data.fields["value"].CopyFrom(source.data)
        part.metadata[WRAPPED_DATA] = True


def _message_up(_: old.Message, message: t.Message, __: FileBytes) -> None:
    if REFERENCES in message.metadata.fields:
        listed = message.metadata.fields[REFERENCES].list_value.values
        message.reference_task_ids.extend(item.string_value for item in listed)
        _take(message, REFERENCES, "list_value")


def _message_down(source: t.Message, message: old.Message, _: FileBytes) -> None:
    if source.reference_task_ids:
        message.metadata[REFERENCES] = list(source.reference_task_ids)


def _ids(name: str, field: str) -> tuple[str, str]:
    task, _, config = name.removeprefix("tasks/").partition("/pushNotificationConfigs")
    if name and not name.startswith("tasks/"):
        raise FieldError("must start with tasks/ and the task's id", field)
    return task, config.removeprefix("/")


def _task_up(source: Any, request: Any, _: FileBytes) -> None:
    _ids(source.name, "name")
    request.id = source.name.removeprefix("tasks/")


def _task_down(source: Any, request: Any, _: FileBytes) -> None:
    request.name = f"tasks/{source.id}"


def _config_name(source: Any) -> str:
    return f"tasks/{source.task_id}/pushNotificationConfigs/{source.id}"


def _config_name_up(source: Any, request: Any, _: FileBytes) -> None:
    request.task_id, id = _ids(source.name, "name")
    request.id = id or request.task_id


def _config_up(source: Any, config: s.PushConfig, file_bytes: FileBytes) -> None:
    if isinstance(source, old.CreateTaskPushNotificationConfigRequest):
        translate(source.config.push_notification_config, config, file_bytes)
        config.task_id, _ = _ids(source.parent, "parent")
        config.id = config.id or source.config_id or config.task_id
    else:
        translate(source.push_notification_config, config, file_bytes)
        config.task_id, id = _ids(source.name, "name")
        config.id = config.id or id


def _config_down(source: s.PushConfig, target: Any, file_bytes: FileBytes) -> None:
    if isinstance(target, old.CreateTaskPushNotificationConfigRequest):
        target.parent = f"tasks/{source.task_id}"
        target.config_id = source.id
        translate(source, target.config, file_bytes)
    elif isinstance(target, old.TaskPushNotificationConfig):
        target.name = _config_name(source)
        translate(source, target.push_notification_config, file_bytes)


def _send_down(source: t.SendMessageRequest, request: old.SendMessageRequest, _: FileBytes) -> None:
    # Always stated, because peers disagree on what an absent configuration means.
    request.configuration.blocking = not source.configuration.return_immediately


def _card_up(source: old.AgentCard, card: t.AgentCard, _: FileBytes) -> None:
    card.ClearField("signatures")  # They were made over the other form.
    preferred = t.AgentInterface(url=source.url, protocol_binding=source.preferred_transport or "JSONRPC")
    if source.url and preferred not in card.supported_interfaces:
        card.supported_interfaces.insert(0, preferred)
    for interface in card.supported_interfaces:
        interface.protocol_version = V0_3.version
    if source.supports_authenticated_extended_card:
        card.capabilities.extended_agent_card = True


def _card_down(source: t.AgentCard, card: old.AgentCard, _: FileBytes) -> None:
    card.ClearField("signatures")
    card.ClearField("additional_interfaces")
    card.protocol_version = "0.3.0"
    card.supports_authenticated_extended_card = source.capabilities.extended_agent_card
    for interface in reversed(source.supported_interfaces):
        if GENERATIONS.get(interface.protocol_version) is V0_3:
            card.url = interface.url
            card.preferred_transport = interface.protocol_binding
            card.additional_interfaces.insert(0, old.AgentInterface(url=card.url, transport=card.preferred_transport))


def _setter(field: str, value: Callable[[Any], object]) -> Callable[[Any, Any, FileBytes], None]:
    return lambda source, target, _: setattr(target, field, value(source))


_SPECIAL: dict[type, Callable[[Any, Any, FileBytes], None]] = {
    old.Part: _part_up,
    t.Part: _part_down,
    old.Message: _message_up,
    t.Message: _message_down,
    old.AgentCard: _card_up,
    t.AgentCard: _card_down,
    old.SendMessageConfiguration: _setter("return_immediately", lambda source: not source.blocking),
    t.SendMessageRequest: _send_down,
    t.TaskStatusUpdateEvent: _setter("final", lambda source: source.status.state in STOPPED),
    old.AuthenticationInfo: _setter("scheme", lambda source: next(iter(source.schemes), "")),
    t.AuthenticationInfo: lambda source, target, _: target.schemes.extend(filter(None, [source.scheme])),
    **dict.fromkeys((old.GetTaskRequest, old.CancelTaskRequest, old.TaskSubscriptionRequest), _task_up),
    **dict.fromkeys((t.GetTaskRequest, t.CancelTaskRequest, t.SubscribeToTaskRequest), _task_down),
    **dict.fromkeys((old.TaskPushNotificationConfig, old.CreateTaskPushNotificationConfigRequest), _config_up),
    s.PushConfig: _config_down,
    old.GetTaskPushNotificationConfigRequest: _config_name_up,
    old.DeleteTaskPushNotificationConfigRequest: _config_name_up,
    t.GetTaskPushNotificationConfigRequest: _setter("name", _config_name),
    t.DeleteTaskPushNotificationConfigRequest: _setter("name", _config_name),
    old.ListTaskPushNotificationConfigRequest: _setter("task_id", lambda source: _ids(source.parent, "parent")[0]),
    t.ListTaskPushNotificationConfigsRequest: _setter("parent", lambda source: f"tasks/{source.task_id}"),
}


def stated_file_bytes(headers: Mapping[str, str]) -> FileBytes | None:
    """How a caller holds files, if its header says."""
    stated = headers.get(FILE_BYTES_HEADER)
    if stated is None:
        return None
    if stated not in _FILE_FORMS:
        raise FieldError("must be raw or base64", FILE_BYTES_HEADER)
    return _FILE_FORMS[stated]


def check_cancel(request: Any) -> None:
    """Refuses the one request that would lose something on its way down."""
    if isinstance(request, t.CancelTaskRequest) and request.metadata.fields:
        raise InvalidParamsError.at("metadata", "cannot be passed with a cancel in the protobuf of A2A 0.3")


async def with_final(events: s.Stream) -> s.Stream:
    """Before 1.0, a stream ends with a status update that stops the task, and not just by closing."""
    try:
        last = None
        async for last in events:
            yield last
            if last.status_update.status.state in STOPPED:
                return
        if last and last.HasField("task"):
            task = last.task
            update = t.TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=task.status)
            yield t.StreamResponse(status_update=update)
    finally:
        await events.aclose()

"""A2A 0.3 JSON-RPC: objects tagged by `kind`, files nested in parts, and `final` at the end of a stream."""

from collections.abc import Callable
from typing import Any, ClassVar

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.transport.v03 import FILENAME, MEDIA_TYPE, WRAPPED_DATA
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.cards_down import card_down
from a2a_grpc_bridge.dialects.cards_up import card_up
from a2a_grpc_bridge.dialects.v1 import V1

STATES = {name: name.removeprefix("TASK_STATE_").lower().replace("_", "-") for name in list(t.TaskState.keys())}
STATES["TASK_STATE_UNSPECIFIED"] = "unknown"
_STATES_UP = {old: new for new, old in STATES.items()} | {"cancelled": "TASK_STATE_CANCELED"}
_ROLES_UP = {"user": "ROLE_USER", "agent": "ROLE_AGENT"}
_PAYLOADS = {
    "task": "task",
    "message": "message",
    "status-update": "statusUpdate",
    "artifact-update": "artifactUpdate",
}
_KINDS = {payload: kind for kind, payload in _PAYLOADS.items()}
_CONTENTS = ("text", "file", "data")
_CARRIED = (("mediaType", MEDIA_TYPE), ("filename", FILENAME))


def first(data: Json, *keys: str) -> Any:
    return next((data[key] for key in keys if data.get(key) is not None), None)


def change(data: Any, **converters: Callable[[Any], Any]) -> Any:
    """A copy of an object with some members converted; an array's items are converted one by one."""
    if type(data) is not dict:
        return data
    result = dict(data)
    for key, convert in converters.items():
        if (value := data.get(key)) is not None:
            result[key] = [convert(item) for item in value] if type(value) is list else convert(value)
    return result


def _word_up(table: dict[str, str]) -> Callable[[Any], Any]:
    return lambda word: table.get(word.lower().replace("_", "-"), word) if type(word) is str else word


class V03(V1):
    version = "0.3"
    methods: ClassVar[dict[s.AnyOperation, str]] = {
        s.SEND: "message/send",
        s.STREAM: "message/stream",
        s.GET: "tasks/get",
        s.CANCEL: "tasks/cancel",
        s.SUBSCRIBE: "tasks/resubscribe",
        s.CREATE_PUSH: "tasks/pushNotificationConfig/set",
        s.GET_PUSH: "tasks/pushNotificationConfig/get",
        s.LIST_PUSH: "tasks/pushNotificationConfig/list",
        s.DELETE_PUSH: "tasks/pushNotificationConfig/delete",
        s.EXTENDED_CARD: "agent/getAuthenticatedExtendedCard",
    }
    states: ClassVar[dict[str, str]] = STATES

    def params_up(self, operation: s.AnyOperation, params: Json) -> Json:
        if operation in (s.SEND, s.STREAM):
            return change(params, message=self.message_up, configuration=self.configuration_up)  # type: ignore[no-any-return]
        if operation is s.CREATE_PUSH:
            return self.push_up(params)  # type: ignore[no-any-return]
        if operation in s.PUSH_OPERATIONS:
            return {"taskId": params.get("id"), "id": first(params, "pushNotificationConfigId", "id")}
        return without_zero_history(params)

    def params_down(self, operation: s.AnyOperation, request: Json) -> Json:
        request.pop("tenant", None)
        if operation in (s.SEND, s.STREAM):
            configuration = request.get("configuration", {})
            # `blocking` is always stated, because agents disagree on its default.
            configuration["blocking"] = not configuration.pop("returnImmediately", False)
            if config := configuration.pop("taskPushNotificationConfig", None):
                configuration["pushNotificationConfig"] = self.push_down(config)["pushNotificationConfig"]
            return request | {
                "message": self.message_down(request["message"]),
                "configuration": configuration,
            }
        if operation is s.CREATE_PUSH:
            return self.push_down(request)
        if operation in s.PUSH_OPERATIONS:
            return {"id": request["taskId"]} | ({"pushNotificationConfigId": request["id"]} if "id" in request else {})
        return request

    def result_up(self, operation: s.AnyOperation, result: Any) -> Any:
        if operation is s.SEND or operation.streaming:
            return self.event_up(result)
        if operation is s.LIST_PUSH:
            return change({"configs": result}, configs=self.push_up)
        if operation is s.EXTENDED_CARD:
            return card_up(result)
        return self.task_up(result) if operation.response is t.Task else self.push_up(result)

    def result_down(self, operation: s.AnyOperation, response: Json) -> Any:
        if operation is s.SEND:
            return self.events_down(response)[0]
        if operation is s.LIST_PUSH:
            return [self.push_down(config) for config in response.get("configs", ())]
        if operation is s.EXTENDED_CARD:
            return card_down(response)
        if operation is s.DELETE_PUSH:
            return None
        return self.task_down(response) if operation.response is t.Task else self.push_down(response)

    def event_up(self, event: Any) -> Any:
        if type(event) is not dict:
            return event
        kind = event.get("kind")
        if type(kind) is not str or kind not in _PAYLOADS:
            # Early releases leave the tag out.
            update = "final" in event or "taskId" in event
            shape = "status-update" if update else "task"
            kind = "artifact-update" if "artifact" in event else shape if "status" in event else "message"
        if kind == "message":
            return {"message": self.message_up(event)} if "role" in event or "parts" in event else {}
        if kind == "task":
            return {"task": self.task_up(event)}
        return {_PAYLOADS[kind]: change(event, status=self.status_up, artifact=self.artifact_up)}

    def events_down(self, event: Json) -> list[Json]:
        ((payload, body),) = event.items()
        if payload == "task":
            return [self.task_down(body)]
        if payload == "message":
            return [self.message_down(body)]
        body = change(body, status=self.status_down, artifact=self.artifact_down)
        if payload == "statusUpdate":
            body["final"] = body["status"]["state"] not in ("submitted", "working", "unknown")
        return [{"kind": _KINDS[payload], "contextId": "", **body}]

    def task_up(self, task: Any) -> Any:
        return change(task, status=self.status_up, history=self.message_up, artifacts=self.artifact_up)

    def task_down(self, task: Json) -> Json:
        task = change(task, status=self.status_down, history=self.message_down, artifacts=self.artifact_down)
        return {"kind": "task", "contextId": "", **task}

    def status_up(self, status: Any) -> Any:
        return change(status, state=_word_up(_STATES_UP), message=self.message_up)

    def status_down(self, status: Json) -> Json:
        state = self.states.get(status.get("state", ""), "unknown")
        return {**change(status, message=self.message_down), "state": state}

    def message_up(self, message: Any) -> Any:
        if self.upstream and type(message) is str:
            message = {"parts": [{"text": message}]}
        return change(message, role=_word_up(_ROLES_UP), parts=self.part_up)

    def message_down(self, message: Json) -> Json:
        role = "user" if message.get("role") == "ROLE_USER" else "agent"
        return {"kind": "message", "messageId": "", "parts": [], **change(message, parts=self.part_down), "role": role}

    def artifact_up(self, artifact: Any) -> Any:
        return change(artifact, parts=self.part_up)

    def artifact_down(self, artifact: Json) -> Json:
        return {"artifactId": "", "parts": [], **change(artifact, parts=self.part_down)}

    def part_up(self, old: Any) -> Any:
        if type(old) is not dict:
            return old
        kind, metadata = old.get("kind") or old.get("type"), old.get("metadata")
        if kind not in _CONTENTS or old.get(kind) is None:
            kind = next((name for name in _CONTENTS if old.get(name) is not None), None)
        if kind == "file" and type(file := old["file"]) is dict:
            raw, url = first(file, "bytes", "data"), first(file, "uri", "url")
            if url and (not raw or self.upstream):  # A caller that gives both is refused by the codec.
                raw, url = (raw, None) if raw else (None, url)
            names = {"mediaType": first(file, "mimeType", "mime_type"), "filename": file.get("name")}
            return {"raw": raw, "url": url if url or raw is None else None, "metadata": metadata, **names}
        if kind not in ("text", "data"):
            # A kind of the agent's own invention is kept whole.
            return {"data": old, "metadata": metadata} if self.upstream else {}
        part: Json = {kind: old[kind], "metadata": metadata}
        if type(metadata) is dict and not metadata.keys().isdisjoint((MEDIA_TYPE, FILENAME, WRAPPED_DATA)):
            metadata = dict(metadata)
            part |= {name: metadata.pop(key) for name, key in _CARRIED if type(metadata.get(key)) is str}
            if metadata.get(WRAPPED_DATA) is True and type(data := part.get("data")) is dict and [*data] == ["value"]:
                part["data"] = data["value"]
                del metadata[WRAPPED_DATA]
            part["metadata"] = metadata or None
        return part

    def part_down(self, part: Json) -> Json:
        metadata = part.get("metadata")
        if "raw" in part or "url" in part:
            names = {"raw": "bytes", "url": "uri", "mediaType": "mimeType", "filename": "name"}
            old: Json = {
                "kind": "file",
                "file": {name: part[key] for key, name in names.items() if key in part},
            }
        else:
            carried = {key: part[name] for name, key in _CARRIED if name in part}
            if "text" in part:
                old = {"kind": "text", "text": part["text"]}
            elif type(part.get("data")) is dict:
                old = {"kind": "data", "data": part["data"]}
            else:
                old, carried[WRAPPED_DATA] = {"kind": "data", "data": {"value": part.get("data")}}, True
            metadata = (metadata or {}) | carried if carried else metadata
        return old if metadata is None else old | {"metadata": metadata}

    def configuration_up(self, old: Any) -> Any:
        if type(old) is not dict:
            return old
        blocking = old.get("blocking")
        configuration = without_zero_history(old)
        configuration["returnImmediately"] = not blocking if type(blocking) is bool else blocking
        if old.get("pushNotificationConfig") is not None:
            configuration["taskPushNotificationConfig"] = self.push_up(old)
        return configuration

    def push_up(self, old: Any) -> Any:
        if type(old) is not dict or type(config := old.get("pushNotificationConfig") or {}) is not dict:
            return old
        task_id = first(old, "taskId", "id")
        # A config with no id is read back by its task's, which a 1.0 agent behind a bridge would not know.
        config = config | {"taskId": task_id, "id": config.get("id") or task_id}
        if type(authentication := config.get("authentication")) is dict:
            schemes = authentication.get("schemes")
            scheme = next(iter(schemes), None) if type(schemes) is list else schemes
            config["authentication"] = authentication | {"scheme": scheme}
        return config

    def push_down(self, config: Json) -> Json:
        old = {key: config[key] for key in ("id", "url", "token", "authentication") if key in config}
        if (authentication := old.get("authentication")) is not None:
            authentication["schemes"] = list(filter(None, [authentication.pop("scheme", None)]))
        return {"taskId": config.get("taskId", ""), "pushNotificationConfig": old}


def without_zero_history(params: Json) -> Json:
    """Before 1.0, a history length of 0 means no limit."""
    return {key: value for key, value in params.items() if key != "historyLength" or value != 0}

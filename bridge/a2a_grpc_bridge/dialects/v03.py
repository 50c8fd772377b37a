"""A2A 0.3 JSON-RPC: objects tagged by `kind`, files nested in parts, and `final` at the end of a stream."""

from collections.abc import Callable
from typing import Any, ClassVar

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.generations import V0_3
from a2a_grpc.transport.v03 import WRAPPED_DATA
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.cards_down import card_down
from a2a_grpc_bridge.dialects.reply_parts import CARRIED, unpack_metadata
from a2a_grpc_bridge.dialects.spellings import Spelling, first
from a2a_grpc_bridge.dialects.v1 import V1

STATES = {name: name.removeprefix("TASK_STATE_").lower().replace("_", "-") for name in list(t.TaskState.keys())}
STATES["TASK_STATE_UNSPECIFIED"] = "unknown"
_RUNNING = ("submitted", "working", "unknown")
_ROLES_UP = {"user": "ROLE_USER", "agent": "ROLE_AGENT"}
_KINDS = {"statusUpdate": "status-update", "artifactUpdate": "artifact-update"}
_CONTENTS = ("text", "file", "data")
_FILE_KEYS = {"raw": "bytes", "url": "uri", "mediaType": "mimeType", "filename": "name"}


def change(data: Any, **converters: Callable[[Any], Any]) -> Any:
    """A copy of an object with some members converted; an array's items are converted one by one."""
    if type(data) is not dict:
        return data
    result = dict(data)
    for key, convert in converters.items():
        value = data.get(key)
        if type(value) is list:
            result[key] = [convert(item) for item in value]
        elif value is not None:
            result[key] = convert(value)
    return result


def _role_up(word: Any) -> Any:
    return _ROLES_UP.get(word.lower(), word) if type(word) is str else word


class V03(V1):
    version = V0_3.version
    spelling = Spelling.TAGGED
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
        if operation in s.SENDS:
            return change(params, message=self.message_up, configuration=self.configuration_up)  # type: ignore[no-any-return]
        if operation is s.CREATE_PUSH:
            return self.push_up(params)  # type: ignore[no-any-return]
        if operation in s.PUSH_OPERATIONS:
            return {"taskId": params.get("id"), "id": first(params, "pushNotificationConfigId", "id")}
        return without_zero_history(params)

    def params_down(self, operation: s.AnyOperation, request: Json) -> Json:
        request.pop("tenant", None)
        if operation in s.SENDS:
            return request | {
                "message": self.message_down(request["message"]),
                "configuration": self.configuration_down(request.get("configuration", {})),
            }
        if operation is s.CREATE_PUSH:
            return self.push_down(request)
        if operation in s.PUSH_OPERATIONS:
            params = {"id": request["taskId"]}
            if "id" in request:
                params["pushNotificationConfigId"] = request["id"]
            return params
        return request

    def configuration_down(self, configuration: Json) -> Json:
        # Always stated, because agents disagree on its default.
        configuration["blocking"] = not configuration.pop("returnImmediately", False)
        # The schemas from 0.2.0 to 0.2.5 require it, and an agent seldom says which it was built on.
        configuration.setdefault("acceptedOutputModes", [])
        config = configuration.pop("taskPushNotificationConfig", None)
        if config:
            configuration["pushNotificationConfig"] = self.push_down(config)["pushNotificationConfig"]
        return configuration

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

    def events_down(self, event: Json) -> list[Json]:
        ((payload, body),) = event.items()
        if payload == "task":
            return [self.task_down(body)]
        if payload == "message":
            return [self.message_down(body)]
        body = change(body, status=self.status_down, artifact=self.artifact_down)
        if payload == "statusUpdate":
            body["final"] = body["status"]["state"] not in _RUNNING
        return [{"kind": _KINDS[payload], "contextId": "", **body}]

    def task_down(self, task: Json) -> Json:
        task = change(task, status=self.status_down, history=self.message_down, artifacts=self.artifact_down)
        return {"kind": "task", "contextId": "", **task}

    def status_down(self, status: Json) -> Json:
        state = self.states.get(status.get("state", ""), "unknown")
        return {**change(status, message=self.message_down), "state": state}

    def message_up(self, message: Any) -> Any:
        return change(message, role=_role_up, parts=self.part_up)

    def message_down(self, message: Json) -> Json:
        role = "user" if message.get("role") == "ROLE_USER" else "agent"
        return {"kind": "message", "messageId": "", "parts": [], **change(message, parts=self.part_down), "role": role}

    def artifact_down(self, artifact: Json) -> Json:
        return {"artifactId": "", "parts": [], **change(artifact, parts=self.part_down)}

    def part_up(self, old: Any) -> Any:
        if type(old) is not dict:
            return old
        kind = old.get("kind") or old.get("type")
        if kind not in _CONTENTS or old.get(kind) is None:
            kind = next((name for name in _CONTENTS if old.get(name) is not None), None)
        if kind in ("text", "data"):
            return unpack_metadata({kind: old[kind], "metadata": old.get("metadata")})
        file = old.get("file")
        if type(file) is not dict:
            return {}
        raw = first(file, "bytes", "data")
        url = first(file, "uri", "url")
        # An empty one beside the other is unused. A caller that gives both is refused by the codec.
        if url and not raw:
            raw = None
        elif raw is not None and not url:
            url = None
        return {
            "raw": raw,
            "url": url,
            "metadata": old.get("metadata"),
            "mediaType": first(file, "mimeType", "mime_type"),
            "filename": file.get("name"),
        }

    def part_down(self, part: Json) -> Json:
        metadata = part.get("metadata")
        if "raw" in part or "url" in part:
            old: Json = {"kind": "file", "file": file_down(part)}
        else:
            carried = {key: part[name] for name, key in CARRIED if name in part}
            if "text" in part:
                old = {"kind": "text", "text": part["text"]}
            elif type(part.get("data")) is dict:
                old = {"kind": "data", "data": part["data"]}
            else:
                old = {"kind": "data", "data": {"value": part.get("data")}}
                carried[WRAPPED_DATA] = True
            if carried:
                metadata = (metadata or {}) | carried
        if metadata is not None:
            old["metadata"] = metadata
        return old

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
        if type(old) is not dict:
            return old
        config = old.get("pushNotificationConfig") or {}
        if type(config) is not dict:
            return old
        task_id = first(old, "taskId", "id")
        # A config with no id is read back by its task's, which a 1.0 agent behind a bridge would not know.
        config = config | {"taskId": task_id, "id": config.get("id") or task_id}
        authentication = config.get("authentication")
        if type(authentication) is dict:
            schemes = authentication.get("schemes")
            scheme = next(iter(schemes), None) if type(schemes) is list else schemes
            config["authentication"] = authentication | {"scheme": scheme}
        return config

    def push_down(self, config: Json) -> Json:
        old = {key: config[key] for key in ("id", "url", "token", "authentication") if key in config}
        authentication = old.get("authentication")
        if authentication is not None:
            scheme = authentication.pop("scheme", None)
            authentication["schemes"] = [scheme] if scheme else []
        return {"taskId": config.get("taskId", ""), "pushNotificationConfig": old}


def file_down(part: Json) -> Json:
    """The `file` member for a 1.0 part that has bytes or a URL."""
    return {name: part[key] for key, name in _FILE_KEYS.items() if key in part}


def without_zero_history(params: Json) -> Json:
    """Before 1.0, a history length of 0 means no limit."""
    return {key: value for key, value in params.items() if key != "historyLength" or value != 0}

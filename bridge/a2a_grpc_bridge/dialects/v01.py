"""A2A 0.1 JSON-RPC: the caller names the task, artifacts have an index, and a reply is always a Task.

What we write keeps 0.3's keys beside 0.1's. That carries the ids which 0.1 has no place for, and gives one
answer that both can read where a request could come from either.
"""

from typing import Any, ClassVar

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.generations import V0_1, V0_3
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.v03 import STATES, V03, without_zero_history

# Starts the id that we give a 0.1 caller's message, which is how its task is known again later.
MESSAGE_ID_PREFIX = "v01-"
_NEAREST = {"TASK_STATE_REJECTED": "failed", "TASK_STATE_AUTH_REQUIRED": "input-required"}


class V01(V03):
    version = V0_1.version
    methods: ClassVar[dict[s.AnyOperation, str]] = {
        s.SEND: "tasks/send",
        s.STREAM: "tasks/sendSubscribe",
        s.GET: "tasks/get",
        s.CANCEL: "tasks/cancel",
        s.SUBSCRIBE: "tasks/resubscribe",
        s.CREATE_PUSH: "tasks/pushNotification/set",
        s.GET_PUSH: "tasks/pushNotification/get",
    }
    states: ClassVar[dict[str, str]] = STATES | _NEAREST
    errors: ClassVar[dict[int, type[e.A2AError]]] = {
        -32006: e.UnsupportedOperationError,
        -32007: e.UnauthenticatedError,
        -32008: e.PermissionDeniedError,
        -32009: e.UnsupportedOperationError,
        -32010: e.ResourceExhaustedError,
        -32011: e.UnavailableError,
    }

    def __init__(self, *, upstream: bool, task_id: str = "") -> None:
        super().__init__(upstream=upstream, task_id=task_id)
        self._indexes: dict[str, int] = {}

    def params_up(self, operation: s.AnyOperation, params: Json) -> Json:
        if operation not in s.SENDS:
            return super().params_up(operation, params)
        for name in ("id", "sessionId"):  # The codec would report these under other names.
            if params.get(name) is not None and type(params[name]) is not str:
                raise e.InvalidParamsError.at(name, "must be a string")
        message = self.message_up(params.get("message"))
        if type(message) is dict:
            message |= {"taskId": params.get("id"), "contextId": params.get("sessionId")}
        configuration = {key: params.get(key) for key in ("historyLength", "acceptedOutputModes")}
        config = params.get("pushNotification")
        if config is not None:
            config = self.push_up({"id": params.get("id"), "pushNotificationConfig": config})
            configuration["taskPushNotificationConfig"] = config | {"taskId": None}
        return {
            "message": message,
            "configuration": without_zero_history(configuration),
            "metadata": params.get("metadata"),
        }

    def params_down(self, operation: s.AnyOperation, request: Json) -> Json:
        params = super().params_down(operation, request)
        if operation not in s.SENDS:
            return params
        message = params["message"]
        params |= {"id": message.get("taskId") or self.task_id, "sessionId": message.get("contextId")}
        configuration: Json = params.pop("configuration")
        del configuration["blocking"]
        if not configuration["acceptedOutputModes"]:
            del configuration["acceptedOutputModes"]
        if "pushNotificationConfig" in configuration:
            configuration["pushNotification"] = configuration.pop("pushNotificationConfig")
        return params | configuration

    def result_down(self, operation: s.AnyOperation, response: Json) -> Any:
        if operation is s.SEND:
            return self.task_down(response.get("task") or self._as_task(response["message"]))
        return super().result_down(operation, response)

    def _as_task(self, message: Json) -> Json:
        status = {"state": "TASK_STATE_COMPLETED", "message": message}
        return {"id": self.task_id, "contextId": message.get("contextId", ""), "status": status}

    def events_down(self, event: Json) -> list[Json]:
        if "task" in event or "message" in event:
            # A 0.1 stream has no Task, so what it holds is sent as updates.
            task = event.get("task") or self._as_task(event["message"])
            ids = {"taskId": task["id"], "contextId": task.get("contextId", "")}
            updates = [{"artifactUpdate": ids | {"artifact": artifact}} for artifact in task.get("artifacts", ())]
            events = [old for update in updates for old in self.update_down(update)]
            status = self.update_down({"statusUpdate": ids | {"status": task["status"]}})[0]
            return [*events, status | {"final": "message" in event}]
        return self.update_down(event)

    def update_down(self, event: Json) -> list[Json]:
        (update,) = super().events_down(event)
        if "artifact" in update:
            update["artifact"] |= {key: update[key] for key in ("append", "lastChunk") if key in update}
        return [update | {"id": update["taskId"]}]

    def task_down(self, task: Json) -> Json:
        old = super().task_down(task)
        return old | {"sessionId": old["contextId"]}

    def artifact_down(self, artifact: Json) -> Json:
        index = self._indexes.setdefault(artifact.get("artifactId", ""), len(self._indexes))
        return super().artifact_down(artifact) | {"index": index}

    def message_up(self, old: Any) -> Any:
        message = super().message_up(old)
        if type(message) is dict and not message.get("messageId"):
            message["messageId"] = MESSAGE_ID_PREFIX
        return message

    def part_down(self, part: Json) -> Json:
        old = super().part_down(part)
        file = old.get("file")
        if self.upstream and file:
            # Some agents know these only as `data` and `url`, and require a media type.
            file |= {other: file[key] for key, other in (("bytes", "data"), ("uri", "url")) if key in file}
            file.setdefault("mimeType", "application/octet-stream")
        return old | {"type": old["kind"]}

    def push_down(self, config: Json) -> Json:
        old = super().push_down(config)
        return old | {"id": old["taskId"]}


class Either(V01):
    """For `tasks/get`, `tasks/cancel` and `tasks/resubscribe` with no version, which may be 0.1 or 0.3."""

    version = V0_3.version
    _from_v01 = False

    def status_down(self, status: Json) -> Json:
        old = super().status_down(status)
        return old if self._from_v01 else old | {"state": STATES.get(status.get("state", ""), "unknown")}

    def task_down(self, task: Json) -> Json:
        ids = (message.get("messageId", "") for message in task.get("history", ()))
        self._from_v01 = any(id.startswith(MESSAGE_ID_PREFIX) for id in ids)
        return super().task_down(task)

    def events_down(self, event: Json) -> list[Json]:
        if "task" in event:
            task = self.task_down(event["task"])
            if not self._from_v01:
                return [task]
        return super().events_down(event)

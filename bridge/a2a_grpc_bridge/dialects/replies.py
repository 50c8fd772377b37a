"""Reads an agent's replies by their shape, whichever generation was asked for.

The JSON is respelled in place as 1.0's, and then decoded. The codec passes over keys that it does not know, so each
step first makes a cheap test for 1.0's shape, and leaves alone what passes it. A value of the wrong type is left as it
is too, for the codec to report with its path.
"""

from collections.abc import Callable
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.transport.v03 import REFERENCES
from a2a_grpc.values import FieldError
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.artifact_names import ArtifactNames
from a2a_grpc_bridge.dialects.reply_parts import has_proto_bytes, is_current, is_tagged, read_part
from a2a_grpc_bridge.dialects.reply_shapes import bare_payload, other_result, parts_of_odd_message
from a2a_grpc_bridge.dialects.spellings import ROLES, STATES, WRAPPERS, Spelling, first, role_named, state_named

# Looking a member up on its enum costs as much as a step of the hot path.
_TAGGED = Spelling.TAGGED
_OLD_PROTO = Spelling.OLD_PROTO


class ReplyReader:
    """Reads the result of one call, or the events of one stream."""

    proto_files = False
    """A file has come as `fileWithBytes`, which some agents fill with base64 text."""
    _names: ArtifactNames | None = None
    _status: Json | None = None

    def __init__(self, asked: Spelling, notice: Callable[[str], None]) -> None:
        """`asked` only settles what no shape can, and what is worth a `notice`."""
        self._asked = asked
        self._notice = notice
        self._old_proto = asked is _OLD_PROTO
        self._expects_bare = asked is _TAGGED

    def event(self, result: Any) -> t.StreamResponse | None:
        """None for an event of a kind that we do not know."""
        found = self._payload(result)
        if found is None:
            self._notice("events of a kind that A2A does not have are skipped")
            return None
        payload, body = found
        event = t.StreamResponse()
        self._decode(body, getattr(event, payload), s.STREAM, payload)
        return event

    def result(self, operation: s.AnyOperation, result: Any) -> Any:
        response = operation.response()
        if operation is s.SEND:
            payload, body = self._whole(result)
            if not payload:
                raise e.InvalidAgentResponseError("the agent's reply holds no task and no message")
            self._decode(body, getattr(response, payload), operation, payload)
        elif operation.response is t.Task:
            self._decode(self._only_task(result), response, operation)
        elif operation is s.LIST:
            self._decode(self._page(result), response, operation)
        elif operation is not s.DELETE_PUSH:
            self._decode(other_result(operation, result, self._asked), response, operation)
        return response

    def _decode(self, body: Any, message: Any, operation: s.AnyOperation, place: str = "") -> None:
        try:
            codec.decode(body, message, exact=False)
        except FieldError as error:
            if error.path == "status.timestamp" and self._status and self._status.pop("timestamp", None) is not None:
                self._notice("a time that cannot be read is left out")
                message.Clear()
                self._decode(body, message, operation, place)
                return
            problem = error.within(place) if place else error
            raise e.InvalidAgentResponseError(f"the agent's reply to {operation.name} is wrong: {problem}") from None

    def _saw(self, spelling: Spelling) -> None:
        if spelling is not self._asked:
            self._notice(f"replies spelled as in {spelling.value} are understood, though they were not asked for")
        if spelling is Spelling.OLD_PROTO:
            self._old_proto = True

    def _payload(self, result: Any) -> tuple[str, Json] | None:
        """The member of a `StreamResponse` that a result is, and its JSON."""
        if type(result) is not dict:
            return None
        key = next(iter(result), "")
        if len(result) == 1 and key in WRAPPERS and type(result[key]) is dict:
            payload = WRAPPERS[key]
            body = result[key]
        else:
            found = bare_payload(result)
            if found is None:
                return None
            payload, body = found
        if payload == "status_update" and body.get("artifacts"):
            payload = "task"  # An update has no place for them.
        is_bare = body is result
        if is_bare != self._expects_bare:
            self._saw(Spelling.TAGGED if is_bare else Spelling.CURRENT)
        return payload, _RESPELL[payload](self, body)

    def _whole(self, result: Any) -> tuple[str, Json]:
        """A task or a message, where an agent may also answer with the last event of its stream."""
        payload, body = self._payload(result) or ("", {})
        if payload in ("", "task", "message"):
            return payload, body
        self._notice("an update in place of a task is taken for the task")
        task = {"id": first(body, "taskId", "task_id"), "contextId": first(body, "contextId", "context_id")}
        if payload == "status_update":
            return "task", task | {"status": body.get("status"), "metadata": body.get("metadata")}
        return "task", task | {"status": {"state": "TASK_STATE_WORKING"}, "artifacts": [body.get("artifact")]}

    def _only_task(self, result: Any) -> Any:
        """What holds no task gives an empty one, since a cancel may be answered with nothing."""
        if type(result) is dict and "id" in result and "task" not in result and "artifact" not in result:
            return self._task(result)
        payload, body = self._whole(result)
        return body if payload == "task" else {}

    def _page(self, result: Any) -> Any:
        page = {"tasks": result} if type(result) is list else result or {}
        if type(page) is dict and type(page.get("tasks")) is list:
            page["tasks"] = [self._task(task) if type(task) is dict else task for task in page["tasks"]]
        return page

    def _task(self, task: Json) -> Json:
        if "id" not in task:
            task["id"] = first(task, "taskId", "task_id")
        if "contextId" not in task or not task["contextId"]:
            task["contextId"] = first(task, "context_id", "sessionId", "session_id")
        history = task.get("history")
        if not history and type(task.get("message")) is dict:  # The request, which some keep in place of a history.
            history = [task["message"]]
        # Messages come first, because they show how the artifacts' parts are to be read.
        if type(history) is list:
            task["history"] = [self._message(message) for message in history]
        self._status_of(task)
        if type(task.get("artifacts")) is list:
            self._artifacts_of(task)
        return task

    def _artifacts_of(self, task: Json) -> None:
        names = None
        whole: dict[str, Json] = {}
        kept = []
        for artifact in task["artifacts"]:
            if type(artifact) is dict and not (artifact.get("artifactId") or artifact.get("artifact_id")):
                # A whole task names its artifacts afresh, apart from those of the stream that it came in.
                names = names or ArtifactNames()
                indexed = "sessionId" in task or "session_id" in task or _is_indexed(artifact)
                self._parts_of(artifact)
                names.give(artifact, artifact.get("append") is True, indexed)
                earlier = whole.setdefault(artifact["artifactId"], artifact)
                if earlier is not artifact and _has_parts(earlier) and _has_parts(artifact):
                    earlier["parts"] += artifact["parts"]  # Some agents store each chunk as an artifact.
                    continue
            elif type(artifact) is dict:
                self._parts_of(artifact)
            kept.append(artifact)
        task["artifacts"] = kept

    def _status_update(self, update: Json) -> Json:
        if "taskId" not in update:
            _name_task(update)
        self._status_of(update)
        return update

    def _artifact_update(self, update: Json) -> Json:
        if "taskId" not in update:
            _name_task(update)
        artifact = update.get("artifact")
        if type(artifact) is not dict:
            return update
        if "append" in artifact or "lastChunk" in artifact or "last_chunk" in artifact:  # Where 0.1 has them.
            update["append"] = update.get("append") or artifact.get("append")
            last = first(update, "lastChunk", "last_chunk") or first(artifact, "lastChunk", "last_chunk")
            update.pop("last_chunk", None)
            update["lastChunk"] = last
        if artifact.get("artifactId") or artifact.get("artifact_id"):
            self._parts_of(artifact)
            return update
        indexed = "id" in update or _is_indexed(artifact)
        self._parts_of(artifact)
        self._names = self._names or ArtifactNames()
        update["append"] = self._names.give(artifact, update.get("append") is True, indexed)
        return update

    def _status_of(self, owner: Json) -> None:
        status = owner.get("status")
        if type(status) is str:
            status = owner["status"] = {"state": status}
        if type(status) is not dict:
            return
        self._status = status
        state = status.get("state")
        if type(state) is str and state not in STATES:
            status["state"] = state_named(state)
            if not state.startswith("TASK_STATE_"):
                self._saw(Spelling.TAGGED)
        if "update" in status and status.get("message") is None:
            self._saw(Spelling.OLD_PROTO)
            status["message"] = status["update"]
        if status.get("message") is not None:
            status["message"] = self._message(status["message"])

    def _message(self, message: Any) -> Any:
        if type(message) is not dict:
            return {"parts": [{"text": message}]} if type(message) is str else message
        role = message.get("role")
        if type(role) is str and role not in ROLES:
            message["role"] = role_named(role)
        if not message.get("parts"):
            message = self._without_parts(message)
        self._parts_of(message)
        return message

    def _without_parts(self, message: Json) -> Json:
        content = message.get("content")
        if type(content) is not list:
            return parts_of_odd_message(message)
        self._saw(Spelling.OLD_PROTO)
        message["parts"] = content
        metadata = message.get("metadata")
        if type(metadata) is dict and type(metadata.get(REFERENCES)) is list:
            message["referenceTaskIds"] = metadata.pop(REFERENCES)
            message["metadata"] = metadata or None
        return message

    def _parts_of(self, owner: Json) -> None:
        parts = owner.get("parts")
        if type(parts) is not list:
            return
        for part in parts:
            if type(part) is not dict or len(part) != 1 or "text" not in part:
                owner["parts"] = [self._part(part) for part in parts]
                return

    def _part(self, part: Any) -> Any:
        if type(part) is not dict:
            return {"text": part} if type(part) is str else part
        if is_tagged(part):
            self._saw(Spelling.TAGGED)
        elif not self._old_proto and self._asked is Spelling.CURRENT and is_current(part):
            return part
        if has_proto_bytes(part):
            self.proto_files = True
        return read_part(part, self._old_proto)


def _name_task(update: Json) -> None:
    update["taskId"] = first(update, "task_id", "id")


def _has_parts(artifact: Json) -> bool:
    return type(artifact.get("parts")) is list


def _is_indexed(artifact: Json) -> bool:
    """Whether it has the shape of 0.1."""
    parts = artifact.get("parts")
    has_typed_part = type(parts) is list and any(type(part) is dict and "type" in part for part in parts[:1])
    return has_typed_part or "index" in artifact


_RESPELL: dict[str, Callable[[ReplyReader, Json], Json]] = {
    "task": ReplyReader._task,
    "message": ReplyReader._message,
    "status_update": ReplyReader._status_update,
    "artifact_update": ReplyReader._artifact_update,
}

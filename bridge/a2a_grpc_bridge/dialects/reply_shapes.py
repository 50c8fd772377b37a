"""Tells what a reply is where 1.0's wrapper does not, and reads the results that hold no task."""

from typing import Any

from a2a_grpc import service as s
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.cards_up import card_up
from a2a_grpc_bridge.dialects.errors_up import read_error
from a2a_grpc_bridge.dialects.spellings import WRAPPERS, Spelling, first, payload_named, state_named

_OF_A_TASK = ("artifacts", "history")
_OF_AN_UPDATE = ("final", "taskId", "task_id")
_OF_A_MESSAGE = ("messageId", "message_id", "role", "parts", "kind", "metadata", "taskId", "contextId", "extensions")
_CONFIGS = "/pushNotificationConfigs/"


def bare_payload(result: Json) -> tuple[str, Json] | None:
    """The member of a `StreamResponse` that a result is, and its JSON. None for a kind that we do not know."""
    kind = result.get("kind")
    if "error" in (kind, result.get("type")):
        raise read_error(result.get("error") or result, 200)
    tagged = payload_named(kind or result.get("type"))
    if kind and not tagged:
        return None
    shaped = _by_shape(result)
    if shaped:
        return tagged or shaped, result
    for key, payload in WRAPPERS.items():
        inner = result.get(key)
        if type(inner) is dict and (tagged or _by_shape(inner)):
            return payload, inner
    # `type` is anyone's word, so it only chooses between the kinds that the shape allows.
    return (tagged, result) if kind and tagged else None


def _by_shape(result: Json) -> str | None:
    status = result.get("status")
    if type(result.get("artifact")) is dict:
        return "artifact_update"
    is_foreign = "type" in result and not payload_named(result["type"])
    if (type(status) is dict and "state" in status) or (state_named(status) and not is_foreign):
        is_update = "id" not in result or first(result, *_OF_AN_UPDATE) is not None
        return "status_update" if is_update and first(result, *_OF_A_TASK) is None else "task"
    if "role" in result or type(result.get("parts")) is list:
        return "message"
    return None


def parts_of_odd_message(message: Json) -> Json:
    """A message with no parts. It may be empty, or hold what it has to say under a key of the agent's own."""
    said = message.get("content") or message.get("text") or message.get("error")
    if type(said) is str:
        return message | {"parts": [{"text": said}]}
    if type(message.get("content")) is dict:
        return message | {"parts": [message["content"]]}
    if message and message.keys().isdisjoint((*_OF_A_MESSAGE, "task_id", "context_id", "referenceTaskIds")):
        return {"parts": [{"data": message}]}
    return message


def other_result(operation: s.AnyOperation, result: Any, asked: Spelling) -> Any:
    """1.0's JSON for a card, a webhook's config, or a list of those."""
    if result is None:
        return {}
    if operation is s.EXTENDED_CARD:
        is_current = asked is Spelling.CURRENT and type(result) is dict and "supportedInterfaces" in result
        return result if is_current else card_up(result)
    if operation is not s.LIST_PUSH:
        return _push_config(result)
    page = {"configs": result} if type(result) is list else result
    if type(page) is dict and type(page.get("configs")) is list:
        page["configs"] = [_push_config(config) for config in page["configs"]]
    return page


def _push_config(old: Any) -> Any:
    if type(old) is not dict:
        return old
    config = old
    inner = first(old, "pushNotificationConfig", "push_notification_config")
    if type(inner) is dict:
        named_task, _, named_config = str(old.get("name") or "").removeprefix("tasks/").partition(_CONFIGS)
        task_id = first(old, "taskId", "task_id", "id") or named_task
        # A config with no id is read back by its task's.
        config = inner | {"taskId": task_id, "id": inner.get("id") or named_config or task_id}
    authentication = config.get("authentication")
    if type(authentication) is dict and type(authentication.get("schemes")) is list:
        authentication.setdefault("scheme", next(iter(authentication["schemes"]), None))
    return config

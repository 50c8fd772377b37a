"""The words in which the generations spell one thing, each with its name in 1.0."""

from enum import Enum
from typing import Any

from a2a_grpc import types as t
from a2a_grpc_bridge.codec import Json


class Spelling(Enum):
    """A family of JSON shapes."""

    CURRENT = "1.0"
    TAGGED = "0.3 or older"
    """Bare objects with a `kind` or a `type`, and states in lower case."""
    OLD_PROTO = "the 0.3 proto"
    """Wrapped as in 1.0, with `content`, `fileWithBytes`, and data inside `data`."""


STATES = frozenset(t.TaskState.keys())
ROLES = frozenset(t.Role.keys())
# The keys that an event may be wrapped in.
WRAPPERS = {
    "task": "task",
    "message": "message",
    "msg": "message",
    "statusUpdate": "status_update",
    "status_update": "status_update",
    "artifactUpdate": "artifact_update",
    "artifact_update": "artifact_update",
}
# No word of ours is longer, so a longer one is not worth taking apart.
_LONGEST_WORD = 40
_SEPARATORS = str.maketrans("", "", "-_. ")


def _letters(word: Any) -> str:
    """A word without its case and separators, so that `input-required` and `INPUT_REQUIRED` are one."""
    if type(word) is not str or len(word) > _LONGEST_WORD:
        return ""
    return word.lower().translate(_SEPARATORS)


_STATES = {_letters(name).removeprefix("taskstate"): name for name in STATES}
_STATES |= {"cancelled": "TASK_STATE_CANCELED", "unknown": "TASK_STATE_UNSPECIFIED"}
_ROLES = {"user": "ROLE_USER", "agent": "ROLE_AGENT", "assistant": "ROLE_AGENT"}
_KINDS = {
    "task": "task",
    "message": "message",
    **dict.fromkeys(("status", "statusupdate", "taskstatusupdate"), "status_update"),
    **dict.fromkeys(("artifact", "artifactupdate", "taskartifactupdate"), "artifact_update"),
}


def state_named(word: Any) -> str | None:
    return _STATES.get(_letters(word).removeprefix("taskstate"))


def role_named(word: Any) -> str | None:
    return _ROLES.get(_letters(word).removeprefix("role"))


def payload_named(kind: Any) -> str | None:
    """The member of a `StreamResponse` that an event's tag stands for."""
    return _KINDS.get(_letters(kind).removesuffix("event"))


def first(data: Json, *keys: str) -> Any:
    """The value under the first of these keys that has one."""
    for key in keys:
        value = data.get(key)
        if value is not None:
            return value
    return None

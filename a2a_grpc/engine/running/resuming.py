"""What a resumable turn leaves in the store, so that another process can run it again."""

import json
from base64 import b64decode, b64encode
from dataclasses import dataclass

from google.protobuf.message import Message

from a2a_grpc import types as t
from a2a_grpc.service import Call, Caller
from a2a_grpc.task.fold import Fold

MAX_TRIES = 5
"""How often a turn is run again with no new value saved. A run that a shutdown ends does not count."""
TRIES = "tries"
"""The key of that count in a task's notes."""


@dataclass(frozen=True, slots=True)
class Beginning:
    """How a turn began."""

    request: t.SendMessageRequest
    call: Call
    answering: t.TaskStatus | None = None


def write_beginning(request: t.SendMessageRequest, call: Call, fold: Fold) -> bytes:
    """Leaves out every credential: headers, claims, the certificate, a webhook's. The message is in the history."""
    rest = t.SendMessageRequest(tenant=request.tenant)
    if request.HasField("metadata"):
        rest.metadata.CopyFrom(request.metadata)
    if request.HasField("configuration"):
        rest.configuration.CopyFrom(request.configuration)
        rest.configuration.ClearField("task_push_notification_config")
    caller = call.caller
    facts = {
        "request": _text(rest),
        "message": len(fold.task.history) - 1,
        "answering": _text(fold.answered) if fold.answered else None,
        "name": caller.name,
        "scheme": caller.scheme,
        "scopes": sorted(caller.scopes),
        "extensions": call.extensions,
        "activated": call.activated,
        "version": call.version,
        "transport": call.transport,
    }
    return json.dumps(facts).encode()


def read_beginning(data: bytes, task: t.Task) -> Beginning:
    facts = json.loads(data)
    request = t.SendMessageRequest.FromString(b64decode(facts["request"]))
    request.message.CopyFrom(task.history[facts["message"]])
    call = Call(
        caller=Caller(facts["name"], frozenset(facts["scopes"]), facts["scheme"]),
        extensions=tuple(facts["extensions"]),
        activated=tuple(facts["activated"]),
        version=facts["version"],
        transport=facts["transport"],
    )
    answering = t.TaskStatus.FromString(b64decode(facts["answering"])) if facts["answering"] else None
    return Beginning(request, call, answering)


def _text(message: Message) -> str:
    return b64encode(message.SerializeToString()).decode()

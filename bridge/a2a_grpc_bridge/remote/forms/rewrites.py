"""Other ways to write a request, for agents that cannot read their own dialect's. Each habit is a row.

A row is tried only when the agent's refusal has words that call for it. A request that an agent read and turned down
must not come back in a shape that it would read as something else.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects import V03
from a2a_grpc_bridge.dialects.spellings import Spelling
from a2a_grpc_bridge.dialects.v03 import file_down
from a2a_grpc_bridge.remote.bindings.base import Dialect
from a2a_grpc_bridge.remote.forms.refusals import words_of

ABOUT_A_TASK: tuple[s.AnyOperation, ...] = (s.GET, s.CANCEL, s.SUBSCRIBE)
# Not as a key, where it only quotes the request.
_QUOTED_FIELD = r"[\"'`](raw|file|kind)[\"'`](?!:)"
_INVALID = r"(?=.*(valid|require|missing|unknown|expected|must |unmarshal|deserializ))"


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    notice: str
    operations: tuple[s.AnyOperation, ...]
    spellings: tuple[Spelling, ...]
    words: str
    """A pattern for the refusals that call for it."""
    apply: Callable[[Json, Any, str], Json]
    """From the JSON as the dialect wrote it, the request, and the context of its task."""
    for_files: bool = False
    """It changes only files, so only a send with a file can prove that it is not needed."""
    despite_error_info: bool = False
    """It is harmless enough to try on an agent that names its errors as 1.0 asks, and so reads 1.0's shapes."""

    def fits(self, dialect: Dialect, operation: s.AnyOperation, request: Any) -> bool:
        if operation not in self.operations or dialect.spelling not in self.spellings:
            return False
        return not self.for_files or has_file(request)

    def is_called_for(self, error: e.A2AError) -> bool:
        if error.typed and not self.despite_error_info:
            return False
        return bool(re.search(self.words, words_of(error), re.IGNORECASE | re.DOTALL))


def has_file(request: t.SendMessageRequest) -> bool:
    return any(part.WhichOneof("content") in ("raw", "url") for part in request.message.parts)


def _each_part(change: Callable[[Json], Json]) -> Callable[[Json, Any, str], Json]:
    def apply(params: Json, _: Any, __: str) -> Json:
        params["message"]["parts"] = [change(part) for part in params["message"].get("parts", ())]
        return params

    return apply


def _old_file(part: Json) -> Json:
    return V03(upstream=True).part_down(part) if "raw" in part or "url" in part else part


def _both_files(part: Json) -> Json:
    return part | {"kind": "file", "file": file_down(part)} if "raw" in part or "url" in part else part


def _old_message(params: Json, request: Any, _: str) -> Json:
    return params | {"message": V03(upstream=True).message_down(codec.encode(request.message))}


WITH_CONTEXT = Rewrite(
    notice="reads and cancels carry the task's contextId, which the agent needs",
    operations=ABOUT_A_TASK,
    spellings=tuple(Spelling),
    words=r"context[ _]?id",
    apply=lambda params, _, context_id: params | {"contextId": context_id} if context_id else params,
    despite_error_info=True,
)
REWRITES = (
    Rewrite(
        notice="files are sent in the shape of 0.3, which is the one that the agent takes",
        operations=s.SENDS,
        spellings=(Spelling.CURRENT,),
        words=rf"(unsupported|unknown|invalid|unrecognized) (message )?part\b|part (type|kind)|{_QUOTED_FIELD}",
        apply=_each_part(_old_file),
        for_files=True,
    ),
    Rewrite(
        notice="files are sent in the shapes of both 1.0 and 0.3, since the agent refuses 1.0's alone",
        operations=s.SENDS,
        spellings=(Spelling.CURRENT,),
        words=rf"invalid param|validation|^{_INVALID}.*\b(parts?|file)\b",
        apply=_each_part(_both_files),
        for_files=True,
    ),
    Rewrite(
        notice="messages are sent as 0.3's JSON-RPC spells them, which is how the agent takes them",
        operations=s.SENDS,
        spellings=(Spelling.CURRENT, Spelling.OLD_PROTO),
        words=rf"^{_INVALID}.*(\b(kind|role|ROLE_USER|discriminator)\b|\bparts\b(?![.\[]))",
        apply=_old_message,
    ),
    Rewrite(
        notice="parts are tagged with type as well as kind, which the agent needs",
        operations=s.SENDS,
        spellings=(Spelling.TAGGED,),
        words=rf"^{_INVALID}.*([\"'`.]type\b(?![\"']:)|part type)",
        apply=_each_part(lambda part: part | {"type": part["kind"]}),
    ),
    WITH_CONTEXT,
)

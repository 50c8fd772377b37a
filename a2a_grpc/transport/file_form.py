"""How an agent on the 0.3 proto holds a file: as its own bytes, or as base64 text. The wire does not say which."""

import base64
import binascii
import logging
from collections.abc import Iterator
from typing import Any

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidAgentResponseError
from a2a_grpc.transport.v03 import FileBytes

logger = logging.getLogger("a2a_grpc")
DESCRIPTIONS: dict[FileBytes, str] = {"base64": "base64 text", "raw": "their own bytes"}


class FileForm:
    """The form that was stated, or else a guess, which stands until a file disproves it."""

    def __init__(self, stated: FileBytes | None = None) -> None:
        self._stated = stated
        self.start_over("base64")

    def start_over(self, guess: FileBytes) -> None:
        self.form: FileBytes = self._stated or guess
        self.is_guess = self._stated is None
        self._warned = False

    @property
    def is_proven(self) -> bool:
        return not (self.is_guess or self._stated)

    @property
    def caveat(self) -> str:
        advice = "upstream_file_bytes settles it"
        return f"it is a guess that the agent holds files as {DESCRIPTIONS[self.form]}, as 0.3 does not say; {advice}"

    def wrap(self, request: Any) -> Any:
        """The request, or a copy with its files in the agent's form."""
        if not isinstance(request, t.SendMessageRequest) or not any(_files(request)):
            return request
        self._warn()
        if self.form == "raw":
            return request
        wrapped = t.SendMessageRequest()
        wrapped.CopyFrom(request)
        for part in _files(wrapped):
            part.raw = base64.b64encode(part.raw)
        return wrapped

    def unwrap(self, reply: Any) -> None:
        """Gives the files in a reply their own bytes, in place."""
        if self.form == "raw" and not self.is_guess:
            return
        files = list(_files(reply))
        if not files:
            return
        try:
            contents = [base64.b64decode(part.raw, validate=True) for part in files]
        except binascii.Error:
            self._prove_raw()
            return
        self._warn()
        if self.form == "base64":
            for part, content in zip(files, contents, strict=True):
                part.raw = content

    def _prove_raw(self) -> None:
        if self._stated:
            advice = "for a file's own bytes, set upstream_file_bytes to raw"
            raise InvalidAgentResponseError(f"a file in the agent's reply is not base64 text; {advice}")
        self.form = "raw"
        self.is_guess = False
        logger.info("the agent sent a file that is not base64 text, so files are exchanged as their own bytes")

    def _warn(self) -> None:
        if self.is_guess and not self._warned:
            self._warned = True
            logger.warning("%s", self.caveat)


# The members of each message that lead to parts.
_HOLDERS: dict[type, tuple[str, ...]] = {
    t.SendMessageRequest: ("message",),
    t.SendMessageResponse: ("task", "message"),
    t.StreamResponse: ("task", "message", "status_update", "artifact_update"),
    t.TaskStatusUpdateEvent: ("status",),
    t.TaskArtifactUpdateEvent: ("artifact",),
    t.TaskStatus: ("message",),
    t.Task: ("status",),
}


def _files(message: Any) -> Iterator[t.Part]:
    """The parts within a request or a reply that hold bytes."""
    if isinstance(message, t.Message | t.Artifact):
        yield from (part for part in message.parts if part.HasField("raw"))
        return
    for name in _HOLDERS.get(type(message), ()):
        if message.HasField(name):
            yield from _files(getattr(message, name))
    if isinstance(message, t.Task):
        for owner in (*message.history, *message.artifacts):
            yield from _files(owner)

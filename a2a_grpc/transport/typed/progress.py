"""Turns a task's events into a typed stream's progress, with each chunk once, also after a break."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError
from a2a_grpc.skills.extensions import matches
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.states import STOPPED
from a2a_grpc.values import text_of

CURSOR = "a2a-cursor"
# A cursor keeps its place in this many artifacts, those that grew last. It takes the older ones for complete.
MAX_OPEN_ARTIFACTS = 32
_CURSOR = re.compile(rf"[0-9]{{1,9}}(-[0-9]{{1,9}}\.[0-9]{{1,12}}\.[0-9]{{1,9}}){{0,{MAX_OPEN_ARTIFACTS}}}")


class Place(NamedTuple):
    """How far into an artifact something is."""

    letters: int = 0
    values: int = 0


class Cursor:
    """What a caller has been given. Artifacts are counted in the order in which the task has them."""

    def __init__(self, text: str) -> None:
        if text and not _CURSOR.fullmatch(text):
            raise InvalidParamsError.at(CURSOR, "must be the cursor of an event, unchanged")
        begun, *places = (text or "0").split("-")
        self.begun = int(begun)
        self.places: dict[int, Place] = {}
        """The latest comes last."""
        for place in places:
            index, letters, values = map(int, place.split("."))
            self.places[index] = Place(letters, values)

    def move(self, index: int, place: Place) -> None:
        self.places.pop(index, None)
        self.places[index] = place
        self.begun = max(self.begun, index + 1)

    def __str__(self) -> str:
        latest = list(islice(reversed(self.places.items()), MAX_OPEN_ARTIFACTS))
        places = [f"{index}.{place.letters}.{place.values}" for index, place in reversed(latest)]
        return "-".join([str(self.begun), *places])


class Reporter:
    def __init__(self, kind: Any, output_type: str, cursor: Cursor) -> None:
        """`kind` is the class of the stream's events."""
        self._kind = kind
        self._output_type = output_type
        self._cursor = cursor
        self._indexes: dict[str, int] = {}
        self._ends: dict[int, Place] = {}
        self._status: t.TaskStatus | None = None

    def before(self, fold: Fold, event: t.StreamResponse) -> None:
        """An artifact that is replaced is told from its beginning again, unless it has only grown."""
        update = event.artifact_update
        old = None if update.append else fold.artifact(update.artifact.artifact_id)
        if old is None or not event.HasField("artifact_update"):
            return
        old_values = self._values(old.parts)
        kept_text = text_of(update.artifact.parts, "").startswith(text_of(old.parts, ""))
        if not (kept_text and self._values(update.artifact.parts)[: len(old_values)] == old_values):
            self._cursor.move(self._indexes[old.artifact_id], Place())

    def after(self, fold: Fold, event: t.StreamResponse) -> Iterator[Any]:
        """The news in an event that has been folded."""
        if event.HasField("artifact_update"):
            update = event.artifact_update
            yield from self._of_artifact(fold, update.artifact, update.append)
            return
        status = fold.task.status
        # The first event names the task. After that, how it stopped is told by the result or the status.
        if self._status is None or (status != self._status and fold.state not in STOPPED):
            self._status = t.TaskStatus.FromString(status.SerializeToString())
            said = () if fold.state in STOPPED else status.message.parts
            yield self._event(fold, self._values(said), text=text_of(said))
        for artifact in event.task.artifacts:
            yield from self._of_artifact(fold, artifact, appended=False)

    def _values(self, parts: Iterable[t.Part]) -> list[t.Part]:
        """The result's own part is left for the result."""
        return [part for part in parts if part.HasField("data") and not matches(part.media_type, self._output_type)]

    def _of_artifact(self, fold: Fold, artifact: t.Artifact, appended: bool) -> Iterator[Any]:
        cursor = self._cursor
        index = self._indexes.setdefault(artifact.artifact_id, len(self._indexes))
        text = text_of(artifact.parts, "")
        values = self._values(artifact.parts)
        start = self._ends.get(index, Place()) if appended else Place()
        end = Place(start.letters + len(text), start.values + len(values))
        self._ends[index] = end
        given = cursor.places.setdefault(index, end if index < cursor.begun else Place())
        text = text[max(given.letters - start.letters, 0) :]
        values = values[max(given.values - start.values, 0) :]
        if text or values:
            cursor.move(index, Place(max(given.letters, end.letters), max(given.values, end.values)))
            yield self._event(fold, values, chunk=text, artifact_id=artifact.artifact_id)

    def _event(self, fold: Fold, values: Sequence[t.Part], **fields: str) -> Any:
        state = state_text(fold.state)
        named = {"task_id": fold.task_id, "context_id": fold.context_id, "state": state, "cursor": str(self._cursor)}
        event = self._kind(progress=named | fields)
        for part in values:
            event.progress.data.add().MergeFromString(part.data.SerializeToString())
        return event


def state_text(state: t.TaskState.ValueType) -> str:
    return t.TaskState.Name(state if state in t.TaskState.values() else t.TASK_STATE_UNSPECIFIED)

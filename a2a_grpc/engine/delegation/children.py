"""Remembers a resumable turn's children in its task's notes, so that its next run can find each one again."""

import os
from collections.abc import Iterable, Sequence
from itertools import count

from a2a_grpc import types as t
from a2a_grpc.values import digest, fill_part

# A note is one of these, and the child's task id. A child is saved if it had returned when the executor last saved.
_UNSAVED = "unsaved "
_SAVED = "saved "


def job_of(names: Iterable[str], content: Sequence[object]) -> str:
    return digest(*names, *map(_as_bytes, content))


def _as_bytes(item: object) -> bytes:
    if isinstance(item, os.PathLike):
        return os.fsencode(item)
    if isinstance(item, t.Message):  # Its id may be new in each run.
        return b"".join(map(_as_bytes, item.parts))
    part = t.Part()
    fill_part(part, item)
    return part.SerializeToString(deterministic=True)


class Children:
    """A child's name is its job, and a number that tells apart the children with one job."""

    def __init__(self, notes: dict[str, str]) -> None:
        self._notes = notes
        self._taken: set[str] = set()
        self._returned: list[str] = []
        self._is_past_the_save = False

    def name_for(self, job: str) -> str:
        """A resumed executor may repeat what came before its last save, or skip it. The same job is then new work."""
        names = (f"child {job} {number}" for number in count())
        free = (name for name in names if name not in self._taken)
        name = next(free)
        if self._is_saved(name):
            later = next(name for name in free if not self._is_saved(name))
            if self._is_past_the_save or later in self._notes:
                name = later
        if not self._is_saved(name):
            self._is_past_the_save = True
        self._taken.add(name)
        return name

    def _is_saved(self, name: str) -> bool:
        return self._notes.get(name, "").startswith(_SAVED)

    def task_id(self, name: str) -> str | None:
        return self._notes[name].partition(" ")[2] if name in self._notes else None

    def note_sent(self, name: str, task_id: str) -> None:
        self._notes[name] = _UNSAVED + task_id

    def note_returned(self, name: str) -> None:
        self._returned.append(name)

    def note_save(self) -> None:
        for name in self._returned:
            task_id = self.task_id(name)
            if task_id:  # A plain reply has none.
                self._notes[name] = _SAVED + task_id
        self._returned.clear()

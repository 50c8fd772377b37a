"""Remembers a resumable turn's children in its task's records, so that its next run can find each one again."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from a2a_grpc import types as t
from a2a_grpc.engine.running.run import Run
from a2a_grpc.values import digest, fill_part

# A record is one of these, and the child's task id. A child is saved if it had returned when the executor last saved.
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


class Child(NamedTuple):
    name: str
    """Its job, and a number that tells apart the children with one job."""
    task_id: str = ""
    """If an earlier run has sent it."""
    is_saved: bool = False


class Children:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._next: Counter[str] = Counter()
        """For each job, the least number that this run has neither taken nor passed over."""
        self._first_unsaved: Counter[str] = Counter()
        self._returned: list[Child] = []
        self._is_past_the_save = False
        self._in_order = asyncio.Lock()

    async def take(self, job: str) -> Child:
        """A resumed executor may repeat what came before its last save, or skip it. The same job is then new work."""
        async with self._in_order:
            number = self._next[job]
            child = await self._load(job, number)
            if child.is_saved:
                later_number, later = await self._unsaved_after(job, number)
                if self._is_past_the_save or later.task_id:
                    number = later_number
                    child = later
            if not child.is_saved:
                self._is_past_the_save = True
            self._next[job] = number + 1
            return child

    async def _unsaved_after(self, job: str, saved: int) -> tuple[int, Child]:
        number = max(saved + 1, self._first_unsaved[job])
        while (child := await self._load(job, number)).is_saved:
            number += 1
        self._first_unsaved[job] = number
        return number, child

    async def _load(self, job: str, number: int) -> Child:
        name = f"child {job} {number}"
        record = await self._run.load_record(name) if self._run.resumed else None
        if record is None:
            return Child(name)
        return Child(name, record.partition(" ")[2], record.startswith(_SAVED))

    def note_sent(self, name: str, task_id: str) -> None:
        self._run.keep_record(name, _UNSAVED + task_id)

    def note_returned(self, child: Child) -> None:
        if not child.is_saved:
            self._returned.append(child)

    def note_save(self) -> None:
        for child in self._returned:
            self._run.keep_record(child.name, _SAVED + child.task_id)
        self._returned.clear()

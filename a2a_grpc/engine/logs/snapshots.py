"""When a task that has stopped is worth storing whole. A snapshot only spares its readers the events before it."""

from dataclasses import dataclass

from a2a_grpc.limits import MIB
from a2a_grpc.task.states import FINISHED, State

_GROWTH = 4
"""A waiting task is stored again once it has grown by this part, so all its snapshots together grow as it does."""
_SMALL_TASK = 8 * 1024
_LARGE_TAIL = 4 * MIB
_FEW_EVENTS = 16


@dataclass(slots=True)
class Base:
    """A log as it was at its last snapshot."""

    version: int = 0
    size: int = 0


def is_snapshot_due(base: Base, state: State, version: int, size: int) -> bool:
    tail = size - base.size
    is_mostly_files = tail >= _LARGE_TAIL and version - base.version <= _FEW_EVENTS
    if is_mostly_files and (state in FINISHED or not base.version):
        return False  # The events are as quick to read, and making a snapshot takes two more copies of each file.
    return state in FINISHED or size <= _SMALL_TASK or tail * _GROWTH >= base.size

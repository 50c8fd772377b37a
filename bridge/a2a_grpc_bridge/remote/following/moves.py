"""The follower's state machine.

    STREAMING ── closes or breaks ──> POLLING ──> REJOINING ── no stream to be had ──> READING
        ^                                ^            │                                   │
        └────────── joined ──────────────┼────────────┘                                   │
                                         └───────────── still running, or unreachable ────┘

Any phase that sees the turn stop leads to SETTLING, and then to DONE. Any that fails for good leads to GAVE_UP.
Rejoining is tried before reading, because a subscription begins with the task and so is a read as well.
"""

from enum import Enum, auto


class Phase(Enum):
    STREAMING = auto()
    """Taking events from the reply to a send, or from a subscription."""
    POLLING = auto()
    """Pausing before the next look at the task."""
    REJOINING = auto()
    """Asking for a stream of the task."""
    READING = auto()
    """Asking for the task itself."""
    SETTLING = auto()
    """The turn has stopped. Making sure that its answer is in hand before the ending is told."""
    DONE = auto()
    GAVE_UP = auto()


class Signal(Enum):
    """What a phase found."""

    RUNNING = auto()
    STOPPED = auto()
    CLOSED = auto()
    """The stream is over, or none is to be had."""
    BROKE = auto()
    """The agent is out of reach, in a way that may pass."""
    DUE = auto()
    OVER = auto()
    """There is nothing more to tell, or nobody to tell it to."""
    FAILED = auto()


ENDS = frozenset({Phase.DONE, Phase.GAVE_UP})
MOVES: dict[tuple[Phase, Signal], Phase] = {
    (Phase.STREAMING, Signal.RUNNING): Phase.STREAMING,
    (Phase.STREAMING, Signal.STOPPED): Phase.SETTLING,
    (Phase.STREAMING, Signal.CLOSED): Phase.POLLING,
    (Phase.STREAMING, Signal.BROKE): Phase.POLLING,
    (Phase.STREAMING, Signal.OVER): Phase.DONE,
    (Phase.POLLING, Signal.DUE): Phase.REJOINING,
    (Phase.POLLING, Signal.OVER): Phase.DONE,
    (Phase.REJOINING, Signal.RUNNING): Phase.STREAMING,
    (Phase.REJOINING, Signal.STOPPED): Phase.SETTLING,
    (Phase.REJOINING, Signal.CLOSED): Phase.READING,
    (Phase.READING, Signal.RUNNING): Phase.POLLING,
    (Phase.READING, Signal.BROKE): Phase.POLLING,
    (Phase.READING, Signal.STOPPED): Phase.SETTLING,
    (Phase.SETTLING, Signal.RUNNING): Phase.STREAMING,  # The wait that it showed was the previous turn's.
    (Phase.SETTLING, Signal.OVER): Phase.DONE,
    **{(phase, Signal.FAILED): Phase.GAVE_UP for phase in Phase if phase not in ENDS},
}

"""What an engine holds one agent's turns and tasks to."""

from dataclasses import dataclass

from a2a_grpc.limits import Limits


@dataclass(frozen=True, slots=True)
class Rules:
    limits: Limits | None = None
    """Only those on turns are read. With them, an agent has slots and a queue of its own; without, the server's."""
    retention: float | None = None
    waiting_timeout: float | None = None
    turn_timeout: float | None = None
    """Without it, that of `limits`, or else the server's."""

    @property
    def own_turn_timeout(self) -> float | None:
        return self.turn_timeout or (self.limits.turn_timeout if self.limits else None)

"""What is known of how an agent behaves."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field

logger = logging.getLogger("a2a_grpc")


class Noticed:
    """The repairs that an agent has needed, for `probe --send` and the debug log. Each is a fixed sentence of ours."""

    def __init__(self) -> None:
        self._repairs: dict[str, None] = {}

    def add(self, repair: str) -> None:
        if repair not in self._repairs:
            self._repairs[repair] = None
            logger.debug("repaired: %s", repair)

    def __iter__(self) -> Iterator[str]:
        return iter(self._repairs)


@dataclass(frozen=True)
class Habits:
    """What discovery has learned about an agent, without changing anything in it."""

    trusted: bool
    """It answered a probe exactly as 1.0 says, so it is left to enforce the rules of tasks itself."""
    streams: bool
    reads: bool = True
    """It has GetTask, as far as a probe can tell."""
    names_tasks: bool = False
    """The caller chooses task ids."""
    stream_only: bool = False
    """Its plain send drops parts, and its stream does not."""
    noticed: Noticed = field(default_factory=Noticed, compare=False)

"""What the outbox asks of whatever reaches receivers."""

import random
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from a2a_grpc import types as t
from a2a_grpc.generations import Generation
from a2a_grpc.service import PushConfig

_DOUBLES_UP_TO = 16
_PART_OF_OUTAGE = 4
_JITTER = 1.25
LONGEST_DELAY = 600


@dataclass(frozen=True, slots=True)
class Delivery:
    id: str
    """The same on every attempt, so that a receiver can drop repeats."""
    config: PushConfig
    generation: Generation
    payload: t.StreamResponse | t.Task
    caller: str
    agent: str = ""


class Verdict(Enum):
    TAKEN = auto()
    REFUSED = auto()
    """The host answered, so its other addresses may work."""
    UNREACHABLE = auto()
    THROTTLED = auto()
    """The host wants nothing for a while."""
    GONE = auto()
    """The address wants nothing ever again."""


@dataclass(frozen=True, slots=True)
class Attempt:
    verdict: Verdict
    problem: str = ""
    """For the log, so it holds no part of the config."""
    retry_after: float = 0


@dataclass(frozen=True, slots=True)
class Retries:
    give_up_after: float
    first_delay: float = 1

    def delay(self, failing_for: float) -> float:
        """Doubles at first. Later it is a part of the outage, so a receiver that is soon back is soon served."""
        doubled = min(failing_for + self.first_delay, _DOUBLES_UP_TO * self.first_delay)
        delay = max(doubled, failing_for / _PART_OF_OUTAGE)
        return min(delay, LONGEST_DELAY / _JITTER) * random.uniform(1, _JITTER)


class Notifier(Protocol):
    retries: Retries

    async def check(self, url: str, field: str, caller: str) -> None:
        """Raises `InvalidParamsError` for an address that will not be called."""

    async def deliver(self, delivery: Delivery) -> Attempt:
        """Makes one attempt, within a time-out."""

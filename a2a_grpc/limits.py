"""The limits that a server enforces, with defaults above real use."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from a2a_grpc.budget import Budget
from a2a_grpc.memory import allowed_bytes
from a2a_grpc.values import MAX_NESTING as MAX_NESTING

MIB = 1024 * 1024
# Ids are indexed, and PostgreSQL's index rows end at 2,704 bytes.
MAX_ID_BYTES = 1000
MAX_WEBHOOKS = 100
MAX_METADATA_SIZE = 64 * 1024
# What a gRPC client takes unless it is told otherwise.
STOCK_GRPC_MESSAGE_SIZE = 4 * MIB
USUAL_BUDGET = 1024 * MIB
# The part of the process's memory that the budget may be by default.
_MEMORY_PART = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """All the parts of a server share the budget in these, so it makes them once, and any others with `but`."""

    max_message_size: int = 64 * MIB
    max_parts: int = 10_000
    max_task_size: int = 256 * MIB
    max_buffered_bytes: int | None = None
    """By default it follows the two sizes above, as far as the process's memory allows."""
    max_streams: int = 20_000
    max_rate: int = 50_000
    request_timeout: float = 60
    max_turns: int = 20_000
    max_turns_per_caller: int | None = None
    """By default a lone caller may have every turn, and one of several most of them."""
    max_queued_turns: int = 10_000
    turn_timeout: float = 3600
    max_open_calls: int = field(init=False, repr=False)
    """One caller's calls that wait for their single reply: enough for all its turns, and a reader beside each."""
    budget: Budget = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        wanted = max(USUAL_BUDGET, 16 * self.max_message_size, 4 * self.max_task_size)
        size = self.max_buffered_bytes or min(wanted, allowed_bytes() // _MEMORY_PART)
        object.__setattr__(self, "budget", Budget(size))
        object.__setattr__(self, "max_open_calls", self.max_turns + self.max_queued_turns + self.max_streams)

    def but(self, changes: Mapping[str, Any]) -> "Limits":
        """These limits with some changed, for one agent or after a reload. They draw on the same budget."""
        changed = replace(self, **changes)
        object.__setattr__(changed, "budget", self.budget)
        return changed

    def turns_of_one_caller(self, *, alone: bool) -> int:
        """How many turns one caller may have running. By default, one who is not alone leaves a quarter to the rest."""
        if self.max_turns_per_caller:
            return self.max_turns_per_caller
        return self.max_turns if alone else self.max_turns - self.max_turns // 4

    @property
    def max_values(self) -> int:
        return self.values_in(self.max_message_size)

    @staticmethod
    def values_in(message_size: int) -> int:
        """JSON values in a request. One may take two bytes to send, and takes hundreds to hold."""
        return max(message_size // 64, 100_000)

"""The limits that a server enforces, with defaults above real use."""

from dataclasses import dataclass

MIB = 1024 * 1024
# Protobuf decodes 100 levels, a JSON object takes three, and a task's own fields take the rest.
MAX_NESTING = 30
# Ids are indexed, and PostgreSQL's index rows end at 2,704 bytes.
MAX_ID_BYTES = 1000
MAX_WEBHOOKS = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    max_message_size: int = 64 * MIB
    max_parts: int = 10_000
    max_task_size: int = 256 * MIB
    max_streams: int = 20_000
    max_rate: int = 50_000
    request_timeout: float = 60
    max_turns: int = 20_000
    max_queued_turns: int = 10_000
    turn_timeout: float = 3600

    @property
    def max_values(self) -> int:
        """JSON values in a request. One may take two bytes to send, and takes hundreds to hold."""
        return max(self.max_message_size // 64, 100_000)

"""What is known of how an agent behaves."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Habits:
    """What discovery has learned about an agent, without changing anything in it."""

    trusted: bool
    """It answered a probe exactly as 1.0 says, so it is left to enforce the rules of tasks itself."""
    streams: bool
    names_tasks: bool = False
    """The caller chooses task ids."""
    stream_only: bool = False
    """Its plain send drops parts, and its stream does not."""

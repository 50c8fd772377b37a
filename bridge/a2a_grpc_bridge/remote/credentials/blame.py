"""When an agent refuses a call's credentials: were they the bridge's own, or is the caller the one who can mend it?"""

from collections.abc import Collection
from dataclasses import dataclass

from a2a_grpc import errors as e
from a2a_grpc_bridge.remote.credentials.masking import SECRET_NAME


@dataclass(frozen=True, kw_only=True)
class Refused:
    """Each collection is of headers' names."""

    error: e.A2AError
    ours: Collection[str]
    callers: Collection[str]
    """Those that this caller sent and that were passed on."""
    passable: Collection[str]
    """Those that any caller could have passed on."""
    forwarded: Collection[str]
    """Those of them that the operator named."""
    ways_in: list[set[str]]
    """By the agent's card, any one of these is enough."""

    def is_our_fault(self) -> bool:
        if not self.passable:
            return True
        if self.ways_in:
            tried_another = any(name in way for way in self.ways_in for name in self.callers)
            return not tried_another and any(way.issubset(self.ours) for way in self.ways_in)
        asks_for_token = self.error.metadata.get(e.CHALLENGE, "").lower().startswith("bearer")
        if asks_for_token and "authorization" in self.passable:
            return False
        return _has_secret(self.ours) and not _has_secret([*self.callers, *self.forwarded])


def _has_secret(names: Collection[str]) -> bool:
    return any(map(SECRET_NAME.search, names))

"""Whether a store takes writes."""

import logging
from collections.abc import Callable

logger = logging.getLogger("a2a_grpc")


class Health:
    """A store keeps this up to date by itself, also while nobody calls it."""

    def __init__(self) -> None:
        self.ok = True
        self._watchers: list[Callable[[bool], object]] = []

    def watch(self, changed: Callable[[bool], object]) -> None:
        """Calls a function with `ok`, on the event loop, whenever that changes."""
        self._watchers.append(changed)

    def failed(self, cause: str) -> None:
        if self.ok:
            logger.error("the task store failed: %s", cause)
            self._become(False)

    def worked(self) -> None:
        if not self.ok:
            logger.warning("the task store works again")
            self._become(True)

    def _become(self, ok: bool) -> None:
        self.ok = ok
        for changed in self._watchers:
            changed(ok)

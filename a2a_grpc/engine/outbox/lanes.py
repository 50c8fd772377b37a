"""A sender needs room in two lanes: its caller's, and its receiver's, which is one host as one caller uses it.

No lane is shared between callers, so dead or slow receivers hold up only the caller who named them.
"""

import logging
from collections import OrderedDict
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from a2a_grpc.engine.outbox.notifier import Attempt, Verdict
from a2a_grpc.service import PushConfig
from a2a_grpc.store.base import Webhook
from a2a_grpc.values import digest

logger = logging.getLogger("a2a_grpc")
SENDERS_PER_CALLER = 500
SENDERS_PER_RECEIVER = 200
_FAILURES_UNTIL_DOWN = 3
REMEMBERED_LANES = 10_000
"""Lanes that are kept while no sender uses them. Without its lane, a webhook is still woken when it is due."""


class Lane:
    width = SENDERS_PER_CALLER

    def __init__(self, name: str) -> None:
        self.name = name
        self.senders = 0
        self.has_waiters = False
        """Webhooks may rest in the store until there is room here. Replicas wake each other's, so none can count."""
        self.opens_at = 0.0
        """Until then it has no room, whatever its senders do."""

    def room(self, now: float) -> int:
        return self.width - self.senders

    @property
    def has_memories(self) -> bool:
        return self.has_waiters


class Receiver(Lane):
    """After a few failures in a row it is down, and one webhook at a time finds out whether it is back."""

    width = SENDERS_PER_RECEIVER

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._failures = 0
        self._problems: set[str] = set()
        self._verdict = Verdict.TAKEN
        self._failed_at = 0.0
        self._quiet_until = 0.0

    def is_down(self, now: float) -> bool:
        return self._failures >= _FAILURES_UNTIL_DOWN or now < self._quiet_until

    def room(self, now: float) -> int:
        if not self.is_down(now):
            return super().room(now)
        return 0 if self.senders or now < self.opens_at else 1

    @property
    def has_memories(self) -> bool:
        return self.has_waiters or self._failures > 0 or self._quiet_until > 0

    def halts(self, webhook: Webhook, now: float) -> bool:
        """A host that refuses some addresses may well take one that has not failed."""
        if now < self._quiet_until:
            return True
        return self.is_down(now) and (webhook.failing_since > 0 or self._verdict is not Verdict.REFUSED)

    def takes_probe(self, webhook: Webhook, now: float, first_delay: float) -> bool:
        """A webhook that has not failed need not wait for the others' long delay."""
        if self.senders or now < self._quiet_until:
            return False
        return now >= (self.opens_at if webhook.failing_since else self._failed_at + first_delay)

    def succeeded(self, webhook: Webhook, now: float) -> None:
        if self._failures:
            logger.info("a webhook receiver takes deliveries again", extra={"task_id": webhook.key[1]})
        if now >= self._quiet_until:
            self._quiet_until = 0
        self._failures = 0
        self._problems.clear()
        self.opens_at = self._quiet_until

    def failed(self, webhook: Webhook, attempt: Attempt, now: float, delay: float) -> None:
        if attempt.problem not in self._problems:
            self._problems.add(attempt.problem)
            text = "a webhook attempt failed: %s; repeats at this receiver are not logged"
            logger.warning(text, attempt.problem, extra={"task_id": webhook.key[1]})
        self._failures += 1
        self._verdict = attempt.verdict
        self._failed_at = now
        if attempt.verdict is Verdict.THROTTLED:
            self._quiet_until = max(self._quiet_until, now + delay)
        self.opens_at = max(self._quiet_until, now + delay)


def caller_of(webhook: Webhook) -> str:
    """Format 1 recorded only the task's owner."""
    return webhook.caller or webhook.key[0]


class Lanes:
    def __init__(self) -> None:
        self._callers: WeakValueDictionary[str, Lane] = WeakValueDictionary()
        self._receivers: WeakValueDictionary[str, Receiver] = WeakValueDictionary()
        self._remembered: OrderedDict[Lane, None] = OrderedDict()

    def of(self, webhook: Webhook) -> tuple[Lane, Receiver]:
        caller = f"caller {caller_of(webhook)}"
        host = urlsplit(PushConfig.FromString(webhook.config).url).netloc.lower()
        receiver = digest(caller, host)
        return self._callers.setdefault(caller, Lane(caller)), self._receivers.setdefault(receiver, Receiver(receiver))

    def remember(self, lane: Lane) -> None:
        """Called when a lane has changed."""
        self._remembered.pop(lane, None)
        if lane.has_memories:
            self._remembered[lane] = None
        if len(self._remembered) > REMEMBERED_LANES:
            self._remembered.popitem(last=False)

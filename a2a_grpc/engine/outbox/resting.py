"""For how long a webhook rests, and when it is parked."""

from typing import NamedTuple

from a2a_grpc.engine.outbox.lanes import Lane, Receiver
from a2a_grpc.engine.outbox.notifier import LONGEST_DELAY, Retries
from a2a_grpc.store.base import NEVER, Rest, Webhook

MICROSECONDS = 1_000_000
LANE_WAIT = 60
"""Seconds after which a webhook that waits for a lane is woken anyway: the lane may have gone with its process."""


class Pause(NamedTuple):
    rest: Rest
    lane: Lane | None = None


def _micros(seconds: float) -> int:
    return int(min(seconds * MICROSECONDS, NEVER - 1))


def failing_for(webhook: Webhook, now: float) -> float:
    return max(now - webhook.failing_since / MICROSECONDS, 0) if webhook.failing_since else 0


def parked(webhook: Webhook, now: float) -> Pause:
    return Pause(Rest(webhook, NEVER, parked=_micros(now)))


def behind_others(webhook: Webhook, lane: Lane, now: float) -> Pause:
    """Nothing has failed; the lane is full."""
    return Pause(Rest(webhook, _micros(now + LANE_WAIT), lane.name), lane)


def after_failure(webhook: Webhook, retries: Retries, now: float, delay: float, lane: Lane | None = None) -> Pause:
    left = retries.give_up_after - failing_for(webhook, now)
    if left <= 0:
        return parked(webhook, now)
    failing = webhook._replace(failing_since=webhook.failing_since or _micros(now))
    return Pause(Rest(failing, _micros(now + min(delay, left)), lane.name if lane else None), lane)


def until_receiver_is_back(webhook: Webhook, retries: Retries, now: float, receiver: Receiver) -> Pause:
    delay = min(max(failing_for(webhook, now), LANE_WAIT), LONGEST_DELAY)
    return after_failure(webhook, retries, now, delay, receiver)

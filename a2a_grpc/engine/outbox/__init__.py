"""Webhooks: the four push operations, and delivery from the log, at least once and in order.

The dispatcher claims webhooks that are owed events, and starts a sender for each that its lanes have room for. A
webhook that cannot be served now rests in the store, so it takes no memory and no time however many there are.
"""

from a2a_grpc.engine.outbox.configs import Outbox
from a2a_grpc.engine.outbox.notifier import Attempt, Delivery, Notifier, Retries, Verdict

__all__ = ["Attempt", "Delivery", "Notifier", "Outbox", "Retries", "Verdict"]

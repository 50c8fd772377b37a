"""Delivers webhooks over HTTP, to addresses that the policy allows."""

from a2a_grpc_bridge.webhooks.addresses import AddressPolicy
from a2a_grpc_bridge.webhooks.posting import MAX_URL, Webhooks

__all__ = ["MAX_URL", "AddressPolicy", "Webhooks"]

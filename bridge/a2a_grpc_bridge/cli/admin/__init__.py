"""`a2a-grpc admin`: the operators' service from a terminal."""

from a2a_grpc_bridge.cli.admin.commands import add_to

__all__ = ["add_to"]

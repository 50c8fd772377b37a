"""The ways to reach an agent. A new binding is a module here, and a row in `BINDINGS`."""

from a2a_grpc_bridge.remote.bindings import grpc, jsonrpc, rest
from a2a_grpc_bridge.remote.bindings.jsonrpc import JsonRpcClient
from a2a_grpc_bridge.remote.bindings.rest import RestClient

__all__ = ["BINDINGS", "DIALECTS", "JsonRpcClient", "RestClient"]

BINDINGS = {binding.name: binding for binding in (jsonrpc.BINDING, rest.BINDING, grpc.BINDING)}
"""By the name that cards use."""
DIALECTS = {dialect.name: dialect for binding in BINDINGS.values() for dialect in binding.dialects}
"""By the name that `--dialect` takes."""

"""Serves, bridges and calls agents, over gRPC and HTTP."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from a2a_grpc_bridge.app.serving import Server, asgi_app, serve, serving
    from a2a_grpc_bridge.client.blocking import BlockingClient, connect_blocking
    from a2a_grpc_bridge.client.connect import Client, Stream, connect
    from a2a_grpc_bridge.client.results import Result, Update
    from a2a_grpc_bridge.security.client_credentials import ClientCredentials

__all__ = [
    "BlockingClient",
    "Client",
    "ClientCredentials",
    "Result",
    "Server",
    "Stream",
    "Update",
    "asgi_app",
    "connect",
    "connect_blocking",
    "serve",
    "serving",
]
_HOMES = {
    "client.blocking": ("BlockingClient", "connect_blocking"),
    "client.connect": ("Client", "Stream", "connect"),
    "client.results": ("Result", "Update"),
    "security.client_credentials": ("ClientCredentials",),
    "app.serving": ("Server", "asgi_app", "serve", "serving"),
}


def _load(name: str) -> Any:
    """On first use, so that a client does not pay for a server, nor `--help` for either."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # A type checker that saw it would take any misspelled name for ours.
    __getattr__ = _load

"""The table of what callers can reach. It routes requests, and it gives the card its interfaces."""

from dataclasses import dataclass
from enum import Enum, auto

from a2a_grpc import types as t
from a2a_grpc.generations import V0_3, V1_0, Generation
from a2a_grpc_bridge.server.binding import Binding, Claim, SelfServing, Site
from a2a_grpc_bridge.server.exchange import Exchange
from a2a_grpc_bridge.server.jsonrpc import calls as jsonrpc
from a2a_grpc_bridge.server.rest import v0_3 as rest03
from a2a_grpc_bridge.server.rest.v1_0 import Rest
from a2a_grpc_bridge.server.rpc import calls as rpc


class Port(Enum):
    GRPC = auto()
    """grpcio's, or in its absence the HTTP port with HTTP/2. Connect and gRPC-Web have no name on a card."""
    HTTP = auto()


@dataclass(frozen=True)
class Row:
    name: str
    """The card's `protocolBinding`."""
    generation: Generation
    port: Port
    claim: Claim | None = None
    """HTTP+JSON 1.0 needs none: it takes whatever is left, and refuses what has no route."""
    path: str = ""
    """What the card adds to the agent's URL."""


ROWS = (
    Row("GRPC", V1_0, Port.GRPC, rpc.claim),
    Row("JSONRPC", V1_0, Port.HTTP, jsonrpc.claim, "/"),
    Row("HTTP+JSON", V1_0, Port.HTTP),
    Row("JSONRPC", V0_3, Port.HTTP, jsonrpc.claim, "/"),
    Row("GRPC", V0_3, Port.GRPC, rpc.claim),
    Row("HTTP+JSON", V0_3, Port.HTTP, rest03.claim),
)
"""In the card's order, best first."""
_CLAIMS = tuple(dict.fromkeys(row.claim for row in ROWS if row.claim))


def choose(exchange: Exchange, site: Site) -> Binding | SelfServing:
    for claim in _CLAIMS:
        if binding := claim(exchange, site):
            return binding
    return Rest(exchange, site)


def interfaces(name: str, url: str, grpc_address: str) -> list[t.AgentInterface]:
    """Where an agent is served. Over HTTP its name is in its URL, and over gRPC it is the tenant."""
    listed = []
    for row in ROWS:
        interface = t.AgentInterface(protocol_binding=row.name, protocol_version=row.generation.version)
        if row.port is Port.HTTP:
            interface.url = url + row.path
        elif row.generation.has_tenants or not name:
            interface.url = grpc_address
            interface.tenant = name
        if interface.url:
            listed.append(interface)
    return listed

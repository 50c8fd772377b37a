"""A form is one way to address an agent: a dialect at an endpoint."""

from dataclasses import dataclass, field

from a2a_grpc import service as s
from a2a_grpc_bridge.remote.bindings.base import Dialect, Endpoint, Wire


@dataclass(frozen=True)
class Form:
    endpoint: Endpoint
    dialect: Dialect
    tenant: str
    wire: Wire = field(compare=False)

    def route(self, operation: s.AnyOperation) -> tuple[str, str, str | None]:
        """Forms with the same route reach the same method, so what one has been refused the other need not ask."""
        return self.dialect.binding, str(self.endpoint.url), self.wire.name_of(operation)

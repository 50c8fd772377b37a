"""The table of gRPC methods. Both ports look each call up in it, so what is added later is served on both."""

from collections.abc import Mapping
from functools import partial

from a2a_grpc.errors import MethodNotFoundError
from a2a_grpc.transport.handler import Handler, Site
from a2a_grpc.transport.health import Health
from a2a_grpc.transport.reflection import Reflection
from a2a_grpc.transport.services import SERVED
from a2a_grpc.transport.typed.calls import TypedMethods
from a2a_grpc.transport.typed.catalog import Catalog
from a2a_grpc.transport.wire import Procedure, Shape, Wire


async def _refuse(site: Site, wire: Wire) -> None:
    error = MethodNotFoundError("there is no such method")
    site.on_unread(wire.call, error)
    raise error


class Methods:
    def __init__(self, site: Site) -> None:
        self.by_path: dict[str, Procedure] = {}
        """As in `/lf.a2a.v1.A2AService/SendMessage`."""
        self.health = Health(served.name for served in SERVED)
        self.typed = Catalog()
        self._typed_methods = TypedMethods(site, self.typed)
        self.unknown = Procedure(Shape.UNARY, partial(_refuse, site))
        self._services: list[str] = []
        for served in SERVED:
            rows = served.methods.items()
            self.add(served.name, {row.name: Handler(site, served, operation).procedure() for operation, row in rows})
        for service, procedures in (self.health.services() | Reflection(self._services, self.typed).services()).items():
            self.add(service, procedures)

    def find(self, path: str) -> Procedure | None:
        return self.by_path.get(path) or self._typed_methods.find(path)

    def add(self, service: str, procedures: Mapping[str, Procedure]) -> None:
        self._services.append(service)
        self.by_path.update({f"/{service}/{name}": procedure for name, procedure in procedures.items()})

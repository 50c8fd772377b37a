"""gRPC's health service. Anyone may call it, so its requests may only be small."""

import asyncio
from collections.abc import Iterable
from typing import Any

from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from a2a_grpc.errors import A2AError, UnavailableError
from a2a_grpc.transport.wire import Procedure, Shape, SizeLimit, Wire

OPEN_REQUEST = SizeLimit("health and reflection", 4096)


def _unknown(name: str) -> A2AError:
    error = A2AError(f"there is no service {name[:100]!r}")
    error.status = "NOT_FOUND"
    return error


async def _name_asked(wire: Wire) -> str:
    name: str = wire.codec.parse(await wire.request(OPEN_REQUEST) or b"", HealthCheckRequest).service
    return name


class Health:
    def __init__(self, services: Iterable[str]) -> None:
        self._whole_server = ("", *services)
        self._statuses: dict[str, Any] = dict.fromkeys(self._whole_server, HealthCheckResponse.SERVING)
        self._changed = asyncio.Event()
        self._closed = False

    def services(self) -> dict[str, dict[str, Procedure]]:
        methods = {"Check": Procedure(Shape.UNARY, self._check), "Watch": Procedure(Shape.STREAM, self._watch)}
        return {"grpc.health.v1.Health": methods}

    def set_serving(self, serving: bool, name: str | None = None) -> None:
        """Sets the health of the whole server, or of one name."""
        status = HealthCheckResponse.SERVING if serving else HealthCheckResponse.NOT_SERVING
        for service in self._whole_server if name is None else (name,):
            self._statuses[service] = status
        self._wake()

    def forget(self, name: str) -> None:
        self._statuses.pop(name, None)
        self._wake()

    def close(self) -> None:
        """Ends every watch, which would otherwise keep its connection from closing."""
        self._closed = True
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _check(self, wire: Wire) -> bytes:
        name = await _name_asked(wire)
        if name not in self._statuses:
            raise _unknown(name)
        return wire.codec.serialize(HealthCheckResponse(status=self._statuses[name]))

    async def _watch(self, wire: Wire) -> None:
        name = await _name_asked(wire)
        told = None
        while True:
            status = self._statuses.get(name, HealthCheckResponse.SERVICE_UNKNOWN)
            if status != told:
                told = status
                await wire.write(wire.codec.serialize(HealthCheckResponse(status=status)))
            elif self._closed:
                raise UnavailableError("the server is stopping")
            else:
                await self._changed.wait()

"""gRPC's standard services: health, and reflection for tools such as grpcurl.

Anyone may call them, so their requests come in under the same watch as ours, and may only be small.
"""

from collections.abc import AsyncIterator, Iterable
from typing import Any

import grpc
from google.protobuf import any_pb2, descriptor_pool, duration_pb2
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from a2a_grpc.errors import A2AError, InvalidParamsError, ResourceExhaustedError
from a2a_grpc.transport.arrivals import Arrivals
from a2a_grpc.transport.handler import Context, abort, host_of
from a2a_grpc.transport.status import to_status
from a2a_grpc.types import descriptors

MAX_REQUEST_SIZE = 4096


def _pool() -> Any:
    """Our classes have prefixed names, so reflection gets a pool of its own with the real ones."""
    pool: Any = descriptor_pool.DescriptorPool()
    others = (any_pb2, duration_pb2, error_details_pb2, health_pb2, reflection_pb2)
    for file in (*descriptors.IMPORTS, *(module.DESCRIPTOR for module in others)):
        pool.AddSerializedFile(file.serialized_pb)
    for source in descriptors.schema().file:
        pool.Add(source)
    return pool


def _parse(data: object, kind: Any) -> Any:
    if not isinstance(data, bytes):
        return None
    if len(data) > MAX_REQUEST_SIZE:
        raise ResourceExhaustedError.past("health and reflection", MAX_REQUEST_SIZE, "the request is too large")
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidParamsError(f"the request is not a valid {kind.__name__}") from None


def _serialize(message: Any) -> Any:
    return message.SerializeToString()


class StandardServices:
    def __init__(self, arrivals: Arrivals, services: Iterable[str]) -> None:
        self._arrivals = arrivals
        self._health: Any = health.aio.HealthServicer()
        names = [*services, health.SERVICE_NAME, reflection.SERVICE_NAME]
        self._reflection: Any = reflection.aio.ReflectionServicer(names, _pool())

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        unary: Any = grpc.stream_unary_rpc_method_handler
        stream: Any = grpc.stream_stream_rpc_method_handler
        methods = {
            health.SERVICE_NAME: {
                "Check": unary(self._check, response_serializer=_serialize),
                "Watch": stream(self._watch, response_serializer=_serialize),
            },
            reflection.SERVICE_NAME: {"ServerReflectionInfo": stream(self._reflect, response_serializer=_serialize)},
        }
        return [grpc.method_handlers_generic_handler(name, handlers) for name, handlers in methods.items()]

    async def set_serving(self, name: str, serving: bool) -> None:
        status = health_pb2.HealthCheckResponse.SERVING if serving else health_pb2.HealthCheckResponse.NOT_SERVING
        await self._health.set(name, status)

    async def _read(self, context: Context, kind: Any, timed: bool = True) -> Any:
        """The next request; None if there is none, or if it has been refused."""
        try:
            return _parse(await self._arrivals.read(context, host_of(context.peer()), timed), kind)
        except A2AError as error:
            status = to_status(error)
        await abort(context, status)
        return None

    async def _check(self, _: object, context: Context) -> Any:
        request = await self._read(context, health_pb2.HealthCheckRequest)
        if context.done():
            return None
        return await self._health.Check(request or health_pb2.HealthCheckRequest(), context)

    async def _watch(self, _: object, context: Context) -> None:
        request = await self._read(context, health_pb2.HealthCheckRequest)
        if request is not None:
            await self._health.Watch(request, context)

    async def _reflect(self, _: object, context: Context) -> None:
        async def requests() -> AsyncIterator[Any]:
            while True:
                # A tool keeps this stream open for as long as it runs.
                request = await self._read(context, reflection_pb2.ServerReflectionRequest, timed=False)
                if request is None:
                    return
                yield request

        async for response in self._reflection.ServerReflectionInfo(requests(), context):
            await context.write(response)

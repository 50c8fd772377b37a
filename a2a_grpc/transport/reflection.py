"""Server reflection, so that tools such as grpcurl need no schema files."""

from collections.abc import AsyncIterator, Collection
from functools import cached_property
from typing import Any

from google.protobuf import any_pb2, descriptor_pool, duration_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from a2a_grpc.transport.health import OPEN_REQUEST
from a2a_grpc.transport.wire import Procedure, Shape, Wire
from a2a_grpc.types import descriptors

_ALPHA = "grpc.reflection.v1alpha"
_V1 = "grpc.reflection.v1"


def _v1_file() -> FileDescriptorProto:
    """grpcio has only v1alpha. v1 is the same on the wire, in another package."""
    file = FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb)
    file.name = "grpc/reflection/v1/reflection.proto"
    file.package = _V1
    file.ClearField("options")
    for message in file.message_type:
        for field in message.field:
            if field.type_name:
                field.type_name = field.type_name.replace(_ALPHA, _V1)
    for method in file.service[0].method:
        method.input_type = method.input_type.replace(_ALPHA, _V1)
        method.output_type = method.output_type.replace(_ALPHA, _V1)
    return file


async def _requests(wire: Wire) -> AsyncIterator[Any]:
    while (data := await wire.next_request(OPEN_REQUEST)) is not None:
        yield wire.codec.parse(data, reflection_pb2.ServerReflectionRequest)


class Reflection:
    def __init__(self, listed: Collection[str]) -> None:
        """`listed` names the services, and may grow."""
        self._listed = listed

    def services(self) -> dict[str, dict[str, Procedure]]:
        methods = {"ServerReflectionInfo": Procedure(Shape.DIALOGUE, self._answer)}
        return {f"{package}.ServerReflection": methods for package in (_V1, _ALPHA)}

    @cached_property
    def _pool(self) -> Any:
        """Our classes have prefixed names, so reflection gets a pool of its own with the real ones."""
        pool: Any = descriptor_pool.DescriptorPool()
        others = (any_pb2, duration_pb2, error_details_pb2, health_pb2, reflection_pb2)
        for file in (*descriptors.IMPORTS, *(module.DESCRIPTOR for module in others)):
            pool.AddSerializedFile(file.serialized_pb)
        for source in (*descriptors.schema().file, _v1_file()):
            pool.Add(source)
        return pool

    async def _answer(self, wire: Wire) -> None:
        servicer: Any = reflection.aio.ReflectionServicer(self._listed, self._pool)
        async for response in servicer.ServerReflectionInfo(_requests(wire), None):
            await wire.write(wire.codec.serialize(response))

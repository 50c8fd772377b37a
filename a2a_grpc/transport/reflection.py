"""Server reflection, so that tools such as grpcurl need no schema files."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from google.protobuf import any_pb2, descriptor_pool, duration_pb2, struct_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from a2a_grpc.transport.health import OPEN_REQUEST
from a2a_grpc.transport.typed.catalog import TENANT, Catalog, TypedService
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


class Reflection:
    def __init__(self, listed: Collection[str], typed: Catalog) -> None:
        """`listed` names the services, and may grow."""
        self._listed = listed
        self._typed = typed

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
        typed = await self._typed.reflected(wire.tenant or wire.call.headers.get(TENANT, ""), wire.call)
        listed = [*self._listed, *(service.contract.full_name for service in typed)]
        servicer: Any = reflection.ReflectionServicer(listed, self._pool)
        while (data := await wire.next_request(OPEN_REQUEST)) is not None:
            request = wire.codec.parse(data, reflection_pb2.ServerReflectionRequest)
            response = _typed_answer(request, typed) or next(servicer.ServerReflectionInfo([request], None))
            await wire.write(wire.codec.serialize(response))


def _typed_answer(request: Any, services: list[TypedService]) -> Any:
    """They are in no common pool, since each caller sees its own choice of them. A pool would lose comments, too."""
    for service in services:
        if request.file_containing_symbol in service.symbols or request.file_by_filename == service.contract.file_name:
            response = reflection_pb2.ServerReflectionResponse(original_request=request)
            files = response.file_descriptor_response.file_descriptor_proto
            files.extend((service.file, struct_pb2.DESCRIPTOR.serialized_pb))
            return response
        if request.all_extension_numbers_of_type in service.symbols:
            response = reflection_pb2.ServerReflectionResponse(original_request=request)
            response.all_extension_numbers_response.base_type_name = request.all_extension_numbers_of_type
            return response
    return None

"""Builds the message classes from the shipped descriptor set.

The official SDK registers the same names in protobuf's default pool, and a second definition is
fatal. A private pool would get its own Struct and Timestamp. So ours go into the default pool under
a package prefix that never reaches the wire.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, empty_pb2, struct_pb2, timestamp_pb2
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.internal import builder

PREFIX = "a2a_grpc"
IMPORTS = (empty_pb2.DESCRIPTOR, struct_pb2.DESCRIPTOR, timestamp_pb2.DESCRIPTOR)


def schema() -> descriptor_pb2.FileDescriptorSet:
    """The files in proto/, under their real names."""
    return descriptor_pb2.FileDescriptorSet.FromString((files(__package__) / "schema.binpb").read_bytes())


def is_repeated(field: FieldDescriptor) -> bool:
    # `label` is gone from new protobuf releases and `is_repeated` is missing from old ones.
    return isinstance(field.default_value, list | dict)


def _moved(type_name: str) -> str:
    return type_name if type_name.startswith(".google.") else f".{PREFIX}{type_name}"


def _moved_file(name: str) -> str:
    return name if name.startswith("google/") else f"{PREFIX}/{name}"


def define(package: str, namespace: dict[str, Any]) -> None:
    """Puts a package's messages and enums into a module, as protoc's output would. Its imports must be defined."""
    file = next(file for file in schema().file if file.package == package)
    for message in file.message_type:
        for owner in (message, *message.nested_type):
            for field in owner.field:
                if field.type_name:
                    field.type_name = _moved(field.type_name)
    for method in file.service[0].method:
        method.input_type = _moved(method.input_type)
        method.output_type = _moved(method.output_type)
    file.dependency[:] = [_moved_file(name) for name in file.dependency]
    file.name = _moved_file(file.name)
    file.package = f"{PREFIX}.{package}"
    descriptor = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    namespace["DESCRIPTOR"] = descriptor
    builder.BuildTopDescriptorsAndMessages(descriptor, namespace["__name__"], namespace)

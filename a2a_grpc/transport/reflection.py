"""Server reflection, so that tools such as grpcurl need no schema files."""

from collections.abc import Iterable
from typing import Any

import grpc
from google.protobuf import any_pb2, descriptor_pool, duration_pb2
from google.rpc import error_details_pb2
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from a2a_grpc.types import descriptors


def add_reflection(server: grpc.aio.Server, services: Iterable[str]) -> None:
    # Our classes have prefixed names, so reflection gets a pool of its own with the real ones.
    pool: Any = descriptor_pool.DescriptorPool()
    others = (any_pb2, duration_pb2, error_details_pb2, health_pb2, reflection_pb2)
    for file in (*descriptors.IMPORTS, *(module.DESCRIPTOR for module in others)):
        pool.AddSerializedFile(file.serialized_pb)
    for source in descriptors.schema().file:
        pool.Add(source)
    reflection.enable_server_reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server, pool)

"""The messages of the operators' service (`a2agrpc.admin.v1`)."""

from a2a_grpc.types import descriptors

descriptors.define("a2agrpc.admin.v1", globals())

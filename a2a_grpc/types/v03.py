"""The A2A 0.3 messages (`a2a.v1`), which only the gRPC edge sees."""

from a2a_grpc.types import descriptors

descriptors.define("a2a.v1", globals())

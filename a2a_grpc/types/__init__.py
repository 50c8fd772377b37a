"""The A2A 1.0 messages (`lf.a2a.v1`), the only data model of this library."""

from a2a_grpc.types import descriptors

descriptors.define("lf.a2a.v1", globals())

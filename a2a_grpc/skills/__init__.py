"""Typed skills and questions: writing and calling them here, with checks in `schemas` and gRPC in `protobuf`."""

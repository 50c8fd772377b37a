"""The dialect of the python-a2a package: 0.1's shapes, with a URL for each method."""

from typing import ClassVar

from a2a_grpc import service as s
from a2a_grpc_bridge.dialects.v01 import V01


class PythonA2A(V01):
    # There is no resubscription here, because it would complete a waiting task.
    methods: ClassVar[dict[s.AnyOperation, str]] = {
        operation: V01.methods[operation] for operation in (s.SEND, s.STREAM, s.GET, s.CANCEL)
    }
    paths: ClassVar[dict[s.AnyOperation, str]] = {s.STREAM: "tasks/stream"}

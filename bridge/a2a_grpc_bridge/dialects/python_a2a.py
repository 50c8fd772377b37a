"""The dialect of the python-a2a package: 0.1's shapes, with a URL for each method."""

from typing import Any, ClassVar

from a2a_grpc import service as s
from a2a_grpc_bridge.dialects.v01 import V01


class PythonA2A(V01):
    # There is no resubscription here, because it would complete a waiting task.
    paths: ClassVar[dict[s.AnyOperation, str]] = {
        s.SEND: "/tasks/send",
        s.STREAM: "/tasks/stream",
        s.GET: "/tasks/get",
        s.CANCEL: "/tasks/cancel",
    }
    methods: ClassVar[dict[s.AnyOperation, str]] = {operation: V01.methods[operation] for operation in paths}

    def task_up(self, old: Any) -> Any:
        if type(old) is dict and old.get("message") and not old.get("history"):
            old = old | {"history": [old["message"]]}
        return super().task_up(old)

    def message_up(self, old: Any) -> Any:
        if type(old) is dict and "parts" not in old:
            text = old.get("error")
            part = old.get("content") or ({"text": text} if type(text) is str else {"data": old})
            old = {"role": old.get("role"), "parts": [{"text": part} if type(part) is str else part]}
        return super().message_up(old)

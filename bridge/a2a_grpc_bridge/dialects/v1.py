"""A2A 1.0 JSON-RPC, which needs no translation, and what every other dialect overrides."""

from typing import Any, ClassVar

from a2a_grpc.errors import A2AError
from a2a_grpc.service import OPERATIONS, AnyOperation
from a2a_grpc_bridge.codec import Json


class V1:
    """Translates one call. "Up" is toward 1.0's JSON and "down" is away from it.

    Values of the wrong type pass through untouched, so that the codec reports them with their path.
    """

    version: ClassVar[str] = "1.0"
    methods: ClassVar[dict[AnyOperation, str]] = {operation: name for name, operation in OPERATIONS.items()}
    paths: ClassVar[dict[AnyOperation, str]] = {}
    """Added to the agent's URL, where each method has its own."""
    errors: ClassVar[dict[int, type[A2AError]]] = {}
    """Codes that mean something else than in 1.0."""

    def __init__(self, *, upstream: bool, task_id: str = "") -> None:
        self.upstream = upstream
        """We are the client: what we read is an agent's reply, and is read generously."""
        self.task_id = task_id
        """The id that the caller chose, in generations where it does."""

    def params_up(self, operation: AnyOperation, params: Json) -> Json:
        return params

    def params_down(self, operation: AnyOperation, request: Json) -> Json:
        return request

    def result_up(self, operation: AnyOperation, result: Any) -> Any:
        return result

    def result_down(self, operation: AnyOperation, response: Json) -> Any:
        return response

    def events_down(self, event: Json) -> list[Json]:
        return [event]

"""A2A 1.0 JSON-RPC, which needs no translation, and what every other dialect overrides."""

from typing import Any, ClassVar

from a2a_grpc.errors import A2AError
from a2a_grpc.generations import V1_0
from a2a_grpc.service import OPERATIONS, AnyOperation
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.spellings import Spelling


class V1:
    """Translates one call. "Up" is toward 1.0's JSON and "down" is away from it.

    Requests go both ways. Results only go down, since `replies` reads an agent's by their shape.
    Values of the wrong type pass through untouched, so that the codec reports them with their path.
    """

    version: ClassVar[str] = V1_0.version
    spelling: ClassVar[Spelling] = Spelling.CURRENT
    methods: ClassVar[dict[AnyOperation, str]] = {operation: name for name, operation in OPERATIONS.items()}
    paths: ClassVar[dict[AnyOperation, str]] = {}
    """Where each method has its own URL, those that are not named after their method."""
    extended_card_path: ClassVar[str] = ""
    """Where a plain GET gives the extended card, if there is no method for it."""
    errors: ClassVar[dict[int, type[A2AError]]] = {}
    """Codes that mean something else than in 1.0."""

    def __init__(self, *, upstream: bool, task_id: str = "") -> None:
        self.upstream = upstream
        """We are the client: what we write is for an agent."""
        self.task_id = task_id
        """The id that the caller chose, in generations where it does."""

    def params_up(self, operation: AnyOperation, params: Json) -> Json:
        return params

    def params_down(self, operation: AnyOperation, request: Json) -> Json:
        return request

    def result_down(self, operation: AnyOperation, response: Json) -> Any:
        return response

    def events_down(self, event: Json) -> list[Json]:
        return [event]

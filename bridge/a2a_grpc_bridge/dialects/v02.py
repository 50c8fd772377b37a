"""A2A 0.2 JSON-RPC, which is 0.3 with one more required field and no method for the extended card."""

from typing import ClassVar

from a2a_grpc import service as s
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.v03 import V03

# A plain GET, relative to the agent's URL.
EXTENDED_CARD_PATH = "/agent/authenticatedExtendedCard"


class V02(V03):
    version = "0.2"
    methods: ClassVar[dict[s.AnyOperation, str]] = {
        operation: name for operation, name in V03.methods.items() if operation is not s.EXTENDED_CARD
    }

    def params_down(self, operation: s.AnyOperation, request: Json) -> Json:
        params = super().params_down(operation, request)
        if "configuration" in params:
            params["configuration"].setdefault("acceptedOutputModes", [])
        return params

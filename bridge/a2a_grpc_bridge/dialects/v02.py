"""A2A 0.2 JSON-RPC, which is 0.3 with no method for the extended card."""

from typing import ClassVar

from a2a_grpc import service as s
from a2a_grpc.generations import V0_2
from a2a_grpc_bridge.dialects.v03 import V03

# A plain GET, relative to the agent's URL.
EXTENDED_CARD_PATH = "/agent/authenticatedExtendedCard"


class V02(V03):
    version = V0_2.version
    methods: ClassVar[dict[s.AnyOperation, str]] = {
        operation: name for operation, name in V03.methods.items() if operation is not s.EXTENDED_CARD
    }
    extended_card_path = EXTENDED_CARD_PATH

"""What a delivery says, in the generation that registered its webhook."""

from a2a_grpc.engine.outbox import Delivery
from a2a_grpc.service import GET
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects import JSONRPC


def body_of(delivery: Delivery) -> bytes:
    generation = delivery.generation
    document = codec.encode(delivery.payload)
    if not generation.pushes_events:
        document = JSONRPC[generation.version](upstream=False).result_down(GET, document)
    if generation.caller_names_tasks:
        document["taskId"] = document["id"]
    return codec.write(document)


def headers_of(delivery: Delivery) -> dict[str, str]:
    config = delivery.config
    headers = {"content-type": "application/a2a+json" if delivery.generation.pushes_events else "application/json"}
    if config.token:
        # SDKs differ on the name.
        headers["x-a2a-notification-token"] = config.token
        headers["a2a-notification-token"] = config.token
    if config.authentication.credentials:
        headers["authorization"] = f"{config.authentication.scheme} {config.authentication.credentials}"
    return headers

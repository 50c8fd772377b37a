"""Writes an error for a caller, over JSON-RPC or HTTP+JSON."""

from a2a_grpc import errors as e
from a2a_grpc_bridge.codec import Json


def jsonrpc_error(error: e.A2AError, version: str) -> Json:
    plain = [detail.get("value") for detail in error.details if detail.get("@type") == e.PLAIN_DATA]
    data = plain[0] if plain and version != "1.0" else error.wire_details()
    if version == "0.1" and type(data) is not dict:  # Its schema allows only an object here.
        data = {"details": data}
    return {"code": error.code, "message": error.message, "data": data}


def rest_error(error: e.A2AError) -> Json:
    body = {"code": error.http_status, "status": error.status, "message": error.message}
    return {"error": body | {"details": error.wire_details()}}

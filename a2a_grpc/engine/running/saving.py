"""Saved values as bytes. They are JSON text and never a protobuf Value, so integers of any size stay exact."""

from typing import Any

from a2a_grpc.errors import ResourceExhaustedError


def encode(value: object, limit: int) -> bytes:
    """Refuses a value now that could not be read back later."""
    from pydantic_core import to_json

    try:
        data = to_json(value, by_alias=True, round_trip=True)
        if len(data) <= limit:
            decode(data)
            return data
    except ValueError as error:
        raise ValueError(f"a {type(value).__name__} cannot be saved as JSON: {error}") from None
    raise ResourceExhaustedError.past("max_message_size", limit, "the value is too large to save")


def decode(data: bytes) -> Any:
    from pydantic_core import from_json

    return from_json(data) if data else None

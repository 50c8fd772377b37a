"""The start of an event that is too large for a page."""

from typing import Any

from google.protobuf.message import Message
from google.protobuf.struct_pb2 import NULL_VALUE, Struct, Value

from a2a_grpc.types.descriptors import is_repeated

_CHARACTERS = 500
_ITEMS = 4


def abridge(whole: Message, short: Any) -> None:
    """Fills `short` with the first items of each list and the start of each text, but no files or free-form data."""
    short.SetInParent()
    if isinstance(whole, Value):
        short.null_value = NULL_VALUE
    elif not isinstance(whole, Struct):
        for field, value in whole.ListFields():
            if is_repeated(field):
                _abridge_list(value[:_ITEMS], getattr(short, field.name))
            elif isinstance(value, Message):
                abridge(value, getattr(short, field.name))
            else:
                setattr(short, field.name, _start_of(value))


def _abridge_list(items: list[Any], short: Any) -> None:
    for item in items:
        if isinstance(item, Message):
            abridge(item, short.add())
        else:
            short.append(_start_of(item))


def _start_of(value: object) -> object:
    if isinstance(value, bytes):
        return b""
    return value[:_CHARACTERS] if isinstance(value, str) else value

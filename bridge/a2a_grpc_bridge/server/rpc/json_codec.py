"""Messages as ProtoJSON, for the content types that end in `json`."""

from collections.abc import Iterable
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from a2a_grpc.errors import InvalidParamsError, ParseError
from a2a_grpc.limits import Limits
from a2a_grpc.transport.wire import Codec
from a2a_grpc.validation import check_body
from a2a_grpc.values import FieldError
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.server.allowance import json_weight

_SHOWN_NAMES = 20
_MAX_DEPTH = 100


def _check_enums(fields: Any, descriptor: Any, depth: int = 0) -> None:
    """Protobuf passes over a name that an enum lacks, as over an unknown field. The agent would take its default."""
    if type(fields) is not dict or depth > _MAX_DEPTH or descriptor.full_name.startswith("google."):
        return
    for field in descriptor.fields:
        key = field.json_name if field.json_name in fields else field.name
        if fields.get(key) is None:
            continue
        try:
            _check_field(fields[key], field, depth)
        except FieldError as error:
            raise error.within(key) from None


def _check_field(given: Any, field: Any, depth: int) -> None:
    items: Iterable[tuple[str | int | None, Any]] = [(None, given)]
    if field.message_type and field.message_type.GetOptions().map_entry:
        field = field.message_type.fields_by_name["value"]
        items = given.items() if type(given) is dict else ()
    elif type(given) is list:
        items = enumerate(given)
    if not (field.message_type or field.enum_type):
        return
    for step, item in items:
        try:
            if field.message_type:
                _check_enums(item, field.message_type, depth + 1)
            elif type(item) is str and item not in field.enum_type.values_by_name:
                names = [value.name for value in field.enum_type.values][1 : _SHOWN_NAMES + 1]
                raise FieldError(f"must be one of {', '.join(names)}")
        except FieldError as error:
            raise error if step is None else error.within(step) from None


class _Json:
    """A2A's messages take our own codec. The rest, such as those of health and typed services, take protobuf's."""

    def weigh(self, data: bytes, kind: type[Message], limits: Limits) -> int:
        check_body(data, limits)
        return json_weight(data, limits)

    def parse(self, data: bytes, kind: type[Message]) -> Any:
        try:
            fields = codec.loads(data) if data else {}
        except ValueError as error:
            raise ParseError(f"the request is not JSON: {error}") from None
        if type(fields) is not dict:
            raise InvalidParamsError("the request must be a JSON object")
        try:
            if codec.knows(kind):
                return codec.decode(fields, kind(), exact=True)
            _check_enums(fields, kind.DESCRIPTOR)
            return json_format.ParseDict(fields, kind(), ignore_unknown_fields=True)
        except FieldError as error:
            raise InvalidParamsError.at(error.path, error.problem) from None
        except (json_format.ParseError, OverflowError) as error:
            raise InvalidParamsError(f"the request is not a valid {kind.__name__}: {str(error)[:200]}") from None

    def serialize(self, message: Message) -> bytes:
        known = codec.knows(type(message))
        return codec.write(codec.encode(message) if known else json_format.MessageToDict(message))


JSON: Codec = _Json()

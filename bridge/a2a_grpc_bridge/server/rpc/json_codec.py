"""Messages as ProtoJSON, for the content types that end in `json`."""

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


class _Json:
    """A2A's messages take our own codec. The rest, such as those of health, take protobuf's."""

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
            return json_format.ParseDict(fields, kind(), ignore_unknown_fields=True)
        except FieldError as error:
            raise InvalidParamsError.at(error.path, error.problem) from None
        except json_format.ParseError as error:
            raise InvalidParamsError(f"the request is not a valid {kind.__name__}: {str(error)[:200]}") from None

    def serialize(self, message: Message) -> bytes:
        known = codec.knows(type(message))
        return codec.write(codec.encode(message) if known else json_format.MessageToDict(message))


JSON: Codec = _Json()

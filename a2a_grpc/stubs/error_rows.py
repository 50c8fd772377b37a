"""The errors that a generated client has a type for."""

from dataclasses import dataclass

from a2a_grpc import errors as e

# No gRPC call meets these: they are about JSON.
_LEFT_OUT = (e.ParseError, e.InvalidRequestError)


@dataclass(frozen=True)
class ErrorRow:
    name: str
    """Without "Error", which each language adds in its own way."""
    reason: str
    status: str
    doc: str


def _row(kind: type[e.A2AError]) -> ErrorRow:
    first_sentence = (kind.__doc__ or "").partition(".")[0]
    return ErrorRow(kind.__name__.removesuffix("Error"), kind.reason, kind.status, f"{first_sentence}.")


ERROR_ROWS = [
    _row(kind) for kind in e.A2AError.__subclasses__() if kind.__module__ == e.__name__ and kind not in _LEFT_OUT
]

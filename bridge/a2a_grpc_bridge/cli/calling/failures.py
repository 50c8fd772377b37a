"""Every failure as the specification's error object and exit code."""

import json
import sys
from collections.abc import Callable

from a2a_grpc import errors as e
from a2a_grpc_bridge.observe.logs import harmless

_EXIT_CODES = {
    "USAGE": 2,
    "CARD_NOT_FOUND": 3,
    "UNREACHABLE": 3,
    "CREDENTIALS_MISSING": 4,
    "AUTH_FAILED": 4,
    "TIMEOUT": 5,
}
# Errors that A2A does not name, or names otherwise.
_CODES: dict[type, str] = {
    e.SetupError: "A2ACLI_ERR_USAGE",
    e.UnavailableError: "A2ACLI_ERR_UNREACHABLE",
    e.UnauthenticatedError: "A2ACLI_ERR_AUTH_FAILED",
    e.PermissionDeniedError: "A2ACLI_ERR_AUTH_FAILED",
    e.DeadlineExceededError: "A2ACLI_ERR_TIMEOUT",
    e.ResourceExhaustedError: "A2AGRPC_ERR_RESOURCE_EXHAUSTED",
    e.A2AError: "A2AGRPC_ERR_AGENT",
    e.ParseError: "JSONParseError",
}


def _code_of(error: Exception) -> str | None:
    """That of its nearest class among the library's errors."""
    for kind in type(error).__mro__:
        if kind in _CODES or kind.__module__ == e.__name__:
            return _CODES.get(kind)
    return None


class Failure(Exception):
    def __init__(self, code: str, message: str, hint: str | None = None, a2a_code: int | None = None) -> None:
        self.code = code
        self.message = message
        self.hint = hint
        self.a2a_code = a2a_code

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        if isinstance(error, cls):
            return error
        code = _code_of(error)
        if code:
            return cls(code, str(error), a2a_code=error.code if type(error) is e.A2AError else None)
        if isinstance(error, e.A2AError):
            return cls(type(error).__name__, str(error), a2a_code=error.code)
        if hasattr(error, "format_message"):  # A usage error. Its class moves between releases of Typer.
            return cls("A2ACLI_ERR_USAGE", error.format_message())
        return cls("A2ACLI_ERR_INTERNAL", f"{type(error).__name__}: {error}", "--debug shows where it happened")

    def ask_for_credentials(self) -> None:
        """For a refusal of a call that had none."""
        self.code = "A2ACLI_ERR_CREDENTIALS_MISSING"
        self.hint = "set A2ACLI_BEARER or A2ACLI_API_KEY"

    def report(self, as_json: bool, redact: Callable[[str], str] = str) -> int:
        """Prints it, and returns the exit code."""
        message = redact(self.message)
        if as_json:
            error = {"code": self.code, "message": message, "hint": self.hint, "a2aCode": self.a2a_code}
            print(json.dumps({"error": error}), flush=True)
        else:
            named = "" if self.code.startswith("A2ACLI_") else f" ({self.code})"
            note("error", " ".join(message.split()) + named)
            if self.hint:
                note("hint", self.hint)
        return _EXIT_CODES.get(self.code.removeprefix("A2ACLI_ERR_"), 1)


def note(kind: str, text: str) -> None:
    print(f"{kind}: {harmless(text)}", file=sys.stderr, flush=True)

"""Tells the refusals which show that nothing ran from all the others."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc_bridge.dialects.spellings import Spelling
from a2a_grpc_bridge.remote.bindings.json_wire import NAMES_A_TASK, bare_status, follows_events
from a2a_grpc_bridge.remote.forms.form import Form

SHUT_OUT = (e.UnauthenticatedError, e.PermissionDeniedError, e.PaymentRequiredError)
TURNED_AWAY = (*SHUT_OUT, e.ResourceExhaustedError)
"""The agent wants credentials, payment or patience first, so these say nothing of what it has or takes."""
_WORDS_READ = 2000
_FINDINGS_READ = 100
# A refusal of any kind may quote the request.
_NOT_ITS_WORDS = frozenset({"@type", "input", "request", "params", "body"})
_NO_ROUTE = ("404", "405", "501")
_UNPARSED = ("400", "415", "422")
_SHAPE_ERRORS = (e.InvalidParamsError, e.ContentTypeNotSupportedError)
_NO_METHOD = re.compile(
    r"(unknown|unsupported|invalid|unrecognized|no such) method|not (found|supported|implemented)", re.IGNORECASE
)
# Before 1.0, UNIMPLEMENTED is also how an agent says that it will not do what a request asks.
_NO_GRPC_METHOD = re.compile(r"method|service|implement", re.IGNORECASE)
_BAD_ENVELOPE = re.compile(r"method|valid|pars", re.IGNORECASE)


class Refusal(Enum):
    NO_ROUTE = auto()
    """HTTP knows no such URL."""
    NO_METHOD = auto()
    """The endpoint is there, and has no such method."""
    ENVELOPE = auto()
    """It could not make a request of it, which is also how some agents say that they have no such method."""
    SHAPE = auto()
    """It did not take the parameters. Only its words can show whether it could read them."""
    OTHER = auto()
    """The request may have run."""


MISSING = (Refusal.NO_ROUTE, Refusal.NO_METHOD)


def words_of(error: e.A2AError) -> str:
    """What an agent said in an error, with the findings of its validator, each in quotes."""
    findings = " ".join(f"'{text[:_WORDS_READ]}'" for text in islice(_texts_in(error.details), _FINDINGS_READ))
    return f"{error.message[:_WORDS_READ]} {findings[:_WORDS_READ]}"


def _texts_in(data: Any) -> Iterator[str]:
    if type(data) is str:
        yield data
    elif type(data) is list:
        for item in data:
            yield from _texts_in(item)
    elif type(data) is dict and "parts" not in data:
        for key, value in data.items():
            if key not in _NOT_ITS_WORDS:
                yield from _texts_in(value)


def judge(error: e.A2AError, form: Form, operation: s.AnyOperation) -> Refusal:
    status = bare_status(error)
    message = error.message[:_WORDS_READ]
    if follows_events(error):
        return Refusal.OTHER
    if isinstance(error, e.TaskNotFoundError):
        # Google's front ends answer NOT_FOUND for any URL that they do not know.
        return Refusal.NO_ROUTE if status == "404" and not NAMES_A_TASK.search(message) else Refusal.OTHER
    if status == "501" and isinstance(error, e.UnsupportedOperationError | e.PushNotificationNotSupportedError):
        # HTTP+JSON 0.3 gives this status for an executor's own refusal too.
        is_a2a_refusal = form.dialect.spelling is Spelling.OLD_PROTO and operation is not s.GET
        return Refusal.OTHER if is_a2a_refusal else Refusal.NO_ROUTE
    if status in _NO_ROUTE:
        return Refusal.NO_ROUTE
    if isinstance(error, e.VersionNotSupportedError):
        return Refusal.NO_METHOD
    if isinstance(error, e.MethodNotFoundError):
        is_plain = form.dialect.spelling is not None or _NO_GRPC_METHOD.search(message)
        return Refusal.NO_METHOD if is_plain else Refusal.OTHER
    if not error.typed and _denies_method(words_of(error), form.wire.name_of(operation)):
        return Refusal.NO_METHOD
    if isinstance(error, e.InvalidRequestError | e.ParseError) and not error.typed:
        return Refusal.ENVELOPE if _BAD_ENVELOPE.search(message) else Refusal.SHAPE
    return Refusal.SHAPE if status in _UNPARSED or isinstance(error, _SHAPE_ERRORS) else Refusal.OTHER


def _denies_method(words: str, method: str | None) -> bool:
    """An error under another code must name our method, since a tool's own "method not found" may be passed on."""
    if not method or method not in words:
        return False
    before, _, after = words.partition(method)
    nearby = f"{before[-30:]} {after[:20]}"
    return "method" in nearby.lower() and bool(_NO_METHOD.search(nearby))

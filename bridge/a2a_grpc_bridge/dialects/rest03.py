"""A2A 0.3 HTTP+JSON: the 0.3 proto as ProtoJSON, under `/v1`. "Up" is toward 1.0 and "down" is away from it.

ProtoJSON writes bytes as base64. So `file_bytes="raw"` gives a file in base64 once, and `"base64"` gives it twice.
Agents' replies are read by their shape, in `replies`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote

from a2a_grpc import service as s
from a2a_grpc.transport.v03 import METHODS, FileBytes, translate
from a2a_grpc.values import FieldError
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.cards_down import card_down

PREFIX = "/v1"
_OLD_PART = re.compile(r"^message\.content(\[\d+\])(?:(\.data)\.data)?")
_TASK = "tasks/{id}"
_PARENT = "tasks/{taskId}"
_CONFIGS = _PARENT + "/pushNotificationConfigs"
_CONFIG = _CONFIGS + "/{id}"


class Route(NamedTuple):
    verb: str
    path: str
    """Its variables are the JSON names of the 1.0 request's fields."""
    resource: tuple[str, str] | None = None
    """The field of the 0.3 request that the path fills, and its form."""


ROUTES: dict[s.AnyOperation, Route] = {
    s.SEND: Route("POST", f"{PREFIX}/message:send"),
    s.STREAM: Route("POST", f"{PREFIX}/message:stream"),
    s.GET: Route("GET", f"{PREFIX}/{_TASK}", ("name", _TASK)),
    s.CANCEL: Route("POST", f"{PREFIX}/{_TASK}:cancel", ("name", _TASK)),
    # Every SDK's server takes GET, as the proto says. Some take POST too, as the prose says.
    s.SUBSCRIBE: Route("GET", f"{PREFIX}/{_TASK}:subscribe", ("name", _TASK)),
    s.CREATE_PUSH: Route("POST", f"{PREFIX}/{_CONFIGS}", ("parent", _PARENT)),
    s.GET_PUSH: Route("GET", f"{PREFIX}/{_CONFIG}", ("name", _CONFIG)),
    s.LIST_PUSH: Route("GET", f"{PREFIX}/{_CONFIGS}", ("parent", _PARENT)),
    s.DELETE_PUSH: Route("DELETE", f"{PREFIX}/{_CONFIG}", ("name", _CONFIG)),
    s.EXTENDED_CARD: Route("GET", f"{PREFIX}/card"),
}


@dataclass(frozen=True, slots=True)
class HttpRequest:
    verb: str
    path: str
    """Percent-encoded, to be added to the agent's URL."""
    query: dict[str, str]
    body: Json | None


def request_down(operation: s.AnyOperation, request: Any, file_bytes: FileBytes) -> HttpRequest:
    route = ROUTES[operation]
    _, old_request, _ = METHODS[operation]
    fields = codec.encode(translate(request, old_request(), file_bytes))
    task_id = quote(getattr(request, "task_id", ""), safe="")
    path = route.path.format(taskId=task_id, id=quote(getattr(request, "id", ""), safe=""))
    if route.verb == "POST":
        return HttpRequest(route.verb, path, {}, fields)
    query = {name: str(value) for name, value in fields.items() if name not in ("name", "parent")}
    return HttpRequest(route.verb, path, query, None)


def request_up(operation: s.AnyOperation, fields: Json, ids: Mapping[str, str], file_bytes: FileBytes) -> Any:
    """The 1.0 request for a body or a query, and the ids in its URL. Raises `FieldError`."""
    if operation is s.CREATE_PUSH and "config" not in fields:
        # The proto makes the config the body, and Python's SDK sends the whole request.
        fields = {"config": fields, "configId": ids.get("configId")}
    resource = ROUTES[operation].resource
    if resource:
        field, form = resource
        fields = fields | {field: form.format_map(ids)}
    _, old_request, _ = METHODS[operation]
    try:
        return translate(codec.decode(fields, old_request(), exact=True), operation.request(), file_bytes)
    except FieldError as error:
        # As in every JSON generation, a part's path has 1.0's names.
        raise FieldError(error.problem, _OLD_PART.sub(r"message.parts\1\2", error.path)) from None


def response_down(operation: s.AnyOperation, response: Any, file_bytes: FileBytes) -> Json:
    """The JSON of a result, or of one event of a stream."""
    if operation is s.EXTENDED_CARD:
        return card_down(codec.encode(response))  # In the form of the public card, which is not the proto's.
    _, _, old_response = METHODS[operation]
    return codec.encode(translate(response, old_response(), file_bytes))

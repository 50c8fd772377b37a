"""Plain values in: what a caller gives, as the protocol's requests."""

import difflib
import mimetypes
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, TypedDict

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError, InvalidRequestError, ResourceExhaustedError
from a2a_grpc.skills.calling import label_input
from a2a_grpc.task.states import state_name
from a2a_grpc.values import FieldError, fill_part, fill_struct, new_id

_STATES = {state_name(state): state for state in t.TaskState.values() if state}


class SendOptions(TypedDict, total=False):
    task_id: str
    context_id: str
    message_id: str
    metadata: Mapping[str, Any]
    configuration: t.SendMessageConfiguration
    timeout: float | None
    skill: str
    headers: Mapping[str, str]
    idempotency_key: str
    reference_task_ids: Iterable[str]


def _check_options(options: SendOptions) -> None:
    """Python checks no keyword that `**options` takes, and a misspelled `task_id` would begin a new task."""
    known = SendOptions.__optional_keys__
    for name in options.keys() - known:
        hint = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, known, 1))
        raise TypeError(f"a send got an unexpected keyword argument {name!r}{hint}")


def headers_of(options: SendOptions) -> dict[str, str]:
    headers = dict(options.get("headers") or {})
    if options.get("idempotency_key"):
        headers["idempotency-key"] = options["idempotency_key"]
    return headers


def lowered(headers: Mapping[str, str]) -> dict[str, str]:
    """Names are held to gRPC's rule on every transport, so that a program works on all of them."""
    for name in headers:
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            raise InvalidRequestError(f"{name!r} cannot be a header's name; use letters, digits, -, _ and .")
    return {name.lower(): value for name, value in headers.items()}


def _file_part(path: Path, limit: int) -> t.Part:
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise ResourceExhaustedError.past("max_message_size", limit, f"{path} is too large; send its URL")
    return t.Part(raw=data, filename=path.name.encode(errors="replace").decode(), media_type=media_type_of(path.name))


def media_type_of(name: str) -> str:
    kind, compression = mimetypes.guess_type(f"./{name}")  # Without the dot, a name could pass for a data: URL.
    return kind if kind and not compression else "application/octet-stream"


@contextmanager
def _filling(place: str, members: str) -> Iterator[None]:
    """Names the field in a caller's mistake. `members` is the path that leads inside a JSON value."""
    try:
        yield
    except FieldError as error:
        whole = error.within(members if error.path else place)
        raise InvalidParamsError.at(whole.path, whole.problem) from None
    except UnicodeError:
        raise InvalidParamsError.at(place, "is not valid Unicode; send it as bytes") from None


def _add_parts(message: t.Message, content: Sequence[object], limit: int) -> None:
    for index, item in enumerate(content):
        place = f"message.parts[{index}]"
        with _filling(place, members=f"{place}.data"):
            fill_part(message.parts.add(), _file_part(item, limit) if isinstance(item, Path) else item, exact=True)


def make_request(
    content: Sequence[object], options: SendOptions, card: t.AgentCard, limit: int
) -> t.SendMessageRequest:
    _check_options(options)
    request = t.SendMessageRequest(configuration=options.get("configuration"))
    message = request.message
    if len(content) == 1 and isinstance(content[0], t.Message):
        message.CopyFrom(content[0])
    else:
        _add_parts(message, content, limit)
    if options.get("metadata") is not None:
        with _filling("metadata", members="metadata"):
            fill_struct(request.metadata, dict(options["metadata"]), exact=True)
    if options.get("skill"):
        label_input(request, card, options["skill"])
    if not message.parts:
        raise InvalidParamsError.at("message.parts", "needs at least one part")
    message.role = message.role or t.ROLE_USER
    message.message_id = options.get("message_id") or message.message_id or new_id()
    message.task_id = options.get("task_id") or message.task_id
    message.context_id = options.get("context_id") or message.context_id
    references = options.get("reference_task_ids") or ()
    message.reference_task_ids.extend([references] if isinstance(references, str) else references)
    return request


def list_request(
    context_id: str, state: str, since: datetime | None, history: int | None, artifacts: bool, page_size: int | None
) -> t.ListTasksRequest:
    request = t.ListTasksRequest(
        context_id=context_id, history_length=history, include_artifacts=artifacts or None, page_size=page_size
    )
    if state:
        name = state.lower().replace("_", "-").removeprefix("task-state-")
        if name not in _STATES:
            raise InvalidParamsError.at("status", f"must be one of {', '.join(_STATES)}")
        request.status = _STATES[name]
    if since:
        request.status_timestamp_after.FromDatetime(since)
    return request

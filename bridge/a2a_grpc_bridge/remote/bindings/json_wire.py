"""What JSON-RPC and HTTP+JSON share: everything but how a request is written."""

import re
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.transport.file_form import FileForm
from a2a_grpc_bridge.dialects.errors_up import read_error
from a2a_grpc_bridge.dialects.replies import ReplyReader
from a2a_grpc_bridge.dialects.spellings import Spelling
from a2a_grpc_bridge.remote.bindings.base import Edit, Wire
from a2a_grpc_bridge.remote.habits import Noticed
from a2a_grpc_bridge.remote.http.bodies import Body, Lightened, has_large_file
from a2a_grpc_bridge.remote.http.peer import HttpPeer

_BEGUN = "the agent had begun its stream"
NAMES_A_TASK = re.compile(r"\btask\b|task_?not_?found", re.IGNORECASE)
_METHOD_IN_PATH = re.compile(r"/(?:message|tasks)([:/]|%3A)(?:send|stream|sendSubscribe)/?$", re.IGNORECASE)
# What a status means when no code comes with it, and the operations for which it does.
_BY_STATUS: list[tuple[str, tuple[s.AnyOperation, ...], type[e.A2AError]]] = [
    ("409", (s.CANCEL,), e.TaskNotCancelableError),
    ("415", s.SENDS, e.ContentTypeNotSupportedError),
    ("422", tuple(s.OPERATIONS.values()), e.InvalidParamsError),
    ("501", s.PUSH_OPERATIONS, e.PushNotificationNotSupportedError),
    ("501", tuple(s.OPERATIONS.values()), e.UnsupportedOperationError),
]


HttpRequest = tuple[str, URL, dict[str, str], bytes | None]
"""The verb, the URL, the headers and the body."""


class JsonWire(Wire):
    _codes: Mapping[int, type[e.A2AError]] | None = None
    _files: FileForm | None = None
    _spelling: Spelling

    def __init__(self, peer: HttpPeer, url: URL, noticed: Noticed | None = None) -> None:
        self._peer = peer
        self._url = url
        self._notice = (noticed or Noticed()).add

    def _write(self, operation: s.AnyOperation, request: Any, call: s.Call, edit: Edit | None) -> HttpRequest:
        raise NotImplementedError

    def _written(
        self, operation: s.AnyOperation, request: Any, call: s.Call, edit: Edit | None
    ) -> tuple[str, URL, dict[str, str], Body | None]:
        # An edit may read the request's own files, and 0.3's HTTP+JSON may encode them twice.
        if edit is None and self._files is None and has_large_file(request):
            lightened = Lightened(request)
            verb, url, headers, text = self._write(operation, lightened.request, call, None)
            if body := lightened.restore(text or b""):
                return verb, url, headers, body
        return self._write(operation, request, call, edit)

    def _headers(self, operation: s.AnyOperation, call: s.Call, version: str) -> dict[str, str]:
        headers = s.outgoing_headers(call, version)
        headers["content-type"] = "application/json"
        headers["accept"] = "text/event-stream" if operation.streaming else "application/json"
        return headers

    async def unary(self, operation: s.AnyOperation, request: Any, call: s.Call, edit: Edit | None = None) -> Any:
        try:
            reply = await self._peer.fetch(*self._written(operation, request, call, edit), call)
        except e.A2AError as error:
            raise _by_status(error, operation) from None
        reader = ReplyReader(self._spelling, self._notice)
        response = reader.result(operation, self._result(reply))
        if reader.proto_files and self._files:
            self._files.unwrap(response)
        return response

    async def stream(self, operation: s.AnyOperation, request: Any, call: s.Call, edit: Edit | None = None) -> s.Stream:
        reader = ReplyReader(self._spelling, self._notice)
        skipped = False
        understood = False
        try:
            async with aclosing(self._peer.events(*self._written(operation, request, call, edit), call)) as replies:
                async for reply in replies:
                    event = reader.event(self._result(reply))
                    del reply  # It may be large, and the reader slow.
                    if event is None:
                        skipped = True
                        continue
                    if reader.proto_files and self._files:
                        self._files.unwrap(event)
                    understood = True
                    yield event
        except e.A2AError as error:
            if skipped:
                error.add_note(_BEGUN)
            raise _by_status(error, operation) from None
        if skipped and not understood:
            raise e.InvalidAgentResponseError("the agent sent nothing that is a task, a message or an update")

    def _result(self, reply: Any) -> Any:
        """Takes off JSON-RPC's envelope, if there is one. Its id is not checked: some agents get it wrong."""
        if type(reply) is not dict:
            return reply
        if reply.get("error") and not ("id" in reply and type(reply.get("status")) is dict):
            raise read_error(reply["error"], 200, self._codes)
        if "result" in reply:
            return reply["result"]
        if "jsonrpc" in reply:  # Some agents send events as notifications.
            return reply.get("params")
        if type(reply.get("code")) is int and reply["code"] < 0:
            raise read_error(reply, 200, self._codes)
        return reply


def follows_events(error: e.A2AError) -> bool:
    """Whether it came after events that were skipped. Then the request may have run, and must not be sent again."""
    return _BEGUN in getattr(error, "__notes__", ())


def bare_status(error: e.A2AError) -> str:
    """The HTTP status of a reply that held no A2A error."""
    return "" if error.typed else error.metadata.get(e.HTTP_STATUS, "")


def _by_status(error: e.A2AError, operation: s.AnyOperation) -> e.A2AError:
    """HTTP+JSON 0.3 has no codes, and agents on web frameworks often answer in the same way."""
    status = bare_status(error)
    kinds = [kind for wanted, operations, kind in _BY_STATUS if wanted == status and operation in operations]
    if status == "404" and NAMES_A_TASK.search(error.message):
        kinds.append(e.TaskNotFoundError)
    if not kinds:
        return error
    return kinds[0](error.message, metadata=error.metadata, details=error.details)


def below(url: URL, path: str) -> URL:
    """`path` is percent-encoded. The bytes of the URL's own path and query are kept."""
    return url.with_path(url.raw_path.rstrip("/") + path, encoded=True, keep_query=True)


def split_method(url: URL) -> tuple[URL, str]:
    """An address that names one method gives what is above that, and the separator in the method's name."""
    named = _METHOD_IN_PATH.search(url.raw_path)
    if not named:
        return url, ""
    return url.with_path(url.raw_path[: named.start()], encoded=True, keep_query=True), named[1]

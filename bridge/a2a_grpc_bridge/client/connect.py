"""`connect`: one API for calling an agent, whatever it speaks."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, Self, Unpack

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.limits import Limits
from a2a_grpc.skills.calling import label_answer
from a2a_grpc.task.states import FINISHED, STOPPED, State
from a2a_grpc_bridge.client.progress import Progress
from a2a_grpc_bridge.client.requests import SendOptions, headers_of, list_request, lowered, make_request
from a2a_grpc_bridge.client.results import Result, Update
from a2a_grpc_bridge.remote.credentials.sources import Credentials, joined
from a2a_grpc_bridge.remote.discovery import Found, Target
from a2a_grpc_bridge.remote.following.policy import Policy, within
from a2a_grpc_bridge.remote.upstream import Upstream
from a2a_grpc_bridge.security.tls import client_tls

TRANSPORTS = ("GRPC", "JSONRPC", "HTTP+JSON")
RECONNECT_SECONDS = 60.0
_SHORTEST_READ_SECONDS = 5.0
File = str | Path
Headers = Mapping[str, str] | None


class Stream:
    """The updates of one task. Nothing is sent until it is first read, and closing it leaves the task running."""

    def __init__(self, progress: Progress, updates: AsyncGenerator[Update, None]) -> None:
        self._progress = progress
        self._updates = updates
        self._error: e.A2AError | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Update:
        if self._error:
            raise self._error
        try:
            return await anext(self._updates)
        except e.A2AError as error:
            self._error = error
            raise

    @property
    def current(self) -> Result:
        """The task as far as the stream has come."""
        return self._progress.current

    async def result(self) -> Result:
        """Reads what is left, and returns the task with every update folded in."""
        async for _ in self:
            pass
        return self.current

    async def aclose(self) -> None:
        await self._updates.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class Client:
    """An agent that `connect` has reached. Every method raises a kind of `A2AError` when it fails."""

    def __init__(
        self,
        upstream: Upstream,
        found: Found,
        limits: Limits,
        tenant: str = "",
        extensions: Sequence[str] = (),
        timeout: float | None = None,
        reconnect: float = RECONNECT_SECONDS,
    ) -> None:
        self.card = found.card
        self.transport = found.binding
        self.version = found.generation.version
        self.service: s.A2AService = s.Borrowing(upstream)
        """All eleven operations, with the protocol's own types."""
        self._upstream = upstream
        self._problems = found.problems
        self._limits = limits
        self._tenant = tenant
        self._extensions = tuple(extensions)
        self._timeout = timeout
        self._reconnect = reconnect

    def _call(self, headers: Headers, timeout: float | None = None) -> s.Call:
        seconds = self._timeout if timeout is None else timeout
        return s.Call(
            headers=lowered(headers or {}),
            extensions=self._extensions,
            deadline=None if seconds is None else time.monotonic() + seconds,
        )

    async def _unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        request.tenant = self._tenant
        return await operation.on(self._upstream, request, call)

    def _prepare(self, content: Sequence[object], options: SendOptions) -> tuple[t.SendMessageRequest, s.Call]:
        request = make_request(content, options, self.card, self._limits.max_message_size)
        request.tenant = self._tenant
        return request, self._call(headers_of(options), options.get("timeout"))

    def _progress(self, until: frozenset[State], call: s.Call) -> Progress:
        policy = Policy(
            patience=self._reconnect,
            until=until,
            rests=until,
            read_timeout=max(self._reconnect, _SHORTEST_READ_SECONDS),
            thorough=True,
        )
        return Progress(self._upstream.errands, policy, call)

    def stream(self, *content: object, **options: Unpack[SendOptions]) -> Stream:
        """Sends a message, and follows its task until that finishes or waits for an answer."""
        return self._stream(*self._prepare(content, options))

    def _stream(self, request: t.SendMessageRequest, call: s.Call) -> Stream:
        progress = self._progress(STOPPED, call)
        return Stream(progress, progress.send(request))

    async def send(self, *content: object, **options: Unpack[SendOptions]) -> Result:
        """Sends a message and waits. Content is `str`, `bytes`, `Path`, JSON values, pydantic models and `Part`s."""
        # A plain SendMessage names its task only at the end, so it could not outlive its connection.
        return await self.stream(*content, **options).result()

    async def answer(self, question: Result, *content: object, **options: Unpack[SendOptions]) -> Result:
        """Continues a waiting task. After a finished one or a plain message, begins a task in the same context."""
        options["context_id"] = question.context_id
        request, call = self._prepare(content, options)
        if question.task and question.task.status.state not in FINISHED:
            request.message.task_id = question.task_id
            label_answer(request.message, question.task.status.message)
        return await self._stream(request, call).result()

    async def start(self, *content: object, **options: Unpack[SendOptions]) -> Result:
        """Sends a message, and returns as soon as there is a task."""
        request, call = self._prepare(content, options)
        request.configuration.return_immediately = True
        response = await self._unary(s.SEND, request, call)
        return Result(response.task) if response.HasField("task") else Result(message=response.message)

    def subscribe(
        self, task_id: str, *, until_finished: bool = False, timeout: float | None = None, headers: Headers = None
    ) -> Stream:
        """The task so far, then its updates. With `until_finished`, it carries on while the task waits."""
        progress = self._progress(FINISHED if until_finished else STOPPED, self._call(headers, timeout))
        return Stream(progress, progress.join(t.SubscribeToTaskRequest(tenant=self._tenant, id=task_id)))

    async def get(self, task_id: str, *, history: int | None = None, headers: Headers = None) -> Result:
        request = t.GetTaskRequest(id=task_id, history_length=history)
        return Result(await self._unary(s.GET, request, self._call(headers)))

    async def cancel(self, task_id: str, *, headers: Headers = None) -> Result:
        return Result(await self._unary(s.CANCEL, t.CancelTaskRequest(id=task_id), self._call(headers)))

    async def extended_card(self, *, headers: Headers = None) -> t.AgentCard:
        card: t.AgentCard = await self._unary(s.EXTENDED_CARD, t.GetExtendedAgentCardRequest(), self._call(headers))
        return card

    async def list(
        self,
        *,
        context_id: str = "",
        state: str = "",
        since: datetime | None = None,
        history: int | None = None,
        artifacts: bool = False,
        page_size: int | None = None,
        headers: Headers = None,
    ) -> AsyncGenerator[Result, None]:
        """The caller's tasks, latest first. Each page is fetched when it is reached."""
        request = list_request(context_id, state, since, history, artifacts, page_size)
        async for page in self._pages(request, headers):
            for task in page.tasks:
                yield Result(task)

    async def _pages(
        self, request: t.ListTasksRequest, headers: Headers = None
    ) -> AsyncGenerator[t.ListTasksResponse, None]:
        tokens = set()
        while request.page_token not in tokens:
            tokens.add(request.page_token)
            page = await self._unary(s.LIST, request, self._call(headers))
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
        raise e.InvalidAgentResponseError("the agent's pages of tasks go round in a circle")


def card_problems(client: Client) -> list[str]:
    """For the command line. This and `task_pages` are functions so that they are no part of `Client`'s public face."""
    return client._problems


def task_pages(client: Client, request: t.ListTasksRequest) -> AsyncGenerator[t.ListTasksResponse, None]:
    return client._pages(request)


def transport_names(names: Iterable[str]) -> tuple[str, ...]:
    spellings = {"JSON-RPC": "JSONRPC", "REST": "HTTP+JSON", "HTTP-JSON": "HTTP+JSON"} | {n: n for n in TRANSPORTS}
    try:
        return tuple(spellings[name.upper()] for name in names)
    except KeyError as error:
        raise e.SetupError(f"{error} is not a transport; choose from {', '.join(TRANSPORTS)}") from None


@asynccontextmanager
async def open_client(
    target: Target, credentials: Credentials | None, limits: Limits, **options: Any
) -> AsyncIterator[Client]:
    upstream = Upstream(target, limits, credentials=credentials, pass_all=True)
    try:
        timeout = options.get("timeout")
        found = await within(time.monotonic() + timeout if timeout else None, upstream.find())
        yield Client(upstream, found, limits, **options)
    finally:
        await upstream.close()


def _many(given: Any) -> Sequence[Any]:
    return [given] if isinstance(given, str | Path) else given


@asynccontextmanager
async def connect(
    url: str,
    *,
    transports: str | Sequence[str] = TRANSPORTS,
    headers: Mapping[str, str] | None = None,
    credentials: Credentials | None = None,
    ca: File | None = None,
    cert: File | None = None,
    key: File | None = None,
    trusted_keys: File | Sequence[File] = (),
    follow: bool = False,
    tenant: str = "",
    extensions: str | Sequence[str] = (),
    timeout: float | None = None,
    reconnect: float = RECONNECT_SECONDS,
    max_message_size: int = Limits().max_message_size,
) -> AsyncIterator[Client]:
    """Reads an agent's card, and takes the first of `transports` that the card offers and that answers.

    `url` is the agent's base URL, its card's URL, or grpc(s)://HOST:PORT. `credentials` is called before
    each request, and returns headers to add to `headers`. A broken stream is retried for `reconnect` seconds.
    """
    tls, grpc_tls = client_tls(*(Path(path).expanduser() if path else None for path in (ca, cert, key)))
    verify = None
    if trusted_keys:
        from a2a_grpc_bridge.security.signing import TrustedKeys

        verify = TrustedKeys(Path(path).expanduser() for path in _many(trusted_keys)).verify
    prefer = transport_names(_many(transports))
    target = Target(url=url.strip(), follow=follow, prefer=prefer, tls=tls, grpc_tls=grpc_tls, verify=verify)
    limits = Limits(max_message_size=max_message_size)
    options = {"tenant": tenant, "extensions": _many(extensions), "timeout": timeout, "reconnect": reconnect}
    async with open_client(target, joined(headers or {}, credentials), limits, **options) as client:
        yield client

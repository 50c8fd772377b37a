"""Runs an agent in your own tests, with the real engine and validation, and no socket."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from importlib.metadata import entry_points
from typing import Any, Self

from a2a_grpc import types as t
from a2a_grpc.engine.agent import Agent
from a2a_grpc.engine.engine import Engine
from a2a_grpc.engine.executors.resources import resources_of
from a2a_grpc.errors import A2AError, SetupError
from a2a_grpc.guard import Guarded
from a2a_grpc.limits import Limits
from a2a_grpc.service import ANONYMOUS, A2AService, Borrowing, Call, Caller, Stream, extensions_in
from a2a_grpc.skills.calling import label_input
from a2a_grpc.store.memory import MemoryStore
from a2a_grpc.values import fill_part, fill_struct, new_id, read_value, text_of

__all__ = ["LocalAgent", "artifact_data", "artifact_text"]


class LocalAgent:
    """`async with LocalAgent(my_agent) as agent:`. It takes whatever `serve` takes, and enters its lifespan.

    `caller` is a `Caller` or just a name. A call's own `caller` replaces it, and a call's `metadata` and `headers`
    are laid over those given here.

    An executor's exception is logged, and fails its task. With `raise_errors` it is also raised, by the next call that
    shows the task, or else on leaving.
    """

    service: A2AService
    """All eleven operations, for what the methods below leave out."""

    def __init__(
        self,
        agent: object,
        *,
        caller: Caller | str = ANONYMOUS,
        extensions: Iterable[str] = (),
        metadata: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        raise_errors: bool = False,
    ) -> None:
        self._agent = _adapted(agent)
        self._caller = caller
        self._extensions = tuple(extensions)
        self._metadata = dict(metadata or {})
        self._headers = _in_lower_case(headers)
        self._raise_errors = raise_errors
        self._errors: dict[str, BaseException] = {}
        """Those still to be raised, by task id."""

    async def __aenter__(self) -> Self:
        limits = Limits()
        async with AsyncExitStack() as stack:
            resources = await stack.enter_async_context(resources_of(self._agent))
            engine = Engine(self._agent, MemoryStore(), limits, resources=resources, on_error=self._note_error)
            stack.push_async_callback(engine.close)
            self._opened = stack.pop_all()
        self.service = Borrowing(Guarded(engine, limits))
        return self

    async def __aexit__(self, error: object = None, *_: object) -> None:
        await self._opened.aclose()
        unseen = list(self._errors.values())
        self._errors.clear()
        if unseen and not error:
            raise unseen[0]

    async def send(
        self,
        *content: object,
        task: t.Task | None = None,
        context_id: str = "",
        wait: bool = True,
        skill: str = "",
        caller: Caller | str | None = None,
        metadata: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> t.Task | Any:
        """Sends plain values, as an answer to `task` if that is given.

        Returns the task, or the `Message` of an agent that replies. That one is typed `Any`, so that a test which
        knows it gets a task need not prove so.
        """
        request = self._request(content, task, context_id, skill, metadata)
        request.configuration.return_immediately = not wait
        try:
            response = await self.service.send_message(request, self._call(caller, headers))
        except A2AError as refusal:
            self._forget(refusal)
            raise
        if response.HasField("message"):
            return response.message
        if wait:
            self._raise_error_of(response.task.id)
        return response.task

    def stream(
        self,
        *content: object,
        task: t.Task | None = None,
        context_id: str = "",
        skill: str = "",
        caller: Caller | str | None = None,
        metadata: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Stream:
        request = self._request(content, task, context_id, skill, metadata)
        return self._watched(self.service.send_streaming_message(request, self._call(caller, headers)))

    async def get(
        self, task: t.Task, *, caller: Caller | str | None = None, headers: Mapping[str, str] | None = None
    ) -> t.Task:
        found = await self.service.get_task(t.GetTaskRequest(id=task.id), self._call(caller, headers))
        self._raise_error_of(task.id)
        return found

    async def cancel(
        self, task: t.Task, *, caller: Caller | str | None = None, headers: Mapping[str, str] | None = None
    ) -> t.Task:
        return await self.service.cancel_task(t.CancelTaskRequest(id=task.id), self._call(caller, headers))

    def _call(self, caller: Caller | str | None, headers: Mapping[str, str] | None) -> Call:
        who = self._caller if caller is None else caller
        sent = self._headers | _in_lower_case(headers)
        return Call(
            caller=Caller(who) if isinstance(who, str) else who,
            headers=sent,
            extensions=self._extensions + extensions_in(sent),
        )

    def _request(
        self,
        content: Iterable[object],
        task: t.Task | None,
        context_id: str,
        skill: str,
        metadata: Mapping[str, Any] | None,
    ) -> t.SendMessageRequest:
        message = t.Message(message_id=new_id(), role=t.ROLE_USER, context_id=context_id)
        if task:
            message.task_id = task.id
        for item in content:
            fill_part(message.parts.add(), item, exact=True)
        request = t.SendMessageRequest(message=message)
        if self._metadata or metadata:
            fill_struct(request.metadata, self._metadata | dict(metadata or {}), exact=True)
        if skill:
            label_input(request, self._agent.card, skill)
        return request

    async def _watched(self, events: Stream) -> Stream:
        task_id = ""
        try:
            async with aclosing(events):
                async for event in events:
                    task_id = task_id or event.task.id
                    yield event
        except A2AError as refusal:
            self._forget(refusal)
            raise
        self._raise_error_of(task_id)

    def _note_error(self, task_id: str, error: BaseException) -> None:
        if self._raise_errors:
            self._errors[task_id] = error

    def _raise_error_of(self, task_id: str) -> None:
        if task_id in self._errors:
            raise self._errors.pop(task_id)

    def _forget(self, refusal: A2AError) -> None:
        """An executor's error that refuses the call has reached the test already, as a copy."""
        for task_id, error in self._errors.items():
            if type(error) is type(refusal) and str(error) == str(refusal):
                del self._errors[task_id]
                return


def _adapted(thing: object) -> Agent:
    """The adapters are in the bridge, which this package does not know, so they are a plug-in to it."""
    if isinstance(thing, Agent):
        return thing
    for point in entry_points(group="a2a_grpc", name="adapt"):
        adapted: Agent = point.load()(thing)
        return adapted
    raise SetupError(f"a {type(thing).__name__} is not an @agent, and no adapters were found: install a2a-grpc again")


def _in_lower_case(headers: Mapping[str, str] | None) -> dict[str, str]:
    return {name.lower(): value for name, value in (headers or {}).items()}


def _contents(answer: t.Task | t.Message) -> list[Sequence[t.Part]]:
    return [answer.parts] if isinstance(answer, t.Message) else [artifact.parts for artifact in answer.artifacts]


def artifact_text(task: t.Task | t.Message) -> str:
    """The text of a task's artifacts, or of a reply: chunks run together, and artifacts on lines of their own."""
    return "\n".join(filter(None, (text_of(parts, "") for parts in _contents(task))))


def artifact_data(task: t.Task | t.Message) -> list[Any]:
    """The data parts of a task's artifacts, or of a reply, as plain Python."""
    return [read_value(part.data) for parts in _contents(task) for part in parts if part.HasField("data")]

"""What an executor is given: one message to act on, and the means to answer."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from a2a_grpc import types as t
from a2a_grpc.engine.artifacts import ArtifactWriter
from a2a_grpc.engine.delegation.delegator import Client, Delegator, Outcome, Result
from a2a_grpc.engine.running.run import Ending, Run
from a2a_grpc.guard import require_scopes
from a2a_grpc.models import Mismatch, Violation, read_as
from a2a_grpc.service import Call, Caller
from a2a_grpc.skills.extensions import is_answer
from a2a_grpc.skills.questions import with_schema
from a2a_grpc.task.events import agent_message, status_event
from a2a_grpc.task.states import State, state_name
from a2a_grpc.values import as_uuid, digest, files_of, new_id, read_struct, read_value, text_of

Model = TypeVar("Model")
if TYPE_CHECKING:
    import typing_extensions

    # An ending returns None. Typed so, `return await turn.fail()` passes whatever the function's own result is.
    Ended = typing_extensions.TypeVar("Ended", default=None)


class Turn:
    """One run of an executor, from a caller's message until the executor returns.

    Returning completes the task, unless `require_input`, `require_auth`, `reply`, `reject` or `fail` chose
    another ending; that ending takes effect on return. An exception fails the task. Cancellation arrives
    as `CancelledError`. Content is any mix of `str`, `bytes`, `Part`s and whatever pydantic can write as JSON.
    """

    _delegator: Delegator | None = None
    _child_result_type: type[Outcome] | None = None
    _before_save: tuple[Callable[[], None], ...] = ()

    def __init__(self, run: Run, request: t.SendMessageRequest, call: Call) -> None:
        fold = run.fold
        self.request = request
        """The whole request, with its configuration and metadata."""
        self.message = request.message
        self.call = call
        self.task_id = fold.task_id
        self.context_id = fold.context_id
        self.answering = fold.answered
        """The waiting status, with its question, that this message answers. None in a task's first turn."""
        self._run = run

    @property
    def text(self) -> str:
        """The message's text parts, joined by newlines."""
        return text_of(self.message.parts)

    @property
    def data(self) -> Any:
        """The message's first data part, or the one that is marked as the answer, as plain Python; or None."""
        index = self._data_index()
        return None if index is None else read_value(self.message.parts[index].data)

    @property
    def files(self) -> list[t.Part]:
        """The parts that have `raw` bytes or a `url`."""
        return files_of(self.message.parts)

    @property
    def metadata(self) -> dict[str, Any]:
        """The request's metadata, overlaid with the message's."""
        return read_struct(self.request.metadata) | read_struct(self.message.metadata)

    @property
    def task(self) -> t.Task:
        """A copy of the task so far. Its history ends with this turn's message."""
        return self._run.fold.copy()

    @property
    def caller(self) -> Caller:
        return self.call.caller

    @property
    def extensions(self) -> tuple[str, ...]:
        """The card's extensions that this caller turned on."""
        return self.call.activated

    @property
    def resources(self) -> Any:
        """What the agent's `lifespan` yields, or None."""
        return self._run.resources

    @property
    def resumed(self) -> bool:
        """Whether an earlier run of this turn was cut short. That run may have done any part of the work."""
        return self._run.resumed

    @property
    def saved(self) -> Any:
        """The value that this task last saved, in this turn or an earlier one, as plain JSON; or None."""
        return self._run.saved

    async def save(self, value: object) -> None:
        """Stores JSON or a pydantic model with the task, where callers cannot see it, and returns once that is done.

        Events that come straight before it, with nothing else awaited between, are stored with it or not at all.
        """
        for action in self._before_save:
            action()
        await self._run.save(value)

    async def load_context(self) -> Any:
        """The value that was last saved for this caller and context, as plain JSON; or None."""
        return await self._run.load_context()

    async def save_context(self, value: object) -> None:
        """Replaces that value. Like an event, it is stored before callers see anything that follows it."""
        self._run.save_context(value)

    def parse(self, model: type[Model]) -> Model:
        """`data` as a pydantic model, or any type that pydantic validates.

        A mismatch raises `InvalidParamsError`, which names every bad field. If that ends a turn that answers a
        question, the question is asked again.
        """
        from pydantic import TypeAdapter

        index = self._data_index()
        if index is None:
            raise Mismatch("message.parts", [Violation((), "needs a data part")])
        return read_as(TypeAdapter(model), self.data, f"message.parts[{index}].data")

    def _data_index(self) -> int | None:
        parts = self.message.parts
        indexes = [index for index, part in enumerate(parts) if part.HasField("data")]
        if self.answering and len(indexes) > 1:
            indexes = [index for index in indexes if is_answer(parts[index])] or indexes
        return indexes[0] if indexes else None

    def require_scope(self, *scopes: str) -> None:
        """Raises `PermissionDeniedError` unless the caller has all of them."""
        require_scopes(self.caller, frozenset(scopes), "this request")

    async def referenced_tasks(self) -> list[t.Task]:
        """Those of the message's `reference_task_ids` that exist and are this caller's."""
        return await self._run.read_all(dict.fromkeys(self.message.reference_task_ids))

    async def context_tasks(self, limit: int = 50) -> list[t.Task]:
        """The caller's latest other tasks in this context, oldest first."""
        newest_first = await self._run.read_context(limit)
        return newest_first[::-1]

    async def progress(self, *content: object) -> None:
        """Tells callers what the agent is doing."""
        message = agent_message(*content)
        await self._run.ready()
        await self._run.write(status_event(self._run.fold, t.TASK_STATE_WORKING, message))

    def artifact(
        self,
        name: str = "",
        *,
        id: str = "",
        description: str = "",
        metadata: Mapping[str, Any] | None = None,
        append: bool = False,
    ) -> ArtifactWriter:
        """An artifact to write chunk by chunk, in `async with`.

        An earlier one with the same id is replaced or, with `append`, continued.
        """
        if append and not id:
            raise ValueError("append needs the id of the artifact to continue")
        continues = append and self._run.fold.artifact(id) is not None
        return ArtifactWriter(self._run, name, id or new_id(), description, metadata, continues)

    async def add_artifact(
        self,
        *content: object,
        name: str = "",
        id: str = "",
        description: str = "",
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Adds a whole artifact."""
        await ArtifactWriter(self._run, name, id or new_id(), description, metadata).write(*content, last=True)

    async def delegate(self, client: Client[Result], *content: object, **options: Any) -> Result:
        """Sends to another agent, copies its progress and chunks into this task, and returns its `Result`.

        `client` is from `connect()`, and the options are those of its `send`. The trace and a cancel reach the child.
        A resumed turn that gives the same agent the same content joins the child that it had.
        """
        if self._delegator is None:
            self._delegator = Delegator(self._run, name_of(self), self.call.headers)
            before_each_save(self, self._delegator.children.note_save)
        if len(content) == 1 and content[0] is self.message:  # Its ids mean nothing to the child.
            content = tuple(self.message.parts)
        result = await self._delegator.delegate(client, content, options)
        self._child_result_type = type(result)
        return result

    async def require_input(self, *question: object, schema: object = None) -> "Ended":
        """Ends the turn with a question. The answer begins a new turn on the same task.

        With a `schema` (a type that pydantic validates, or a JSON Schema), only an answer that fits it does.
        """
        if schema is not None:
            question = (with_schema(question, schema, self._run.notes),)
        self._end(t.TASK_STATE_INPUT_REQUIRED, question)
        return cast("Ended", None)

    async def require_auth(self, *explanation: object) -> "Ended":
        """Ends the turn by asking for authorization."""
        self._end(t.TASK_STATE_AUTH_REQUIRED, explanation)
        return cast("Ended", None)

    async def reject(self, *reason: object) -> "Ended":
        """Declines the task."""
        self._end(t.TASK_STATE_REJECTED, reason)
        return cast("Ended", None)

    async def fail(self, *reason: object) -> "Ended":
        """Fails the task with a reason that the caller may see."""
        self._end(t.TASK_STATE_FAILED, reason)
        return cast("Ended", None)

    async def reply(self, *content: object) -> "Ended":
        """Answers with a plain Message. If the caller has already been given a task, this completes it."""
        message = agent_message(*content)
        message.context_id = self.context_id
        self._run.ending = Ending(t.TASK_STATE_COMPLETED, message)
        self._run.reply = message if self._run.may_reply else None
        return cast("Ended", None)

    async def emit(self, update: t.TaskStatusUpdateEvent | t.TaskArtifactUpdateEvent) -> None:
        """Sends a protocol event as it is, at once. Ids and the timestamp are filled in."""
        await self._run.ready()
        if isinstance(update, t.TaskStatusUpdateEvent):
            status = update.status
            message = agent_message(status.message) if status.HasField("message") else None
            event = status_event(self._run.fold, status.state, message)
            if update.HasField("metadata"):
                event.status_update.metadata.CopyFrom(update.metadata)
        else:
            if not update.artifact.parts:
                raise ValueError("an artifact needs at least one part")
            event = t.StreamResponse(artifact_update=update)
            filled = event.artifact_update
            filled.task_id = self.task_id
            filled.context_id = self.context_id
            filled.artifact.artifact_id = filled.artifact.artifact_id or new_id()
        await self._run.write(event)

    def _end(self, state: State, content: tuple[object, ...]) -> None:
        message = agent_message(*content) if content else None
        self._run.ending = Ending(state, message)
        self._run.reply = None


def run_of(turn: Turn) -> Run:
    """For the engine and our own adapters. It is a function so that it is no part of `Turn`'s public face."""
    return turn._run


def content_in(turn: Turn, returned: object) -> object:
    """What a return value adds to the task. A child's result has been relayed already, so only its failure is left."""
    if turn._child_result_type is None or not isinstance(returned, turn._child_result_type):
        return returned
    child = returned.task
    if child and child.status.state != t.TASK_STATE_COMPLETED and turn._run.ending is None:
        reason = f"The delegated task is {state_name(child.status.state)}. {text_of(child.status.message.parts)}"
        turn._end(t.TASK_STATE_FAILED, (reason.strip(),))
    return None


def before_each_save(turn: Turn, action: Callable[[], None]) -> None:
    """For what notes how far it has come, so that the note shares the saved value's commit."""
    turn._before_save += (action,)


def name_of(turn: Turn) -> str:
    """A UUID that every run of this turn has, and no other turn."""
    asked = turn.answering.timestamp.SerializeToString() if turn.answering else b""
    return as_uuid(digest(turn.task_id, asked))

"""An executor together with its card, and the checks that the card promises."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar, overload

from a2a_grpc import types as t
from a2a_grpc.durations import seconds_in
from a2a_grpc.engine.executors.answering import take_answer
from a2a_grpc.engine.executors.plain import as_coroutine_function
from a2a_grpc.engine.executors.skills import Skills
from a2a_grpc.engine.logs.task_log import ENTRY_NOTES
from a2a_grpc.engine.turn import Turn
from a2a_grpc.errors import (
    ContentTypeNotSupportedError,
    ExtendedAgentCardNotConfiguredError,
    ExtensionSupportRequiredError,
    UnsupportedOperationError,
)
from a2a_grpc.service import Call
from a2a_grpc.skills.extensions import question_in
from a2a_grpc.store.base import Entry

Executor = Callable[[Turn], Awaitable[object]]
Lifespan = Callable[[], AbstractAsyncContextManager[Any] | AsyncIterator[Any]]
Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Words = str | Iterable[str]
_LONE = ("",)
_IMPLIED_TYPES = {"text": "text/plain", "data": "application/json"}


@dataclass(frozen=True)
class Agent:
    """What the engine runs. `@agent` makes one."""

    executor: Executor
    card: t.AgentCard
    extended_card: t.AgentCard | None = None
    lazy_task: bool = False
    """Open a task at the executor's first event and no sooner, so that a late `reply` streams as a Message."""
    resume: bool = False
    """Run a turn again if a crash, a shutdown or a lost lease cuts it short."""
    ordered: bool = False
    """Run the turns of a context one at a time, in order."""
    lifespan: Lifespan | None = None
    """Entered before the first turn and left after the last. What it yields is `turn.resources`."""
    waiting_timeout: float | None = None
    """Seconds after which a task that nobody answers fails. The server's option of that name overrides it."""
    _skills: Skills = field(default_factory=Skills, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        is_made_already = isinstance(self.lifespan, AbstractAsyncContextManager)
        if is_made_already or not (self.lifespan is None or callable(self.lifespan)):
            raise TypeError("lifespan is a function that makes a context manager: write lifespan=f, not lifespan=f()")
        timeout = self.waiting_timeout
        if not (timeout is None or (isinstance(timeout, int | float) and timeout > 0)):
            raise ValueError(f"waiting_timeout is a number of seconds above 0, not {timeout!r}")

    @cached_property
    def _input_modes(self) -> frozenset[str]:
        cards = filter(None, (self.card, self.extended_card))
        listed = [(*card.default_input_modes, *(m for s in card.skills for m in s.input_modes)) for card in cards]
        return frozenset(_essence(mode) for modes in listed for mode in modes) or frozenset({"*/*"})

    @cached_property
    def _extensions(self) -> dict[str, bool]:
        return {extension.uri: extension.required for extension in self.card.capabilities.extensions}

    def admit(self, call: Call, message: t.Message | None = None, streaming: bool = False) -> None:
        """Refuses what the card does not offer, and turns on the extensions that both sides know."""
        if streaming and not self.card.capabilities.streaming:
            raise UnsupportedOperationError("this agent does not stream")
        if self._extensions:
            call.activated = tuple(uri for uri in self._extensions if uri in call.extensions)
            for uri, required in self._extensions.items():
                if required and uri not in call.activated:
                    raise ExtensionSupportRequiredError(f"this agent requires {uri}; list it in A2A-Extensions")
        if message and not message.task_id:
            self._check_modes(message)
            if self._skills.by_id:
                self._skills.admit(call, message)

    def admit_answer(self, call: Call, message: t.Message, task: t.Task) -> None:
        """May refuse an answer to a waiting task, before anything is stored."""
        self._check_modes(message, takes_data=question_in(task.status.message.parts) is not None)
        if self._skills.by_id:
            self._skills.admit_answer(call, task)

    def _check_modes(self, message: t.Message, takes_data: bool = False) -> None:
        modes = self._input_modes
        if "*/*" in modes:
            return
        for index, part in enumerate(message.parts):
            if takes_data and part.HasField("data"):
                continue
            given = part.media_type or _IMPLIED_TYPES.get(part.WhichOneof("content") or "")
            if given and modes.isdisjoint((_essence(given), _essence(given.partition("/")[0]))):
                raise ContentTypeNotSupportedError(
                    f"message.parts[{index}] is {given[:100]!r}; this agent takes {', '.join(sorted(modes))}"
                )

    def run(self, turn: Turn) -> Awaitable[object]:
        """Every turn begins here: first ones, answers, and those that are resumed."""
        executor = self.executor
        if self._skills.by_id:
            executor = self._skills.executor_for(turn) or executor
        return executor(turn) if turn.answering is None else take_answer(turn, executor)

    @overload
    def skill(self, function: Function, /) -> Function: ...
    @overload
    def skill(
        self,
        /,
        *,
        id: str = "",
        description: str = "",
        tags: Words = (),
        examples: Iterable[object] = (),
        scopes: Words = (),
    ) -> Callable[[Function], Function]: ...

    def skill(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        id: str = "",
        description: str = "",
        tags: Words = (),
        examples: Iterable[object] = (),
        scopes: Words = (),
    ) -> Any:
        """Adds a typed skill: a function of the turn and one input, whose annotations give the schemas.

        Its name and docstring are the skill's id and description. Only a caller with all the `scopes` may use it.
        """
        from a2a_grpc.skills.writing import Skill, as_example

        def add(function: Function) -> Function:
            listing = t.AgentSkill(id=id, description=description, examples=map(as_example, _many(examples)))
            listing.tags.extend(_many(tags))
            skill = Skill(function, self.card.name, listing, " ".join(_many(scopes)).split())
            self._skills.add(skill, filter(None, (self.card, self.extended_card)))
            for derived in ("_input_modes", "_extensions"):
                vars(self).pop(derived, None)
            return function

        return add if function is None else add(function)

    def names(self) -> Collection[str]:
        """Those of the agents that this one stands for, which only a bridge has. A lone agent's is empty."""
        return _LONE

    def name_for(self, tenant: str) -> str:
        return "" if "" in self.names() else tenant

    async def extended(self, request: t.GetExtendedAgentCardRequest, call: Call) -> t.AgentCard:
        if not self.card.capabilities.extended_agent_card:
            raise UnsupportedOperationError("this agent has no extended card")
        if self.extended_card is None:
            raise ExtendedAgentCardNotConfiguredError("the card promises an extended card, but none is set")
        return self.extended_card

    async def canceled(self, task: t.Task, notes: dict[str, str], request: t.CancelTaskRequest, call: Call) -> None:
        """Called after a cancel is stored, for agents whose work goes on outside their executor."""

    def resumer(self, notes: dict[str, str]) -> Executor | None:
        """What can carry on a turn whose process has died. An ordinary executor's progress dies with it."""
        return self.run if self.resume and ENTRY_NOTES[Entry.REQUEST] in notes else None


def _many(given: Iterable[Item] | str) -> Iterable[Item | str]:
    return [given] if isinstance(given, str) else given


def _essence(media_type: str) -> str:
    # Many cards say just "text".
    bare = media_type.partition(";")[0].strip().lower()
    return bare if "/" in bare else f"{bare}/*"


def agent(
    name: str = "",
    *,
    description: str = "",
    version: str = "1.0.0",
    skills: Iterable[t.AgentSkill] = (),
    input_modes: Sequence[str] = ("*/*",),
    output_modes: Sequence[str] = ("*/*",),
    extensions: Iterable[t.AgentExtension] = (),
    extended_card: t.AgentCard | None = None,
    lazy_task: bool = False,
    resume: bool = False,
    ordered: bool = False,
    lifespan: Lifespan | None = None,
    waiting_timeout: float | str | timedelta | None = None,
) -> Callable[[Callable[[Turn], object]], Agent]:
    """Makes an agent of a function that takes a `Turn`. Its name and docstring fill in what the card leaves open.

    What it returns is the task's artifact, and what it yields are chunks of one. A plain `def` runs in a thread.
    """
    if callable(name):
        raise TypeError("write @agent(), with the parentheses")

    def decorate(given: Callable[[Turn], object]) -> Agent:
        executor = as_coroutine_function(given)
        function = getattr(given, "__name__", type(given).__name__)
        title = name or function
        about = description or inspect.cleandoc(given.__doc__ or title)
        card = t.AgentCard(
            name=title,
            description=about,
            version=version,
            capabilities=t.AgentCapabilities(
                streaming=True, extensions=extensions, extended_agent_card=True if extended_card else None
            ),
            default_input_modes=input_modes,
            default_output_modes=output_modes,
            skills=list(skills) or [t.AgentSkill(id=function, name=title, description=about, tags=[function])],
        )
        seconds = None if waiting_timeout is None else seconds_in(waiting_timeout)
        return Agent(executor, card, extended_card, lazy_task, resume, ordered, lifespan, seconds)

    return decorate

"""An executor together with its card, and the checks that the card promises."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from a2a_grpc import types as t
from a2a_grpc.engine.task_log import ENTRY_NOTES
from a2a_grpc.engine.turn import Turn
from a2a_grpc.errors import (
    ContentTypeNotSupportedError,
    ExtendedAgentCardNotConfiguredError,
    ExtensionSupportRequiredError,
    UnsupportedOperationError,
)
from a2a_grpc.service import Call
from a2a_grpc.store.base import Entry

Executor = Callable[[Turn], Awaitable[object]]
Lifespan = Callable[[], AbstractAsyncContextManager[Any] | AsyncIterator[Any]]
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
        modes = self._input_modes
        if message and "*/*" not in modes:
            for index, part in enumerate(message.parts):
                given = part.media_type or _IMPLIED_TYPES.get(part.WhichOneof("content") or "")
                if given and modes.isdisjoint((_essence(given), _essence(given.partition("/")[0]))):
                    raise ContentTypeNotSupportedError(
                        f"message.parts[{index}] is {given[:100]!r}; this agent takes {', '.join(sorted(modes))}"
                    )

    def admit_answer(self, call: Call, message: t.Message, task: t.Task) -> None:
        """May refuse an answer to a waiting task, before anything is stored."""

    async def run(self, turn: Turn) -> object:
        """Every turn begins here: first ones, answers, and those that are resumed."""
        return await self.executor(turn)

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
    waiting_timeout: float | None = None,
) -> Callable[[Executor], Agent]:
    """Makes an agent of an async function. Its name and docstring fill in what the card leaves open."""
    if callable(name):
        raise TypeError("write @agent(), with the parentheses")

    def decorate(executor: Executor) -> Agent:
        if not (inspect.iscoroutinefunction(executor) or inspect.iscoroutinefunction(type(executor).__call__)):
            raise TypeError("an executor is an `async def` function that takes a Turn and does not yield")
        function = getattr(executor, "__name__", type(executor).__name__)
        title = name or function
        about = description or inspect.cleandoc(executor.__doc__ or title)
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
        return Agent(executor, card, extended_card, lazy_task, resume, ordered, lifespan, waiting_timeout)

    return decorate

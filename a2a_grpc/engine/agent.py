"""An executor together with its card, and the checks that the card promises."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from a2a_grpc import types as t
from a2a_grpc.engine.turn import Turn
from a2a_grpc.errors import (
    ContentTypeNotSupportedError,
    ExtendedAgentCardNotConfiguredError,
    ExtensionSupportRequiredError,
    UnsupportedOperationError,
)
from a2a_grpc.service import Call

Executor = Callable[[Turn], Awaitable[object]]
_IMPLIED_TYPES = {"text": "text/plain", "data": "application/json"}


@dataclass(frozen=True)
class Agent:
    """What the engine runs. `@agent` makes one."""

    executor: Executor
    card: t.AgentCard
    extended_card: t.AgentCard | None = None
    lazy_task: bool = False
    """Open a task at the executor's first event and no sooner, so that a late `reply` streams as a Message."""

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
        return None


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
        return Agent(executor, card, extended_card, lazy_task)

    return decorate

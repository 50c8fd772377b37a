"""An agent's typed skills: which one a task is for, and who may use it."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING

from a2a_grpc import types as t
from a2a_grpc.engine.executors.plain import as_coroutine_function
from a2a_grpc.engine.turn import Turn, content_in, run_of
from a2a_grpc.errors import InvalidParamsError
from a2a_grpc.guard import require_scopes
from a2a_grpc.service import Call
from a2a_grpc.skills.extensions import selections
from a2a_grpc.task.states import STOPPED

if TYPE_CHECKING:
    from a2a_grpc.skills.writing import Skill


class Skills:
    """A task's first message selects its skill for good, and gives the input for each of its turns."""

    def __init__(self) -> None:
        self.by_id: dict[str, Skill] = {}
        self._functions: dict[str, Callable[..., Awaitable[object]]] = {}

    def add(self, skill: "Skill", cards: Iterable[t.AgentCard]) -> None:
        id = skill.typed.id
        if id in self.by_id:
            raise ValueError(f"the agent has a typed skill {id!r} already")
        for card in cards:
            skill.publish(card)
        self.by_id[id] = skill
        self._functions[id] = as_coroutine_function(skill.function)

    def _selected(self, message: t.Message) -> "tuple[Skill, int] | None":
        """The skill, and the index of the part that is its input."""
        found = selections(message.parts, [skill.typed for skill in self.by_id.values()])
        if not found:
            return None
        if len(found) > 1:
            raise InvalidParamsError.at(f"message.parts[{found[1][0]}]", "a message can hold only one skill's input")
        index, typed = found[0]
        return self.by_id[typed.id], index

    def admit(self, call: Call, message: t.Message) -> None:
        """Refuses the call itself, so that bad input leaves no task."""
        selected = self._selected(message)
        if selected:
            skill, index = selected
            _authorize(call, skill)
            skill.arguments(message.parts[index], index)

    def admit_answer(self, call: Call, task: t.Task) -> None:
        selected = self._selected(task.history[0])
        if selected:
            _authorize(call, selected[0])

    def executor_for(self, turn: Turn) -> Callable[[Turn], Awaitable[object]] | None:
        first = run_of(turn).fold.task.history[0]
        selected = self._selected(first)
        if selected is None:
            return None
        skill, index = selected
        arguments = skill.arguments(first.parts[index], index)

        async def executor(turn: Turn) -> object:
            returned = await self._functions[skill.typed.id](turn, *arguments)
            content = content_in(turn, returned)
            run = run_of(turn)
            # None is a result only if the function gave it, and chose no other ending.
            if content is None and (returned is not None or run.ending or run.fold.state in STOPPED):
                return None
            return skill.output(content)

        return executor


def _authorize(call: Call, skill: "Skill") -> None:
    require_scopes(call.caller, skill.scopes, f"the skill {skill.typed.id}")

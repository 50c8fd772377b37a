"""Serves a compiled LangGraph graph: a thread for each caller and context, and interrupts as questions."""

import inspect
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot
from pydantic import BaseModel

from a2a_grpc import Agent, Turn, agent
from a2a_grpc import types as t
from a2a_grpc.values import digest, text_of
from a2a_grpc_bridge.adapters.langgraph.checkpoints import is_durable, load_thread, paced, save_thread
from a2a_grpc_bridge.adapters.langgraph.content import answer_of, input_of, result_of
from a2a_grpc_bridge.adapters.langgraph.tokens import Tokens

Graph = Pregel[Any, Any, Any, Any]
_UNNAMED = "LangGraph"
_RESULT = "result"
# These are rebuilt from earlier checkpoints, so a context, which keeps only the latest, cannot hold them.
_CHANNELS_WITH_A_PAST = frozenset({"DeltaChannel", "TranscriptChannel"})


class _Place(BaseModel):
    """Where a task is in its thread. It tells a resumed turn whether the graph has taken its message already."""

    turn: int = 0
    """How many of the caller's messages have been offered to the graph."""
    offered_at: str = ""
    """The thread's checkpoint before the latest of them."""
    answered: str = ""
    """The id of the interrupt that it answers."""
    asked_at: str = ""
    """The thread's checkpoint at the latest question."""
    asked: str = ""
    """The id of that interrupt. A breakpoint has none."""
    whole: list[str] = []
    """The artifacts that were not cut short."""
    checkpoint: str = ""
    """It changes with each step, which shows the engine that the turn is getting on."""


class _Overtaken(Exception):
    """The question that a message answers is not the one at which the thread waits."""


def _checkpoint_of(config: RunnableConfig) -> str:
    return config["configurable"].get("checkpoint_id") or ""


def _input_fields(graph: Graph) -> dict[str, Any]:
    builder = getattr(graph, "builder", None)
    channels = builder.schemas[builder.input_schema] if builder else {}
    fields = {name: channel.ValueType for name, channel in channels.items() if isinstance(channel, BaseChannel)}
    fields.pop("__root__", None)  # The state is one bare value.
    return fields


def _default_context(graph: Graph) -> Any:
    """Templates keep their settings in a context whose fields all have defaults, and read it unchecked."""
    try:
        return graph.context_schema() if graph.context_schema else None
    except (TypeError, ValueError):  # It needs values that only the graph's owner has.
        return None


def _may_be_at_breakpoint(graph: Graph, state: StateSnapshot) -> bool:
    before = graph.interrupt_before_nodes
    return any(before == "*" or node in before or graph.interrupt_after_nodes for node in state.next)


class _Run:
    def __init__(self, graph: Graph, saver: BaseCheckpointSaver[Any], thread_id: str, turn: Turn) -> None:
        self._turn = turn
        self._place = _Place.model_validate(turn.saved or {})
        self._tokens = Tokens(turn, self._place.whole)
        self._is_durable = is_durable(saver)
        self._graph = graph.copy({"checkpointer": paced(saver, self._before_checkpoint)})
        self._config: RunnableConfig = {"configurable": {"thread_id": thread_id}}
        self._output: Any = None
        self._raised: set[str] = set()
        """The ids of the interrupts at which the graph last stopped."""

    async def to_stop(self) -> bool:
        """Runs the graph until it ends or asks, and returns whether it asked."""
        turn = self._turn
        state = await self._graph.aget_state(self._config)
        number = sum(message.role == t.ROLE_USER for message in turn.task.history)
        if self._place.turn < number:
            await self._begin(number, state)
        else:
            await self._go_on(state)
        state = await self._graph.aget_state(self._config)
        if self._raised or state.next:
            await self._ask(state)
            return True
        said = {text_of(artifact.parts, "").strip() for artifact in turn.task.artifacts}
        result = result_of(turn, self._output, said)
        if result:
            await turn.add_artifact(*result, id=_RESULT)
        return False

    async def _begin(self, number: int, state: StateSnapshot) -> None:
        place = self._place
        place.turn = number
        place.offered_at = _checkpoint_of(state.config)
        place.answered = place.asked
        if self._turn.answering and place.offered_at != place.asked_at:
            raise _Overtaken
        given = self._input(state)
        await self._save()
        await self._stream(given)

    async def _go_on(self, state: StateSnapshot) -> None:
        """After a run of the same turn that was cut short."""
        place = self._place
        for artifact in self._turn.task.artifacts:
            if artifact.artifact_id not in (*place.whole, _RESULT):
                await self._turn.add_artifact("", id=artifact.artifact_id)
        has_moved = _checkpoint_of(state.config) != place.offered_at
        if has_moved and _may_be_at_breakpoint(self._graph, state):
            return  # To run would pass it unasked.
        if not (has_moved or place.answered):
            await self._stream(self._input(state))
            return
        # An answer leaves no checkpoint, and if it were given twice it would answer the next question too.
        await self._stream(None)
        if place.answered in self._raised:
            await self._stream(self._input(state))

    def _input(self, state: StateSnapshot) -> Any:
        if not self._turn.answering:
            return input_of(self._turn, _input_fields(self._graph), state.values)
        answered = self._place.answered
        return Command(resume={answered: answer_of(self._turn)}) if answered else None

    async def _save(self) -> None:
        self._place.whole = sorted(self._tokens.whole)
        await self._turn.save(self._place)

    async def _before_checkpoint(self, config: RunnableConfig) -> None:
        """A step that is checkpointed never runs again, so what it said has to be in the store first."""
        if self._is_durable:
            await self._tokens.flush()
            self._place.checkpoint = _checkpoint_of(config)
            await self._save()

    async def _stream(self, given: Any) -> None:
        self._raised = set()
        self._tokens.begin_run()
        events: Any = self._graph.astream(
            given,
            self._config | {"callbacks": [self._tokens]},
            context=_default_context(self._graph),
            stream_mode=["messages", "values"],  # The first makes models stream, and wakes us at each token.
            output_keys=self._graph.output_channels,
            subgraphs=True,
            durability="sync",
        )
        async with aclosing(events):
            async for subgraph, mode, value in events:
                await self._tokens.flush()
                if mode == "values" and not subgraph:
                    self._output = value
                    if isinstance(value, dict):
                        self._raised.update(interrupt.id for interrupt in value.get("__interrupt__", ()))
        await self._tokens.flush()

    async def _ask(self, state: StateSnapshot) -> None:
        """Of several interrupts, the first. The others are raised again after its answer."""
        interrupt = next((each for each in state.interrupts if each.id in self._raised), None)
        self._place.asked_at = _checkpoint_of(state.config)
        self._place.asked = interrupt.id if interrupt else ""
        await self._save()
        if interrupt is None:
            await self._turn.require_input(f"Paused before {', '.join(state.next)}. Answer to go on, or cancel.")
        else:
            await self._turn.require_input(interrupt.value, schema=getattr(interrupt, "response_schema", None))


async def _serve(graph: Graph, turn: Turn) -> None:
    caller = turn.caller
    thread_id = digest(turn.request.tenant, caller.scheme, caller.name, turn.context_id)
    own = graph.checkpointer if isinstance(graph.checkpointer, BaseCheckpointSaver) else None
    if turn.resumed and not is_durable(own):
        return await turn.fail("The server stopped, and the graph has no checkpoint to go on from.")
    saver = own or await load_thread(turn, thread_id)
    try:
        paused = await _Run(graph, saver, thread_id, turn).to_stop()
    except _Overtaken:
        return await turn.fail("The graph is not waiting for this answer: the conversation has moved on, or was lost.")
    if own is None:
        await save_thread(turn, saver, paused)
    return None


def _with_memory(graph: Graph) -> Graph:
    kinds = {type(channel).__name__ for channel in graph.channels.values()}
    if not graph.checkpointer and kinds & _CHANNELS_WITH_A_PAST:
        return graph.copy({"checkpointer": InMemorySaver()})
    return graph


def from_graph(graph: Graph, name: str) -> Agent:
    graph = _with_memory(graph)

    async def run_graph(turn: Turn) -> None:
        await _serve(graph, turn)

    title = graph.name or _UNNAMED
    if title == _UNNAMED and name:
        title = name
    return agent(title, description=title, resume=is_durable(graph.checkpointer), ordered=True)(run_graph)


def from_opener(opener: Any, name: str) -> Agent:
    """An async context manager that yields a graph, for checkpointers and tools that need a running event loop."""

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[Graph]:
        async with opener() as graph:
            if not isinstance(graph, Pregel):
                raise TypeError(f"{opener.__name__} must yield a compiled graph, not a {type(graph).__name__}")
            yield _with_memory(graph)

    async def run_graph(turn: Turn) -> None:
        await _serve(turn.resources, turn)

    title = name or opener.__name__
    about = inspect.getdoc(opener) or title
    return agent(title, description=about, resume=True, ordered=True, lifespan=lifespan)(run_graph)

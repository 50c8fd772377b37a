"""The checkpointer that a turn runs with: the graph's own, or one that is kept in the context."""

import asyncio
import base64
import copy
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from a2a_grpc import Turn

Saver = BaseCheckpointSaver[Any]
logger = logging.getLogger("a2a_grpc")
_SERIALIZER = JsonPlusSerializer()
# Those that a run calls. Each has an async twin, whose name begins with an "a".
_METHODS = ("get_tuple", "put", "put_writes", "get_delta_channel_history", "get_transcript")


def is_durable(saver: object) -> bool:
    return isinstance(saver, BaseCheckpointSaver) and not isinstance(saver, InMemorySaver)


def paced(saver: Saver, before_write: Callable[[RunnableConfig], Awaitable[None]]) -> Saver:
    """A copy that awaits `before_write` first, and uses a thread where `saver` is only blocking, as SqliteSaver is."""

    async def call(method: str, *args: Any, **kwargs: Any) -> Any:
        if method.startswith("put"):
            await before_write(args[0])
        try:
            return await getattr(saver, f"a{method}")(*args, **kwargs)
        except NotImplementedError:
            return await asyncio.to_thread(getattr(saver, method), *args, **kwargs)

    twin = copy.copy(saver)
    for method in _METHODS:
        setattr(twin, f"a{method}", partial(call, method))
    return twin


class _Lenient(JsonPlusSerializer):
    """A graph with no checkpointer may hold anything in its state, so what cannot be written is kept as it is."""

    def dumps_typed(self, value: Any) -> tuple[str, Any]:
        try:
            return super().dumps_typed(value)
        except TypeError:
            return "object", value

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        kind, value = data
        return value if kind == "object" else super().loads_typed(data)


async def load_thread(turn: Turn, thread_id: str) -> Saver:
    """A checkpointer for one turn, with what `save_thread` left in the context."""
    saver = InMemorySaver(serde=_Lenient())
    kept = await turn.load_context()
    if kept:
        for namespace, checkpoint, metadata, writes in _SERIALIZER.loads_typed(("msgpack", base64.b64decode(kept))):
            place: RunnableConfig = {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace}}
            place = saver.put(place, checkpoint, metadata, checkpoint["channel_versions"])
            for task_id in dict.fromkeys(task_id for task_id, _, _ in writes):
                saver.put_writes(place, [(name, value) for owner, name, value in writes if owner == task_id], task_id)
    return saver


async def save_thread(turn: Turn, saver: Saver, paused: bool) -> None:
    """Keeps the latest checkpoint of the graph, and of each subgraph that will be entered again."""
    latest: dict[str, list[Any]] = {}
    for found in saver.list(None):  # The newest come first.
        namespace = found.config["configurable"]["checkpoint_ns"]
        is_of_one_step = ":" in namespace
        if paused or not is_of_one_step:
            latest.setdefault(namespace, [namespace, found.checkpoint, found.metadata, found.pending_writes])
    try:
        _, data = _SERIALIZER.dumps_typed(list(latest.values()))
    except TypeError as error:
        logger.warning("the graph's state is not kept for the context's next turn: %s", error)
    else:
        await turn.save_context(base64.b64encode(data).decode())

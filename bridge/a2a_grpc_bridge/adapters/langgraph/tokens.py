"""What a graph's chat models say, as one artifact for each call.

An artifact's id comes from its step of the graph. So a step that runs again, after a crash, an interrupt or a retry,
replaces what it said before.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.constants import TAG_NOSTREAM

from a2a_grpc import ArtifactWriter, Turn
from a2a_grpc.values import digest


@dataclass
class _Speech:
    id: str
    out: ArtifactWriter | None = None
    closing: AsyncExitStack = field(default_factory=AsyncExitStack)


class Tokens(BaseCallbackHandler):
    """The callbacks come on any thread, and may be blocking the event loop, so they only queue work for `flush`."""

    run_inline = True

    def __init__(self, turn: Turn, whole: Iterable[str]) -> None:
        self.whole = set(whole)
        """The ids of the artifacts that were written to their end."""
        self._turn = turn
        self._work: deque[Callable[[], Awaitable[None]]] = deque()
        self._in_order = asyncio.Lock()
        self._in_tools: set[UUID | None] = set()
        self._speeches: dict[UUID, _Speech] = {}
        self._taken: set[str] = set()

    def begin_run(self) -> None:
        self._taken.clear()

    async def flush(self) -> None:
        async with self._in_order:
            while self._work:
                await self._work.popleft()()

    def on_tool_start(self, *_: Any, run_id: UUID, **details: Any) -> None:
        self._in_tools.add(run_id)

    def on_chain_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **details: Any) -> None:
        if parent_run_id in self._in_tools:
            self._in_tools.add(run_id)

    def on_chat_model_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **details: Any) -> None:
        if parent_run_id not in self._in_tools and TAG_NOSTREAM not in (details.get("tags") or ()):
            step = (details.get("metadata") or {}).get("langgraph_checkpoint_ns", "")
            self._work.append(partial(self._begin, run_id, step))

    def on_llm_new_token(self, *_: Any, run_id: UUID, chunk: Any = None, **details: Any) -> None:
        # A message's `text` leaves out reasoning and tool calls.
        text = str(chunk.message.text) if hasattr(chunk, "message") else ""
        if text:
            self._work.append(partial(self._write, run_id, text))

    def on_llm_end(self, *_: Any, run_id: UUID, **details: Any) -> None:
        self._work.append(partial(self._end, run_id))

    def on_llm_error(self, *_: Any, run_id: UUID, **details: Any) -> None:
        self._work.append(partial(self._take_back, run_id))

    async def _begin(self, run_id: UUID, step: str) -> None:
        ids = (digest(step, str(number)) for number in count())
        id = next(id for id in ids if id not in self._taken)
        self._taken.add(id)
        self._speeches[run_id] = _Speech(id)

    async def _write(self, run_id: UUID, text: str) -> None:
        speech = self._speeches.get(run_id)
        if speech is None:
            return
        if speech.out is None:
            self.whole.discard(speech.id)
            speech.out = await speech.closing.enter_async_context(self._turn.artifact(id=speech.id))
        await speech.out.write(text)

    async def _end(self, run_id: UUID) -> None:
        speech = self._speeches.pop(run_id, None)
        if speech and speech.out:
            await speech.closing.aclose()
            self.whole.add(speech.id)

    async def _take_back(self, run_id: UUID) -> None:
        """Empties the artifact of a call that failed, and leaves its place to the next try."""
        speech = self._speeches.pop(run_id, None)
        if speech:
            self._taken.remove(speech.id)
            if speech.out:
                await self._turn.add_artifact("", id=speech.id)

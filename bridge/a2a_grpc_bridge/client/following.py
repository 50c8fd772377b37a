"""Follows one task across broken connections, so that each change is seen exactly once."""

import asyncio
import logging
import random
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import TypeVar

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.states import RUNNING, State, state_name
from a2a_grpc_bridge.client.results import Result, Update
from a2a_grpc_bridge.remote.repairs.tracker import Tracker
from a2a_grpc_bridge.remote.upstream import Upstream

logger = logging.getLogger("a2a_grpc")
T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
# How a proxy's cut looks when it does not look like a lost connection.
_CUT = re.compile(r"RST_STREAM|Stream removed|ended in the middle of an event")


async def within(deadline: float | None, awaitable: Awaitable[T]) -> T:
    if deadline is None:
        return await awaitable
    try:
        async with asyncio.timeout(deadline - time.monotonic()):
            return await awaitable
    except TimeoutError:
        raise e.DeadlineExceededError("the time ran out while waiting for the agent") from None


def may_pass(error: e.A2AError) -> bool:
    """Whether a read that failed in this way is worth another try."""
    if isinstance(error, e.ResourceExhaustedError):
        return error.metadata.get("limit") in ("max_rate", "max_streams") or "HTTP 429" in error.message
    return isinstance(error, e.UnavailableError | e.DeadlineExceededError) or bool(_CUT.search(error.message))


def _length(artifact: t.Artifact | None) -> int:
    return sum(len(part.text) if part.HasField("text") else 1 for part in artifact.parts) if artifact else 0


class Follower:
    def __init__(self, upstream: Upstream, call: s.Call, tenant: str, limit: int, patience: float) -> None:
        """Gives up at the call's deadline, or when the agent has been out of reach for `patience` seconds."""
        self._upstream = upstream
        self._deadline = call.deadline
        self._call = replace(call, deadline=None)
        self._tenant = tenant
        self._limit = limit
        self._patience = patience
        self._id = ""
        self._tracker = Tracker(limit)
        self._before: t.Task | None = None
        self._theirs = Fold(t.Task())
        self._lagging: set[str] = set()

    @property
    def current(self) -> Result:
        tracker = self._tracker
        return Result(tracker.fold.task) if tracker.started else Result(message=tracker.reply)

    async def follow(
        self, request: t.SendMessageRequest | str, until: frozenset[State]
    ) -> AsyncGenerator[Update, None]:
        """Sends a request, once, or joins the task with that id."""
        sent = None if isinstance(request, str) else request.message
        try:
            if isinstance(request, str):
                self._id, source = request, self._join(request)
            else:
                if id := request.message.task_id:
                    # To tell the old question from a new one, and earlier turns' output from this one's.
                    self._before = await within(self._deadline, self._get(id))
                    self._id, self._tracker = id, Tracker(self._limit, sent, self._before)
                source = self._upstream.send_streaming_message(request, self._call)
            pause, give_up, failure = _FIRST_PAUSE, None, None
            while True:
                heard = False
                try:
                    async with aclosing(source):
                        first = min(filter(None, (self._deadline, give_up)), default=None)
                        while event := await within(self._deadline if heard else first, anext(source, None)):
                            if failure and sent and not self._tracker.started and not _holds(event.task, sent):
                                self._patience = 0
                                raise e.UnavailableError(f"{failure}; the task does not show the answer")
                            heard, give_up = True, None
                            self._id = self._id or event.task.id
                            for update in self._accept(event):
                                pause = _FIRST_PAUSE
                                yield update
                            if self._tracker.fold.state in until or not self._tracker.started:
                                return
                except e.A2AError as error:
                    now = time.monotonic()
                    # A stream is ended when its token expires, and the hook may have a new one by now.
                    passing = may_pass(error) or (heard and isinstance(error, e.UnauthenticatedError))
                    resumable = self._tracker.started or self._before
                    if not (passing and resumable and self._patience) or (self._deadline and now >= self._deadline):
                        raise
                    if give_up and now >= give_up:
                        raise e.UnavailableError(f"{failure}; gave up after {self._patience:g} s") from None
                    give_up, failure = give_up or now + self._patience, error
                    logger.info("the stream broke (%s); reconnecting", error, extra={"task_id": self._id})
                if give_up:
                    pause = min(pause, self._patience / 4)  # Leaves time for a few attempts.
                await within(self._deadline, asyncio.sleep(pause * random.uniform(0.5, 1)))
                pause, source = min(pause * 2, _LONGEST_PAUSE), self._join(self._id)
        except e.A2AError as error:
            if self._id:
                error.metadata.setdefault("taskId", self._id)
            raise

    def _get(self, id: str) -> Awaitable[t.Task]:
        return self._upstream.get_task(t.GetTaskRequest(tenant=self._tenant, id=id), self._call)

    async def _join(self, id: str) -> s.Stream:
        """The task as it is now, then its events if they can be had."""
        request = t.SubscribeToTaskRequest(tenant=self._tenant, id=id)
        async with aclosing(self._upstream.subscribe_to_task(request, self._call)) as events:
            try:
                first = await anext(events)
            except e.A2AError:  # The task may have finished, or streams may not get through where reads do.
                first = t.StreamResponse(task=await self._get(id))
            yield first
            async for event in events:
                yield event

    def _accept(self, event: t.StreamResponse) -> Iterator[Update]:
        tracker = self._tracker
        for step in self._catch_up(event) if tracker.started else [event]:
            state = tracker.fold.state
            for told in tracker.accept(step):
                if told.HasField("artifact_update"):
                    yield Update(told, state_name(state), [told.artifact_update.artifact])
                else:
                    now = self.current
                    yield Update(told, now.state, self._new_in(told) if told.task.artifacts else (), now._spoken())

    def _new_in(self, snapshot: t.StreamResponse) -> list[t.Artifact]:
        if not self._before:
            return list(snapshot.task.artifacts)
        earlier = Tracker.knowing(t.Task(artifacts=self._before.artifacts), self._limit)
        return [told.artifact_update.artifact for told in earlier.accept(snapshot) if told.HasField("artifact_update")]

    def _catch_up(self, event: t.StreamResponse) -> Iterator[t.StreamResponse]:
        """What to give the tracker for an event, in view of what earlier connections brought."""
        mine = self._tracker.fold
        if event.HasField("task"):
            yield from self._missed_messages(event.task)
            if event.task.HasField("metadata"):
                mine.task.metadata.CopyFrom(event.task.metadata)
            yield event
            # An agent's store may be behind its stream, and then what follows has been seen in part.
            self._theirs = Fold(event.task)
            self._lagging = {a.artifact_id for a in mine.task.artifacts if self._lags(a.artifact_id)}
        elif (id := event.artifact_update.artifact.artifact_id) in self._lagging:
            self._theirs.apply(event)
            artifacts = filter(None, [self._theirs.artifact(id)])
            yield t.StreamResponse(task=t.Task(id=mine.task.id, status=mine.task.status, artifacts=artifacts))
            if not self._lags(id):
                self._lagging.remove(id)
        else:
            yield event

    def _lags(self, id: str) -> bool:
        return _length(self._theirs.artifact(id)) < _length(self._tracker.fold.artifact(id))

    def _missed_messages(self, task: t.Task) -> Iterator[t.StreamResponse]:
        """Progress that has moved into the history. Older agents' message ids cannot be relied on for this."""
        mine, found = self._tracker.fold.task, self._upstream.found
        if not (found and found.habits.trusted and mine.status.state in RUNNING):
            return
        seen = {message.message_id for message in (*mine.history, mine.status.message)}
        last = max((index for index, message in enumerate(task.history) if message.message_id in seen), default=-1)
        for message in task.history[last + 1 :]:
            if message.role == t.ROLE_AGENT and message.message_id != task.status.message.message_id:
                status = t.TaskStatus(state=t.TASK_STATE_WORKING, message=message)
                yield t.StreamResponse(status_update=t.TaskStatusUpdateEvent(status=status))


def _holds(task: t.Task, message: t.Message) -> bool:
    return any(earlier.message_id == message.message_id for earlier in task.history)

"""The eleven operations, on top of logs, the runner and the outbox."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from itertools import count, islice

from google.protobuf.empty_pb2 import Empty

from a2a_grpc import types as t
from a2a_grpc.engine.agent import Agent
from a2a_grpc.engine.intake import Intake, key_of
from a2a_grpc.engine.log import Logs, TaskLog
from a2a_grpc.engine.outbox import Notifier, Outbox
from a2a_grpc.engine.reading import Reader
from a2a_grpc.engine.runner import Replied, Runner
from a2a_grpc.engine.turn import run_of
from a2a_grpc.errors import (
    A2AError,
    UnavailableError,
)
from a2a_grpc.limits import Limits
from a2a_grpc.service import Call, PushConfig, Stream
from a2a_grpc.store.base import Conflict, Store
from a2a_grpc.task.events import cut_history
from a2a_grpc.task.states import FINISHED, RUNNING, STOPPED, State, check_subscribable

logger = logging.getLogger("a2a_grpc")
_TICK = 1.0


class Engine:
    """An `A2AService` that runs an agent. It expects requests that `Guarded` has validated."""

    def __init__(
        self,
        agent: Agent,
        store: Store,
        limits: Limits,
        *,
        notifier: Notifier | None = None,
        retention: float | None = None,
        on_outcome: Callable[[State, float | None], None] = lambda state, seconds: None,
    ) -> None:
        self._agent = agent
        self._retention = retention
        self._logs = Logs(store, on_outcome)
        self._runner = Runner(self._logs, limits)
        self._reader = Reader(self._logs, limits)
        self._outbox = Outbox(self._logs, notifier, limits.budget) if notifier else None
        self._intake = Intake(agent, self._logs, self._runner, self._reader, self._outbox)
        chores = self._watch_turns, self._adopt_orphans, self._purge
        self._upkeep = [asyncio.create_task(_repeat(chore)) for chore in chores]

    async def send_message(self, request: t.SendMessageRequest, call: Call) -> t.SendMessageResponse:
        self._agent.admit(call, request.message)
        configuration, response = request.configuration, t.SendMessageResponse()
        try:
            log, turn, task, _ = await self._intake.begin(request, call, configuration.return_immediately)
            if task is None:
                task = await self._stopped(log)
                reply = run_of(turn).reply if turn else None
                if reply and task.status.state == t.TASK_STATE_COMPLETED:
                    return t.SendMessageResponse(message=reply)
        except Replied as replied:
            return t.SendMessageResponse(message=replied.message)
        response.task.CopyFrom(task)
        cut_history(response.task, configuration)
        return response

    async def send_streaming_message(self, request: t.SendMessageRequest, call: Call) -> Stream:
        self._agent.admit(call, request.message, streaming=True)
        try:
            log, _, task, version = await self._intake.begin(request, call, True)
        except Replied as replied:
            yield t.StreamResponse(message=replied.message)
            return
        assert task
        yield t.StreamResponse(task=cut_history(task, request.configuration))
        if task.status.state in RUNNING:
            async with aclosing(self._logs.follow(log, version, STOPPED)) as events:
                async for event in events:
                    yield event

    async def subscribe_to_task(self, request: t.SubscribeToTaskRequest, call: Call) -> Stream:
        self._agent.admit(call, streaming=True)
        log, task, version = await self._logs.snapshot(key_of(request.tenant, call, request.id))
        check_subscribable(task.status.state)
        yield t.StreamResponse(task=task)
        async with aclosing(self._logs.follow(log, version, FINISHED)) as events:
            async for event in events:
                yield event

    async def get_task(self, request: t.GetTaskRequest, call: Call) -> t.Task:
        _, task, _ = await self._logs.snapshot(key_of(request.tenant, call, request.id))
        return cut_history(task, request)

    async def list_tasks(self, request: t.ListTasksRequest, call: Call) -> t.ListTasksResponse:
        return await self._reader.page(key_of(request.tenant, call, "")[0], request)

    async def cancel_task(self, request: t.CancelTaskRequest, call: Call) -> t.Task:
        log = await self._runner.cancel(key_of(request.tenant, call, request.id))
        task = log.fold.copy()
        await self._agent.canceled(task, log.notes, request, call)
        return task

    async def create_task_push_notification_config(self, request: PushConfig, call: Call) -> PushConfig:
        return await self._intake.outbox().create(key_of(request.tenant, call, request.task_id), request, call)

    async def get_task_push_notification_config(
        self, request: t.GetTaskPushNotificationConfigRequest, call: Call
    ) -> PushConfig:
        return await self._intake.outbox().get(key_of(request.tenant, call, request.task_id), request.id)

    async def list_task_push_notification_configs(
        self, request: t.ListTaskPushNotificationConfigsRequest, call: Call
    ) -> t.ListTaskPushNotificationConfigsResponse:
        key = key_of(request.tenant, call, request.task_id)
        return await self._intake.outbox().page(key, request.page_size, request.page_token)

    async def delete_task_push_notification_config(
        self, request: t.DeleteTaskPushNotificationConfigRequest, call: Call
    ) -> Empty:
        return await self._intake.outbox().delete(key_of(request.tenant, call, request.task_id), request.id)

    async def get_extended_agent_card(self, request: t.GetExtendedAgentCardRequest, call: Call) -> t.AgentCard:
        return await self._agent.extended(request, call)

    async def _stopped(self, log: TaskLog) -> t.Task:
        """The task once its turn is over and stored. It may be the log's own, so it is for copying at once."""
        while True:
            try:
                while log.fold.state in RUNNING:
                    await log.changed()
                return log.fold.task if log.visible == log.version else (await log.snapshot())[0]
            except Conflict:
                log = await self._logs.open(log.key)

    async def _watch_turns(self, tick: int) -> None:
        self._runner.fail_overdue()
        if self._outbox:
            self._outbox.wake()

    async def _adopt_orphans(self, tick: int) -> None:
        logs = self._logs
        # A write that was given up for lost may yet land, so our own tasks are also looked at now and then.
        own, logs.stranded = logs.stranded or not tick % 60, False
        try:
            orphans = dict(await logs.store.orphans(False) if logs.store.shared else ())
            if own:
                orphans |= {key: version for key, version in await logs.store.orphans(True) if not logs.runs(key)}
            pending = iter(orphans.items())
            while some := list(islice(pending, 100)):
                await asyncio.gather(*(self._intake.adopt(key, version) for key, version in some))
        except A2AError:
            logs.stranded |= own
            raise

    async def _purge(self, tick: int) -> None:
        while self._retention and await self._logs.store.purge(int(max(time.time() - self._retention, 0) * 1e6)):
            await asyncio.sleep(0)

    async def close(self, grace: float = 0) -> None:
        """Refuses new turns, lets running ones finish for `grace` seconds, and records what became of the rest."""
        for chore in self._upkeep:
            chore.cancel()
        await self._runner.close(grace, lambda log: self._agent.resumer(log.notes) is not None)
        if self._outbox:
            await self._outbox.close(min(grace, 2))
        self._logs.close(UnavailableError("the server is shutting down"))


async def _repeat(chore: Callable[[int], Awaitable[None]]) -> None:
    """Each chore has its own loop, so that one which is slow or failing holds up no other."""
    for tick in count():
        try:
            await chore(tick)
        except A2AError:
            pass  # The store has logged why.
        except Exception:
            logger.exception("upkeep failed")
        await asyncio.sleep(_TICK)

"""The eleven operations, on top of logs, the runner and the outbox."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from itertools import count
from typing import Any

from google.protobuf.empty_pb2 import Empty

from a2a_grpc import types as t
from a2a_grpc.budget import SMALL
from a2a_grpc.engine.agent import Agent
from a2a_grpc.engine.expiry import Expiry
from a2a_grpc.engine.intake import Intake, Send, key_of
from a2a_grpc.engine.logs.reading import Reader, copy_task
from a2a_grpc.engine.logs.registry import Logs
from a2a_grpc.engine.logs.replies import Replied
from a2a_grpc.engine.logs.task_log import TaskLog
from a2a_grpc.engine.outbox import Notifier, Outbox
from a2a_grpc.engine.rules import Rules
from a2a_grpc.engine.running.adoption import Adoption, owners_call
from a2a_grpc.engine.running.run import Run
from a2a_grpc.engine.running.runner import OnError, Runner
from a2a_grpc.errors import A2AError, InternalError, TaskNotCancelableError, TaskNotFoundError
from a2a_grpc.guard import account_of
from a2a_grpc.limits import Limits
from a2a_grpc.service import Call, PushConfig, Stream
from a2a_grpc.store.base import Conflict, Key, Store
from a2a_grpc.task.failures import Failure
from a2a_grpc.task.outcome import Outcome
from a2a_grpc.task.states import FINISHED, RUNNING, STOPPED, check_subscribable

logger = logging.getLogger("a2a_grpc")
_TICK = 1.0
_TICKS_BETWEEN_OWN_CHECKS = 60


class Engine:
    """An `A2AService` that runs an agent. It expects requests that `Guarded` has validated."""

    def __init__(
        self,
        agent: Agent,
        store: Store,
        limits: Limits,
        *,
        notifier: Notifier | None = None,
        resources: Any = None,
        on_ending: Callable[[Outcome], None] | None = None,
        on_error: OnError | None = None,
    ) -> None:
        """`resources` is what `resources_of(agent)` yields. Close the engine before leaving that."""
        self.store = store
        self._agent = agent
        self._budget = limits.budget
        self._logs = Logs(store, on_ending)
        self._runner = Runner(agent, self._logs, limits, resources, on_error)
        self._reader = Reader(self._logs, limits)
        self._outbox = Outbox(self._logs, notifier, limits.budget) if notifier else None
        self._intake = Intake(agent, self._logs, self._runner, self._reader, self._outbox)
        self._adoption = Adoption(agent, self._logs, self._runner, self._reader)
        self._expiry = Expiry(agent, self._logs, self._give_up_waiting)
        chores = (
            self._watch_turns,
            self._adopt_orphans,
            lambda tick: self._expiry.purge(),
            lambda tick: self._expiry.end_unanswered(),
        )
        self._upkeep = [asyncio.create_task(_repeat(chore)) for chore in chores]

    def set_rules(self, server: Rules, agents: Mapping[str, Rules]) -> None:
        """Takes effect at once. An agent that is not named has the server's."""
        self._runner.set_rules(server, agents)
        self._expiry.set_rules(server, agents)

    async def send_message(self, request: t.SendMessageRequest, call: Call) -> t.SendMessageResponse:
        self._agent.admit(call, request.message)
        send = await self._intake.prepare(request, call)
        configuration = request.configuration
        response = t.SendMessageResponse()
        try:
            if configuration.return_immediately:
                await self._begin_and_show(send, response.task)
                return response
            log, run = await self._begin(send)
            await self._show_when_stopped(log, send, response.task)
        except Replied as replied:
            return t.SendMessageResponse(message=await replied.stored())
        if run and run.reply and response.task.status.state == t.TASK_STATE_COMPLETED:
            return t.SendMessageResponse(message=run.reply)
        return response

    async def send_streaming_message(self, request: t.SendMessageRequest, call: Call) -> Stream:
        self._agent.admit(call, request.message, streaming=True)
        send = await self._intake.prepare(request, call)
        event = t.StreamResponse()
        try:
            log, version = await self._begin_and_show(send, event.task)
        except Replied as replied:
            event.message.CopyFrom(await replied.stored())
        else:
            if event.task.status.state in RUNNING:
                log.add_reader(self._budget, send.account)
                try:
                    yield event
                    async with aclosing(self._logs.follow(log, version, STOPPED)) as events:
                        async for event in events:
                            yield event
                finally:
                    log.remove_reader()
                return
        yield event

    async def subscribe_to_task(self, request: t.SubscribeToTaskRequest, call: Call) -> Stream:
        self._agent.admit(call, streaming=True)
        account = account_of(call)
        log, event, version = await self._reader.subscribe(key_of(request.tenant, call, request.id), account)
        log.add_reader(self._budget, account)
        try:
            check_subscribable(event.task.status.state)
            yield event
            async with aclosing(self._logs.follow(log, version, FINISHED)) as events:
                async for event in events:
                    yield event
        finally:
            log.remove_reader()

    async def get_task(self, request: t.GetTaskRequest, call: Call) -> t.Task:
        return await self._reader.get(key_of(request.tenant, call, request.id), account_of(call), request)

    async def list_tasks(self, request: t.ListTasksRequest, call: Call) -> t.ListTasksResponse:
        owner, _ = key_of(request.tenant, call, "")
        return await self._reader.page(owner, account_of(call), request, grpc=call.transport == "grpc")

    async def cancel_task(self, request: t.CancelTaskRequest, call: Call) -> t.Task:
        key = key_of(request.tenant, call, request.id)
        log = await self._runner.cancel(key)
        task = log.fold.copy()
        await self._agent.canceled(task, log.notes, request, call)
        if log.size < SMALL:
            return task
        # A cancel makes room, so it never waits for any. Its large reply does.
        del log, task
        return await self._reader.get(key, account_of(call), t.GetTaskRequest(), patient=True)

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

    async def _begin(self, send: Send) -> tuple[TaskLog, Run | None]:
        while True:
            log, run = await self._intake.begin(send)
            if not send.is_named:
                return log, run
            with suppress(Conflict):
                await log.reach(log.version)
                return log, run

    async def _begin_and_show(self, send: Send, task: t.Task) -> tuple[TaskLog, int]:
        """Fills `task` with the task as the turn begins. Returns its log and version once that much is stored."""
        while True:
            log, run = await self._intake.begin(send)
            log.add_reader(self._budget, send.account)
            try:
                # A new turn has waited for room already. A repeat can ask for a running task again and again.
                if run is None and log.size >= SMALL:
                    await self._reader.room_for_reply(log, send.account)
                version = log.version
                copy_task(log, task, send.configuration)
                await log.reach(version)
                return log, version
            except Conflict:
                task.Clear()
            finally:
                log.remove_reader()

    async def _show_when_stopped(self, log: TaskLog, send: Send, task: t.Task) -> None:
        """Fills `task` with the task once its turn is over and stored."""
        while True:
            log.footprint.enter(self._budget, send.account, log.size)
            try:
                while log.fold.state in RUNNING:
                    await log.changed()
                if log.size >= SMALL:
                    await log.reach(log.version)
                    await asyncio.sleep(0)  # The turn and the store let go of their copies before we make ours.
                    await self._reader.room_for_reply(log, send.account)
                if log.fold.state not in RUNNING:  # Another call may have answered it meanwhile.
                    copy_task(log, task, send.configuration)
                    return await log.reach(log.version)
            except Conflict:
                task.Clear()
            finally:
                log.footprint.leave()
            log = await self._logs.open(log.key)

    async def _watch_turns(self, tick: int) -> None:
        self._runner.fail_overdue()
        if self._outbox:
            self._outbox.wake()

    async def _adopt_orphans(self, tick: int) -> None:
        # A write that was given up for lost may yet land, so our own tasks are also looked at now and then.
        await self._adoption.adopt_orphans(recheck=tick % _TICKS_BETWEEN_OWN_CHECKS == 0)

    async def _give_up_waiting(self, log: TaskLog, seconds: float) -> None:
        log.stop_runner()
        log.fail(Failure.WAITING_TIMEOUT, seconds)
        with suppress(Conflict):  # It was answered just in time.
            await log.reach(log.version)
            await self._tell_agent(log)

    async def _tell_agent(self, log: TaskLog) -> t.Task:
        """Of a task that was ended without a call from its owner."""
        task = log.fold.copy()
        request = t.CancelTaskRequest(tenant=log.tenant, id=task.id)
        await self._agent.canceled(task, log.notes, request, owners_call(log, self._agent.name_for(log.tenant)))
        return task

    async def cancel_any(self, key: Key) -> t.Task:
        """For operators, who may cancel anybody's task."""
        return await self._tell_agent(await self._runner.cancel(key))

    async def erase(self, key: Key, *, finished: bool = False) -> bool:
        """Cancels a task and deletes it. False if there is none. One known to be `finished` is not even loaded."""
        if not finished:
            with suppress(TaskNotFoundError, TaskNotCancelableError, InternalError):  # A damaged one can be erased too.
                await self.cancel_any(key)
        return await self._logs.delete(key)

    async def erase_contexts(self, owner: str) -> None:
        """Ends what is left of an owner whose tasks have been erased."""
        self._logs.stop_unstored(owner)
        await self.store.forget_owner(owner)

    async def drain(self, agent: str) -> None:
        """Returns when the turns that an agent has now, running or queued, have ended."""
        await self._runner.drain(agent)

    async def close(self, grace: float = 0) -> None:
        """Refuses new turns, lets running ones finish for `grace` seconds, and records what became of the rest."""
        for chore in self._upkeep:
            chore.cancel()
        await self._runner.close(grace)
        if self._outbox:
            await self._outbox.close(min(grace, 2))
        self._logs.close()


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

"""What each of the operators' methods does."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, replace
from typing import cast
from urllib.parse import urlsplit

from google.protobuf.timestamp_pb2 import Timestamp

from a2a_grpc import types as t
from a2a_grpc.admin.directory import Directory, with_replies
from a2a_grpc.admin.paging import Room, read_token, rows_wanted, write_token
from a2a_grpc.admin.timeline import Mark, Timeline
from a2a_grpc.budget import Hold
from a2a_grpc.engine.engine import Engine
from a2a_grpc.errors import InvalidParamsError, TaskNotFoundError, UnsupportedOperationError
from a2a_grpc.service import Caller, PushConfig
from a2a_grpc.store.base import NEVER, without_replies
from a2a_grpc.store.overview import Overview, Parked, ParkedPlace, ParkedQuery, Summary, TaskPlace, TaskQuery
from a2a_grpc.task.states import FINISHED, State
from a2a_grpc.types import admin as a

Facts = dict[str, str | int]
_ALL_STATES = frozenset(t.TaskState.values())
_BATCH = 200
_ERASED_AT_ONCE = 8
"""To cancel a task may load it."""
_PASSES = 5
"""Over a caller's tasks. One that changes during a pass can be missed by it."""


@dataclass(frozen=True, slots=True)
class Action:
    """One call of an operator's."""

    operator: Caller
    facts: Facts
    """What the audit log is told of it."""
    hold: Hold

    def note_task(self, task: Summary) -> None:
        self.facts.update(task_id=task.id, owner=task.owner)
        if task.agent:
            self.facts["agent"] = task.agent
        if task.caller_name:
            self.facts.update(subject=task.caller_name, subject_scheme=task.caller_scheme or "")

    def note_caller(self, caller: a.CallerSelector) -> None:
        self.facts["subject"] = caller.name
        if caller.HasField("scheme"):
            self.facts["subject_scheme"] = caller.scheme


class Admin:
    def __init__(self, engine: Engine, overview: Overview, directory: Directory) -> None:
        self._engine = engine
        self._overview = overview
        self._directory = directory

    async def list_tasks(self, request: a.ListTasksRequest, action: Action) -> a.ListTasksResponse:
        if not _ALL_STATES.issuperset(request.states):
            raise InvalidParamsError.at("states", "holds a number that is no state")
        rows = rows_wanted(request.page_size)
        before = read_token(request.page_token, TaskPlace(NEVER))
        if request.HasField("updated_before"):
            before = min(before, TaskPlace(_microseconds(request.updated_before)))
        owners = await self._owners(request.caller, action) if request.HasField("caller") else None
        if request.HasField("owner"):
            action.facts["owner"] = request.owner
            named = with_replies(request.owner)
            owners = named if owners is None else owners & named
        if request.agent:
            action.facts["agent"] = request.agent
        query = TaskQuery(
            limit=rows + 1,
            states=set(request.states) or _ALL_STATES,
            agent=request.agent or None,
            owners=owners,
            since=_microseconds(request.updated_since) if request.HasField("updated_since") else -NEVER,
            before=before,
        )
        found = await self._overview.tasks(query)
        tasks = Room(rows).take(map(_task_summary, found))
        token = write_token(found[len(tasks) - 1].place) if len(tasks) < len(found) else ""
        return a.ListTasksResponse(tasks=tasks, next_page_token=token)

    async def list_task_events(self, request: a.ListTaskEventsRequest, action: Action) -> a.ListTaskEventsResponse:
        room = Room(rows_wanted(request.page_size))
        start = read_token(request.page_token, Mark())
        task = await self._task(request.task, action)
        events, rest = await Timeline(self._engine.store, task.key, action.hold).page(start, room)
        token = write_token(rest) if rest else ""
        return a.ListTaskEventsResponse(task=_task_summary(task), events=events, next_page_token=token)

    async def cancel_task(self, request: a.CancelTaskRequest, action: Action) -> a.CancelTaskResponse:
        task = await self._task(request.task, action)
        status = (await self._engine.cancel_any(task.key)).status
        canceled = task._replace(state=status.state, updated=_microseconds(status.timestamp))
        return a.CancelTaskResponse(task=_task_summary(canceled))

    async def erase_task(self, request: a.EraseTaskRequest, action: Action) -> a.EraseTaskResponse:
        task = await self._task(request.task, action)
        if not await self._erase(task):
            raise TaskNotFoundError.of(task.id)
        return a.EraseTaskResponse(task=_task_summary(task))

    async def erase_caller(self, request: a.EraseCallerRequest, action: Action) -> a.EraseCallerResponse:
        action.facts["count"] = 0
        erased = 0
        for _ in range(_PASSES):
            owners = await self._owners_to_erase(request, action)
            before_pass = erased
            async for batch in self._tasks_of(owners):
                erased += sum(await asyncio.gather(*map(self._erase, batch)))
                action.facts["count"] = erased  # The call may be cut short.
            for owner in set(map(without_replies, owners)):
                await self._engine.erase_contexts(owner)
            if erased == before_pass:
                return a.EraseCallerResponse(erased_task_count=erased)
        raise UnsupportedOperationError(
            f"{erased} tasks are erased, but the caller keeps making more; revoke its credentials, and erase it again"
        )

    async def list_parked_webhooks(
        self, request: a.ListParkedWebhooksRequest, action: Action
    ) -> a.ListParkedWebhooksResponse:
        rows = rows_wanted(request.page_size)
        after = read_token(request.page_token, ParkedPlace(0))
        query = await self._parked_query(request.filter, action)
        found = await self._overview.parked(replace(query, limit=rows + 1, after=after))
        webhooks = Room(rows).take(map(_parked_webhook, found))
        token = write_token(found[len(webhooks) - 1].place) if len(webhooks) < len(found) else ""
        return a.ListParkedWebhooksResponse(webhooks=webhooks, next_page_token=token)

    async def replay_webhooks(self, request: a.ReplayWebhooksRequest, action: Action) -> a.ReplayWebhooksResponse:
        if not request.HasField("filter"):
            raise InvalidParamsError.at("filter", "is required; an empty one takes every parked webhook")
        query = await self._parked_query(request.filter, action)
        began = time.time_ns() // 1000
        action.facts["count"] = 0
        replayed = 0
        # One that is parked again meanwhile comes last, and is left.
        while batch := [webhook for webhook in await self._overview.parked(query) if webhook.parked <= began]:
            replayed += await self._overview.replay(batch)
            action.facts["count"] = replayed
            query = replace(query, after=batch[-1].place)
        return a.ReplayWebhooksResponse(replayed_count=replayed)

    async def _erase(self, task: Summary) -> bool:
        return await self._engine.erase(task.key, finished=task.state in FINISHED)

    async def _task(self, selector: a.TaskSelector, action: Action, field: str = "task") -> Summary:
        action.facts["task_id"] = selector.id
        task = await self._directory.task(selector, field)
        action.note_task(task)
        return task

    async def _owners(self, caller: a.CallerSelector, action: Action, field: str = "caller") -> set[str]:
        action.note_caller(caller)
        owners = await self._directory.owners(caller, action.operator, field)
        return set(owners.known)

    async def _owners_to_erase(self, request: a.EraseCallerRequest, action: Action) -> set[str]:
        """Also those with nothing stored, who may have a turn that has not written yet."""
        if request.HasField("owner"):
            action.facts["owner"] = request.owner
            return with_replies(request.owner)
        action.note_caller(request.caller)
        owners = await self._directory.owners(request.caller, action.operator)
        schemes = set(owners.known.values())
        if len(schemes) > 1:
            listed = ", ".join(map(repr, sorted(schemes)))
            raise InvalidParamsError.at("caller.scheme", f"is needed, as the name belongs to callers of {listed}")
        if schemes:
            [request.caller.scheme] = schemes  # A later pass must not turn to another caller.
            action.note_caller(request.caller)
        return {owner for owner, scheme in owners.possible.items() if not schemes or scheme in schemes}

    async def _tasks_of(self, owners: Collection[str]) -> AsyncIterator[list[Summary]]:
        for owner in await self._overview.known_among(owners):
            query = TaskQuery(limit=_BATCH, states=_ALL_STATES, owners=[owner], before=TaskPlace(NEVER))
            while found := await self._overview.tasks(query):
                for start in range(0, len(found), _ERASED_AT_ONCE):
                    yield found[start : start + _ERASED_AT_ONCE]
                query = replace(query, before=found[-1].place)

    async def _parked_query(self, wanted: a.WebhookFilter, action: Action) -> ParkedQuery:
        owners = await self._owners(wanted.caller, action, "filter.caller") if wanted.HasField("caller") else None
        task = await self._task(wanted.task, action, "filter.task") if wanted.HasField("task") else None
        if wanted.agent:
            action.facts["agent"] = wanted.agent
        if wanted.webhook_id:
            action.facts["webhook_id"] = wanted.webhook_id
        return ParkedQuery(
            limit=_BATCH,
            agent=wanted.agent or None,
            owners=owners,
            task=task.key if task else None,
            id=wanted.webhook_id or None,
            after=ParkedPlace(0),
        )


def _microseconds(moment: Timestamp) -> int:
    """Rounded up, as a store's times are whole ones."""
    exact = moment.seconds * 1_000_000 - (-moment.nanos // 1000)
    return max(-NEVER, min(exact, NEVER))


def _timestamp(microseconds: int) -> Timestamp:
    seconds, rest = divmod(microseconds, 1_000_000)
    return Timestamp(seconds=seconds, nanos=rest * 1000)


def _task_summary(task: Summary) -> a.TaskSummary:
    return a.TaskSummary(
        id=task.id,
        owner=task.owner,
        context_id=task.context_id,
        state=cast(State, task.state),
        update_time=_timestamp(task.updated),
        agent=task.agent,
        tenant=task.tenant,
        caller_name=task.caller_name,
        caller_scheme=task.caller_scheme,
    )


def _parked_webhook(webhook: Parked) -> a.ParkedWebhook:
    url = urlsplit(PushConfig.FromString(webhook.config).url)
    return a.ParkedWebhook(
        task=_task_summary(webhook.task),
        id=webhook.id,
        origin=f"{url.scheme}://{url.netloc.rpartition('@')[2]}",
        park_time=_timestamp(webhook.parked),
        owed_event_count=webhook.task.version - webhook.delivered,
    )

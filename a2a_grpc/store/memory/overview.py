"""The memory store across owners. It holds few enough tasks to look at them all."""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from a2a_grpc.store.base import Key
from a2a_grpc.store.memory.rows import Row
from a2a_grpc.store.memory.webhooks import MemoryWebhooks
from a2a_grpc.store.overview import Parked, ParkedQuery, Summary, TaskQuery


def _summary(key: Key, row: Row) -> Summary:
    owner, id = key
    origin = row.origin
    names = (origin.agent, origin.tenant, origin.caller_name, origin.caller_scheme) if origin else (None,) * 4
    return Summary(row.updated, id, owner, row.context_id, row.state, row.version, *names)


def _is_whose(task: Summary, query: TaskQuery | ParkedQuery) -> bool:
    return query.agent in (None, task.agent) and (query.owners is None or task.owner in query.owners)


class MemoryOverview:
    def __init__(self, rows: Mapping[Key, Row], webhooks: MemoryWebhooks) -> None:
        self._rows = rows
        self._webhooks = webhooks

    def _summaries(self) -> Iterator[Summary]:
        return (_summary(key, row) for key, row in self._rows.items())

    async def prepare(self) -> None:
        """There is nothing to build."""

    async def tasks(self, query: TaskQuery) -> list[Summary]:
        def is_wanted(task: Summary) -> bool:
            is_in_time = query.since <= task.updated and task.place < query.before
            return is_in_time and task.state in query.states and _is_whose(task, query)

        return heapq.nlargest(query.limit, filter(is_wanted, self._summaries()), key=lambda task: task.place)

    async def task(self, key: Key) -> Summary | None:
        row = self._rows.get(key)
        return _summary(key, row) if row else None

    async def tasks_with_id(self, id: str, limit: int) -> list[Summary]:
        return list(islice((task for task in self._summaries() if task.id == id), limit))

    async def samples_of(self, caller_name: str) -> list[Summary]:
        by_owner = {task.owner: task for task in self._summaries() if task.caller_name == caller_name}
        return list(by_owner.values())

    async def known_among(self, owners: Collection[str]) -> set[str]:
        return {owner for owner, _ in self._rows}.intersection(owners)

    async def parked(self, query: ParkedQuery) -> list[Parked]:
        def is_wanted(webhook: Parked) -> bool:
            is_named = query.task in (None, webhook.task.key) and query.id in (None, webhook.id)
            return is_named and webhook.place > query.after and _is_whose(webhook.task, query)

        return heapq.nsmallest(query.limit, filter(is_wanted, self._all_parked()), key=lambda webhook: webhook.place)

    def _all_parked(self) -> Iterator[Parked]:
        for rest in self._webhooks.parked_rests():
            webhook = rest.webhook
            task = _summary(webhook.key, self._rows[webhook.key])
            yield Parked(task, webhook.id, webhook.config, webhook.delivered, rest.parked)

    async def replay(self, webhooks: Sequence[Parked]) -> int:
        return sum(self._webhooks.unpark(webhook.task.key, webhook.id, webhook.parked) for webhook in webhooks)

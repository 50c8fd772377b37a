"""The memory store's webhooks."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterator

from a2a_grpc.limits import MAX_WEBHOOKS
from a2a_grpc.store.base import NEVER, Key, Rest, Webhook

_Name = tuple[Key, str]


class MemoryWebhooks:
    """A webhook that is owed events is ready, claimed or resting, and any other is none of these."""

    def __init__(self, version_of: Callable[[Key], int]) -> None:
        self._version_of = version_of
        self._webhooks: dict[Key, dict[str, Webhook]] = {}
        self._ready: OrderedDict[_Name, None] = OrderedDict()
        self._claimed: set[_Name] = set()
        self._resting: dict[_Name, Rest] = {}
        self._alarms: list[tuple[int, _Name]] = []
        """A heap. An entry whose webhook was woken sooner is passed over."""
        self._lanes: dict[str, OrderedDict[_Name, None]] = {}

    def _fits(self, webhook: Webhook) -> bool:
        return len(self._webhooks.get(webhook.key, {}).keys() - {webhook.id}) < MAX_WEBHOOKS

    def _put(self, webhook: Webhook) -> int:
        """Returns by how many bytes the task has grown."""
        webhooks = self._webhooks.setdefault(webhook.key, {})
        growth = len(webhook.config)
        if old := webhooks.get(webhook.id):
            webhook = webhook._replace(delivered=old.delivered)
            growth -= len(old.config)
        webhooks[webhook.id] = webhook
        self._wake((webhook.key, webhook.id))
        return growth

    def _remove(self, key: Key, id: str) -> int:
        """Returns by how many bytes the task has shrunk."""
        name = key, id
        self._end_rest(name)
        self._ready.pop(name, None)
        self._claimed.discard(name)
        old = self._webhooks.get(key, {}).pop(id, None)
        return len(old.config) if old else 0

    def _remove_all(self, key: Key) -> None:
        if key in self._webhooks:
            for id in list(self._webhooks[key]):
                self._remove(key, id)
            self._webhooks.pop(key, None)

    def _offer(self, name: _Name) -> None:
        key, id = name
        owed = self._webhooks[key][id].delivered < self._version_of(key)
        if owed and name not in self._claimed and name not in self._resting:
            self._ready[name] = None

    def _end_rest(self, name: _Name) -> None:
        rest = self._resting.pop(name, None)
        if rest and rest.waits_for:
            lane = self._lanes[rest.waits_for]
            del lane[name]
            if not lane:
                del self._lanes[rest.waits_for]

    def _wake(self, name: _Name) -> None:
        self._end_rest(name)
        self._offer(name)

    def _keeps_task(self, key: Key, before: int) -> bool:
        for id, webhook in self._webhooks.get(key, {}).items():
            rest = self._resting.get((key, id))
            parked_long_ago = rest is not None and 0 < rest.parked < before
            if webhook.delivered < self._version_of(key) and not parked_long_ago:
                return True
        return False

    def parked_rests(self) -> Iterator[Rest]:
        return (rest for rest in self._resting.values() if rest.parked)

    def unpark(self, key: Key, id: str, parked: int) -> bool:
        """False unless the webhook has been parked since exactly then."""
        rest = self._resting.get((key, id))
        if rest is None or rest.parked != parked:
            return False
        self._webhooks[key][id] = rest.webhook._replace(failing_since=0)
        self._wake((key, id))
        return True

    async def webhooks(self, key: Key) -> list[Webhook]:
        return sorted(self._webhooks.get(key, {}).values())

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        names = [self._ready.popitem(last=False)[0] for _ in range(min(limit, len(self._ready)))]
        self._claimed.update(names)
        return [self._webhooks[key][id] for key, id in names]

    async def advance_webhook(self, webhook: Webhook, delivered: int, release: bool) -> Webhook | None:
        name = webhook.key, webhook.id
        if name not in self._claimed:
            return None
        webhooks = self._webhooks[webhook.key]
        if webhooks[webhook.id].delivered != delivered:
            webhooks[webhook.id] = webhooks[webhook.id]._replace(delivered=delivered, failing_since=0)
        if release:
            self._claimed.remove(name)
            self._offer(name)
        return webhooks[webhook.id]

    async def rest_webhooks(self, rests: list[Rest]) -> None:
        for rest in rests:
            webhook = rest.webhook
            name = webhook.key, webhook.id
            if name not in self._claimed:
                continue
            self._claimed.remove(name)
            webhooks = self._webhooks[webhook.key]
            if webhooks[webhook.id].config != webhook.config:
                self._offer(name)
                continue
            webhooks[webhook.id] = webhook
            self._resting[name] = rest
            if rest.due != NEVER:
                heapq.heappush(self._alarms, (rest.due, name))
            if rest.waits_for:
                self._lanes.setdefault(rest.waits_for, OrderedDict())[name] = None

    async def wake_webhooks(self, until: int, limit: int) -> int:
        woken = 0
        while woken < limit and self._alarms and self._alarms[0][0] <= until:
            due, name = heapq.heappop(self._alarms)
            if name in self._resting and self._resting[name].due == due:
                self._wake(name)
                woken += 1
        return woken

    async def wake_lane(self, lane: str, limit: int) -> int:
        woken = 0
        while woken < limit and lane in self._lanes:
            self._wake(next(iter(self._lanes[lane])))
            woken += 1
        return woken

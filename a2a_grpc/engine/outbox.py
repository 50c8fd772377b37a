"""Webhooks: the four push operations, and delivery from the log, at least once and in order."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from google.protobuf.empty_pb2 import Empty

from a2a_grpc import types as t
from a2a_grpc.engine.log import Logs
from a2a_grpc.errors import A2AError, ResourceExhaustedError, TaskNotFoundError
from a2a_grpc.generations import GENERATIONS
from a2a_grpc.limits import MAX_WEBHOOKS
from a2a_grpc.service import Call, PushConfig
from a2a_grpc.store.base import Key, Webhook
from a2a_grpc.task.states import STOPPED
from a2a_grpc.values import digest, new_id

logger = logging.getLogger("a2a_grpc")
_CLAIM = 500
# A receiver that has missed this many deliveries in a row is taken for dead, and gets retries only for a turn's end.
_MISSES = 10


@dataclass(frozen=True, slots=True)
class Delivery:
    id: str
    """The same on every attempt, so that a receiver can drop repeats."""
    config: PushConfig
    generation: str
    payload: t.StreamResponse | t.Task
    """1.0 gets each event. Older generations get the whole task, whenever its status changes."""


class Notifier(Protocol):
    retry_delays: tuple[float, ...]

    async def check(self, url: str, field: str) -> None:
        """Raises `InvalidParamsError` for an address that will not be called."""

    async def deliver(self, delivery: Delivery) -> bool:
        """Makes one attempt, within a time-out, and says whether the receiver took it."""


class Outbox:
    def __init__(self, logs: Logs, notifier: Notifier) -> None:
        self._logs = logs
        self._store = logs.store
        self._notifier = notifier
        self._wake = asyncio.Event()
        self._senders: dict[tuple[Key, str], asyncio.Task[None]] = {}
        self._dispatcher = asyncio.create_task(self._dispatch())
        logs.webhook_owed = self.wake = self._wake.set

    async def prepare(self, key: Key, config: PushConfig, call: Call, field: str = "") -> Webhook:
        """Checks a config and fills in its ids. `field` is its place in a send, if it came in one."""
        await self._notifier.check(config.url, field + "url")
        config.task_id = key[1]
        if not config.id and not GENERATIONS[call.version].names_webhooks:
            config.id = key[1]  # Such callers read the config back by the task's id.
        elif not config.id:
            # Clients attach the same config to every send, which must not add a webhook for each turn.
            config.id = digest(key[1], config.url) if field else new_id()
        if sum(other.id != config.id for other in await self._store.webhooks(key)) >= MAX_WEBHOOKS:
            raise ResourceExhaustedError.past("webhooks", MAX_WEBHOOKS, "the task has too many webhooks")
        return Webhook(key, config.id, call.version, config.SerializeToString(), 0)

    async def create(self, key: Key, config: PushConfig, call: Call) -> PushConfig:
        log = await self._logs.open(key)
        version = log.visible
        webhook = await self.prepare(key, config, call)
        await self._store.put_webhook(webhook._replace(delivered=version))
        self.wake()
        return config

    async def _configs(self, key: Key) -> list[PushConfig]:
        await self._logs.open(key)
        return [PushConfig.FromString(webhook.config) for webhook in await self._store.webhooks(key)]

    async def get(self, key: Key, id: str) -> PushConfig:
        for config in await self._configs(key):
            if config.id == id:
                return config
        raise TaskNotFoundError(f"task {key[1]!r} has no push config {id!r}", metadata={"taskId": key[1]})

    async def page(self, key: Key, size: int, token: str) -> t.ListTaskPushNotificationConfigsResponse:
        rest = sorted((c for c in await self._configs(key) if c.id > token), key=lambda config: config.id)
        page = rest[: size or None]
        token = page[-1].id if len(page) < len(rest) else ""
        return t.ListTaskPushNotificationConfigsResponse(configs=page, next_page_token=token)

    async def delete(self, key: Key, id: str) -> Empty:
        await self._logs.open(key)
        await self._store.delete_webhook(key, id)
        return Empty()

    async def _dispatch(self) -> None:
        while True:
            self._wake.clear()
            claimed: list[Webhook] = []
            with suppress(A2AError):  # The engine wakes us again in a moment.
                claimed = await self._store.claim_webhooks(_CLAIM)
            for webhook in claimed:
                # Each has a task of its own, so a dead receiver delays nobody else.
                name = webhook.key, webhook.id
                if earlier := self._senders.get(name):
                    earlier.cancel()  # It was sleeping while the webhook was deleted and made anew.
                self._senders[name] = sender = asyncio.create_task(_Sender(self._logs, self._notifier, webhook).run())
                sender.add_done_callback(partial(self._done, name))
            if len(claimed) < _CLAIM:
                await self._wake.wait()

    def _done(self, name: tuple[Key, str], sender: asyncio.Task[None]) -> None:
        if self._senders.get(name) is sender:
            del self._senders[name]
        self.wake()  # An event may have come just as the webhook was let go.

    async def close(self, grace: float) -> None:
        """Gives deliveries a moment to finish. What is left stays owed to the next process."""
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                await asyncio.sleep(0.05)
                while self._senders:
                    await asyncio.sleep(0.05)
        tasks = [self._dispatcher, *self._senders.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class _Lost(Exception):
    """The webhook has been deleted, or another process has taken it."""


class _Sender:
    """Walks one claimed webhook to the end of its task's log."""

    def __init__(self, logs: Logs, notifier: Notifier, webhook: Webhook) -> None:
        self._logs = logs
        self._notifier = notifier
        self._webhook = webhook
        self._position = webhook.delivered
        self._misses = 0

    async def run(self) -> None:
        store = self._logs.store
        while True:
            try:
                record = await store.load(self._webhook.key, self._position)
                if not record or not record.events:
                    await store.advance_webhook(self._webhook, self._position, release=True)
                    return
                await self._save()
                for data in record.events:
                    await self._send(t.StreamResponse.FromString(data))
            except _Lost:
                return
            except A2AError:  # The store is failing. We carry on from where we were.
                await asyncio.sleep(1)

    async def _save(self) -> None:
        """Records progress, and learns of any change to the config."""
        if not (current := await self._logs.store.advance_webhook(self._webhook, self._position, release=False)):
            raise _Lost
        self._webhook = current

    async def _send(self, event: t.StreamResponse) -> None:
        # A caller's own messages are not news, and before 1.0 only a change of status is.
        if event.HasField("message") or (
            event.HasField("artifact_update") and not GENERATIONS[self._webhook.generation].pushes_events
        ):
            self._position += 1
            return
        patient = self._misses < _MISSES or event.status_update.status.state in STOPPED
        delays = iter(self._notifier.retry_delays if patient else ())
        while not (taken := await self._attempt(event)) and (delay := next(delays, None)) is not None:
            await asyncio.sleep(delay)
            await self._save()
        if not taken and patient:
            logger.warning("a webhook delivery was given up", extra={"task_id": self._webhook.key[1]})
        self._misses = 0 if taken else self._misses + 1
        self._position += 1
        await self._save()

    async def _attempt(self, event: t.StreamResponse) -> bool:
        webhook, task = self._webhook, None
        if not GENERATIONS[webhook.generation].pushes_events:
            task = event.task
            if event.HasField("status_update"):
                _, task, _ = await self._logs.snapshot(webhook.key)
                task.status.CopyFrom(event.status_update.status)
        id = digest(*webhook.key, webhook.id, str(self._position + 1))
        delivery = Delivery(id, PushConfig.FromString(webhook.config), webhook.generation, task or event)
        try:
            return await self._notifier.deliver(delivery)
        except Exception:  # One event that cannot be sent must not hold back those behind it for good.
            logger.exception("a webhook could not be sent", extra={"task_id": webhook.key[1]})
            return False

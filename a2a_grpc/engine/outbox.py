"""Webhooks: the four push operations, and delivery from the log, at least once and in order."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from google.protobuf.empty_pb2 import Empty

from a2a_grpc import types as t
from a2a_grpc.engine.log import Logs
from a2a_grpc.engine.state import STOPPED
from a2a_grpc.errors import A2AError, ResourceExhaustedError, TaskNotFoundError
from a2a_grpc.limits import MAX_WEBHOOKS
from a2a_grpc.service import Call, PushConfig
from a2a_grpc.store.base import Key, Webhook
from a2a_grpc.values import digest, new_id

logger = logging.getLogger("a2a_grpc")
_CLAIM = 500


@dataclass(frozen=True, slots=True)
class Delivery:
    id: str
    """The same on every attempt, so that a receiver can drop repeats."""
    config: PushConfig
    generation: str
    event: t.StreamResponse
    task: Callable[[], Awaitable[t.Task]]
    """Reads the task, for the generations whose payload is the whole of it."""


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
        self._tasks = {asyncio.create_task(self._dispatch())}
        logs.webhook_owed = self.wake = self._wake.set

    async def prepare(self, key: Key, config: PushConfig, call: Call, field: str = "") -> Webhook:
        """Checks a config and fills in its ids."""
        await self._notifier.check(config.url, field + "url")
        config.task_id = key[1]
        # Before 1.0, callers that give no id read the config back by the task's.
        config.id = config.id or (new_id() if call.version == "1.0" else key[1])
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
                task = asyncio.create_task(self._serve(webhook))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            if len(claimed) < _CLAIM:
                await self._wake.wait()

    async def _serve(self, claimed: Webhook) -> None:
        """Each webhook has a task of its own, so a dead receiver delays nobody else."""
        webhook: Webhook | None = claimed
        while webhook:
            try:
                if webhook := await self._store.advance_webhook(webhook, webhook.delivered, release=False):
                    claimed = webhook
                    webhook = await self._send_owed(webhook)
            except A2AError:
                await asyncio.sleep(1)
                webhook = claimed
        self.wake()

    async def _send_owed(self, webhook: Webhook) -> Webhook | None:
        """Sends what the log holds now. Returns the webhook if it is still ours and may be owed more."""
        record = await self._store.load(webhook.key, webhook.delivered)
        if not record or not record.events:
            await self._store.advance_webhook(webhook, webhook.delivered, release=True)
            return None
        alive = True
        for version, data in enumerate(record.events, webhook.delivered + 1):
            event = t.StreamResponse.FromString(data)
            if event.HasField("message"):
                continue
            # Once a receiver has used up its retries, only the end of a turn is worth another round.
            patient = alive or event.status_update.status.state in STOPPED
            for delay in (*(self._notifier.retry_delays if patient else ()), None):
                alive = await self._notifier.deliver(self._delivery(webhook, version, event))
                settled = alive or delay is None
                if not settled:
                    await asyncio.sleep(delay or 0)
                elif not alive:
                    logger.warning("a webhook delivery was given up", extra={"task_id": webhook.key[1]})
                current = await self._store.advance_webhook(webhook, version - (not settled), release=False)
                if current is None:
                    return None
                webhook = current
                if settled:
                    break
        return webhook._replace(delivered=record.version)

    def _delivery(self, webhook: Webhook, version: int, event: t.StreamResponse) -> Delivery:
        async def task() -> t.Task:
            return (await self._logs.snapshot(webhook.key))[1]

        id = digest(*webhook.key, webhook.id, str(version))
        return Delivery(id, PushConfig.FromString(webhook.config), webhook.generation, event, task)

    async def close(self, grace: float) -> None:
        """Gives deliveries a moment to finish. What is left stays owed to the next process."""
        await asyncio.sleep(0.05)
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while len(self._tasks) > 1:
                    await asyncio.sleep(0.05)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

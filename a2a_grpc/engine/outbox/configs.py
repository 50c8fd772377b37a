"""The four push operations."""

from google.protobuf.empty_pb2 import Empty

from a2a_grpc import types as t
from a2a_grpc.budget import Budget
from a2a_grpc.engine.logs.registry import Logs
from a2a_grpc.engine.outbox.dispatcher import Dispatcher
from a2a_grpc.engine.outbox.notifier import Notifier
from a2a_grpc.errors import ResourceExhaustedError, TaskNotFoundError
from a2a_grpc.generations import GENERATIONS
from a2a_grpc.guard import account_of
from a2a_grpc.limits import MAX_WEBHOOKS
from a2a_grpc.service import Call, PushConfig
from a2a_grpc.store.base import Key, Webhook
from a2a_grpc.values import digest, new_id


def _too_many() -> ResourceExhaustedError:
    return ResourceExhaustedError.past("webhooks", MAX_WEBHOOKS, "the task has too many webhooks")


class Outbox:
    def __init__(self, logs: Logs, notifier: Notifier, budget: Budget) -> None:
        self._logs = logs
        self._store = logs.store
        self._notifier = notifier
        self._dispatcher = Dispatcher(logs, notifier, budget)
        logs.on_webhook_owed = self._dispatcher.look

    def wake(self) -> None:
        """To be called every second or so, for retries and for what other processes have left."""
        self._dispatcher.look_and_wake()

    async def close(self, grace: float) -> None:
        await self._dispatcher.close(grace)

    async def prepare(self, key: Key, config: PushConfig, call: Call, field: str) -> Webhook:
        """For a config that came in a send, at `field`. The turn's first write registers it."""
        # Clients attach the same config to every send, which must not add a webhook for each turn.
        return await self._check(key, config, call, field, digest(key[1], config.url))

    async def check_room(self, webhook: Webhook) -> None:
        """A write that would pass the limit all the same loses as a conflict, and its send is then checked again."""
        if sum(other.id != webhook.id for other in await self._store.webhooks(webhook.key)) >= MAX_WEBHOOKS:
            raise _too_many()

    async def create(self, key: Key, config: PushConfig, call: Call) -> PushConfig:
        version = await self._logs.version(key)
        webhook = await self._check(key, config, call, "", new_id())
        if not await self._store.put_webhook(webhook._replace(delivered=version)):
            raise _too_many()
        self._dispatcher.look()
        return config

    async def _check(self, key: Key, config: PushConfig, call: Call, field: str, default_id: str) -> Webhook:
        """Also fills in the config's ids."""
        caller = digest(account_of(call))
        await self._notifier.check(config.url, field + "url", caller)
        config.task_id = key[1]
        if not config.id:
            config.id = default_id if GENERATIONS[call.version].names_webhooks else key[1]
        return Webhook(key, config.id, call.version, config.SerializeToString(), 0, caller, agent=call.agent)

    async def _configs(self, key: Key) -> list[PushConfig]:
        await self._logs.version(key)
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
        await self._logs.version(key)
        await self._store.delete_webhook(key, id)
        return Empty()

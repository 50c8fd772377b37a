"""Walks one claimed webhook along its task's log, until the end or until it has to rest."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack

from a2a_grpc import types as t
from a2a_grpc.budget import SMALL, Budget
from a2a_grpc.engine.logs.registry import Logs
from a2a_grpc.engine.outbox import resting
from a2a_grpc.engine.outbox.lanes import Lane, Receiver, caller_of
from a2a_grpc.engine.outbox.notifier import Attempt, Delivery, Notifier, Verdict
from a2a_grpc.engine.outbox.resting import Pause
from a2a_grpc.errors import A2AError, InternalError
from a2a_grpc.generations import GENERATIONS, Generation
from a2a_grpc.service import PushConfig
from a2a_grpc.store.base import Page, Webhook
from a2a_grpc.task.states import RUNNING, State
from a2a_grpc.values import digest

logger = logging.getLogger("a2a_grpc")
_COPIES = 5
"""Of what is delivered: as stored, as a message, as a document and as JSON, the last two with base64."""
_PAGE_SIZE = SMALL // (_COPIES + 1)
_TURN_SECONDS = 5
"""For how long a sender keeps its place in a lane for which others wait."""
_PROGRESS_BYTES_A_SECOND = 500_000
_LONGEST_BREATHER = 1


class _Stop(Exception):
    """With no pause, the webhook has been deleted, replaced or taken by another process."""

    def __init__(self, pause: Pause | None = None) -> None:
        super().__init__()
        self.pause = pause


class Sender:
    def __init__(
        self, logs: Logs, notifier: Notifier, budgets: Sequence[Budget], webhook: Webhook, lanes: tuple[Lane, Receiver]
    ) -> None:
        self._logs = logs
        self._store = logs.store
        self._notifier = notifier
        self._budgets = budgets
        self._webhook = webhook
        self._position = webhook.delivered
        self._lanes = lanes
        self._receiver = lanes[1]
        self._probing = self._receiver.is_down(time.time())
        """It was let in to make one attempt at a receiver that is down."""
        self._announced: State | None = None
        self._breather = 0.0

    @property
    def _generation(self) -> Generation:
        return GENERATIONS[self._webhook.generation]

    def _as_it_stands(self) -> Webhook:
        return self._webhook._replace(delivered=self._position)

    async def run(self) -> Pause | None:
        turn_ends = time.monotonic() + _TURN_SECONDS
        while True:
            try:
                if not await self._send_page():
                    await self._store.advance_webhook(self._webhook, self._position, release=True)
                    return None
            except _Stop as stop:
                return stop.pause
            except InternalError:  # The task is damaged, and its log has said so.
                return resting.parked(self._as_it_stands(), time.time())
            except A2AError:  # The store is failing. We carry on from where we were.
                await asyncio.sleep(1)
                continue
            if self._breather:
                await asyncio.sleep(min(self._breather, _LONGEST_BREATHER))
                self._breather = 0
            for lane in self._lanes:
                if lane.has_waiters and not self._probing and time.monotonic() > turn_ends:
                    return resting.behind_others(self._as_it_stands(), lane, time.time())

    async def _send_page(self) -> bool:
        """False at the end of the log. Nothing large is read before there is room for it, or kept afterwards."""
        key = self._webhook.key
        page = await self._store.read_log(key, self._position, _PAGE_SIZE)
        if not page.size:
            return False
        size = page.size
        if not self._generation.pushes_events:
            if page.events and not any(self._is_news(t.StreamResponse.FromString(data)) for data in page.events):
                self._position = page.version
                return True
            size += await self._logs.size(key)
        with ExitStack() as holds:
            if size * _COPIES >= SMALL:
                for budget in self._budgets:
                    hold = holds.enter_context(budget.hold(f"webhooks {caller_of(self._webhook)}"))
                    await hold.reserve(size * _COPIES, patient=True)
                self._check_receiver()
                await self._save()  # The wait may have been long.
            if not page.events:
                page = await self._store.read_log(key, self._position, page.size)
            self._position = page.version - len(page.events)
            if self._generation.pushes_events:
                await self._send_events(page)
            else:
                await self._send_tasks(page, size)
        return True

    def _is_news(self, event: t.StreamResponse) -> bool:
        """Callers' messages and marks of private writes are not. Where whole tasks are sent, only a status is."""
        kind = event.WhichOneof("payload")
        if kind == "artifact_update":
            return self._generation.pushes_events
        return kind in ("task", "status_update")

    async def _send_events(self, page: Page) -> None:
        for data in page.events:
            event = t.StreamResponse.FromString(data)
            if self._is_news(event):
                await self._deliver(event)
            else:
                self._position += 1

    async def _send_tasks(self, page: Page, size: int) -> None:
        """Progress that a later status has overtaken is left out, since the task that is sent then includes it."""
        events = [t.StreamResponse.FromString(data) for data in page.events]
        last_status = max((index for index, event in enumerate(events) if self._is_news(event)), default=-1)
        log = await self._logs.open(self._webhook.key) if last_status >= 0 else None
        for index, event in enumerate(events):
            if log is None or not self._is_news(event):
                self._position += 1
                continue
            status = event.task.status if event.HasField("task") else event.status_update.status
            is_progress = status.state in RUNNING and status.state == self._announced
            overtaken_beyond_page = page.version < page.latest and log.has_moved_past(status)
            if is_progress and (index < last_status or overtaken_beyond_page):
                self._position += 1
                continue
            await self._deliver(event.task if event.HasField("task") else await self._task_with(status))
            self._announced = status.state
            if is_progress:
                # Each repeats the whole history. With this pause their bytes grow with time, not with its square.
                self._breather += size / _PROGRESS_BYTES_A_SECOND

    async def _task_with(self, status: t.TaskStatus) -> t.Task:
        _, task, _ = await self._logs.snapshot(self._webhook.key)
        task.status.CopyFrom(status)
        return task

    async def _deliver(self, payload: t.StreamResponse | t.Task) -> None:
        """Moves past one event, or stops."""
        self._check_receiver()
        self._probing = False
        webhook = self._as_it_stands()
        id = digest(*webhook.key, webhook.id, str(self._position + 1))
        config = PushConfig.FromString(webhook.config)
        delivery = Delivery(id, config, self._generation, payload, caller_of(webhook), webhook.agent)
        try:
            attempt = await self._notifier.deliver(delivery)
        except Exception:  # One event that cannot be written must not hold back those behind it for good.
            logger.exception("a webhook could not be sent", extra={"task_id": webhook.key[1]})
        else:
            now = time.time()
            if attempt.verdict is Verdict.GONE:
                raise _Stop(resting.parked(webhook, now))
            if attempt.verdict is not Verdict.TAKEN:
                raise _Stop(self._after_failure(webhook, attempt, now))
            self._receiver.succeeded(webhook, now)
        self._position += 1
        await self._save()

    def _after_failure(self, webhook: Webhook, attempt: Attempt, now: float) -> Pause:
        retries = self._notifier.retries
        receiver = self._receiver
        delay = max(retries.delay(resting.failing_for(webhook, now)), attempt.retry_after)
        receiver.failed(webhook, attempt, now, delay)
        if receiver.has_waiters and receiver.is_down(now):
            # The next probe is another's, in case the fault is with this address alone.
            return resting.until_receiver_is_back(webhook, retries, now, receiver)
        return resting.after_failure(webhook, retries, now, delay)

    def _check_receiver(self) -> None:
        now = time.time()
        webhook = self._as_it_stands()
        if not self._probing and self._receiver.halts(webhook, now):
            raise _Stop(resting.until_receiver_is_back(webhook, self._notifier.retries, now, self._receiver))

    async def _save(self) -> None:
        """Records progress. A webhook with a new config may belong in other lanes, so it is claimed afresh."""
        current = await self._store.advance_webhook(self._webhook, self._position, release=False)
        if current is None:
            raise _Stop
        if (current.config, current.generation) != (self._webhook.config, self._webhook.generation):
            await self._store.advance_webhook(current, self._position, release=True)
            raise _Stop
        self._webhook = current

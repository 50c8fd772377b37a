"""Claims webhooks that are owed events, and gives each a sender or a rest."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

from a2a_grpc.budget import Budget
from a2a_grpc.engine.logs.registry import Logs
from a2a_grpc.engine.outbox import resting
from a2a_grpc.engine.outbox.lanes import REMEMBERED_LANES, Lane, Lanes
from a2a_grpc.engine.outbox.notifier import LONGEST_DELAY, Notifier
from a2a_grpc.engine.outbox.resting import MICROSECONDS, Pause
from a2a_grpc.engine.outbox.sender import Sender
from a2a_grpc.errors import A2AError
from a2a_grpc.limits import MIB
from a2a_grpc.store.base import Key, Webhook

logger = logging.getLogger("a2a_grpc")
MAX_SENDERS = 5000
WEBHOOK_BYTES = 192 * MIB
"""Webhooks can wait, so they take less of the server's budget than they could."""
_BATCH = 500
_TIMED_UP_TO = 5
"""Seconds. A longer rest is ended by the engine's tick, and so needs no timer of its own."""
_TIMER_SLACK = 0.005
_Name = tuple[Key, str]


class Dispatcher:
    """One loop does all the claiming, resting and waking, so that what it knows of who waits cannot race."""

    def __init__(self, logs: Logs, notifier: Notifier, budget: Budget) -> None:
        self._logs = logs
        self._store = logs.store
        self._notifier = notifier
        self._budgets = Budget(WEBHOOK_BYTES), budget
        self._lanes = Lanes()
        self._senders: dict[_Name, asyncio.Task[Pause | None]] = {}
        self._pauses: dict[_Name, Pause] = {}
        """Not yet in the store."""
        self._may_have_room: set[Lane] = set()
        self._timers: dict[Lane, asyncio.TimerHandle] = {}
        # Lanes are gone with the last process, so what waited for them is tried now.
        self._wake_until = time.time() + LONGEST_DELAY
        self._work = asyncio.Event()
        self._loop = asyncio.create_task(self._run())

    def look(self) -> None:
        """A webhook may be owed events."""
        self._work.set()

    def look_and_wake(self) -> None:
        """A resting one may be due too."""
        self._wake_until = max(self._wake_until, time.time())
        self._work.set()

    async def _run(self) -> None:
        while True:
            self._work.clear()
            try:
                await self._store_pauses()
                await self._wake_due()
                if await self._claim():
                    await self._wake_lanes()
            except A2AError:  # The store is failing.
                await asyncio.sleep(1)
            except Exception:
                logger.exception("webhooks could not be dispatched")
                await asyncio.sleep(1)
            await self._work.wait()

    async def _store_pauses(self) -> None:
        pauses = dict(self._pauses)
        if not pauses:
            return
        await self._store.rest_webhooks([pause.rest for pause in pauses.values()])
        now = time.time()
        for name, (rest, lane) in pauses.items():
            del self._pauses[name]
            delay = rest.due / MICROSECONDS - now
            if delay < _TIMED_UP_TO:
                asyncio.get_running_loop().call_later(delay + _TIMER_SLACK, self.look_and_wake)
            if lane:
                lane.has_waiters = True
                self._changed(lane)
        parked = [task_id for ((_, task_id), _), pause in pauses.items() if pause.rest.parked]
        if parked:
            text = "webhooks parked: %d; their receivers are gone, or failed for all of webhook_retry_for"
            logger.warning(text, len(parked), extra={"task_id": parked[0]})

    async def _wake_due(self) -> None:
        until = self._wake_until
        if not until:
            return
        while await self._store.wake_webhooks(int(until * MICROSECONDS), _BATCH) == _BATCH:
            await asyncio.sleep(0)
        if self._wake_until == until:
            self._wake_until = 0

    async def _claim(self) -> bool:
        """True if nothing is left to claim."""
        limit = min(_BATCH, MAX_SENDERS - len(self._senders))
        if limit <= 0:
            return False
        claimed = await self._store.claim_webhooks(limit)
        for webhook in claimed:
            self._admit(webhook)
        if len(claimed) == limit or self._pauses:
            self.look()
        return len(claimed) < limit

    def _admit(self, webhook: Webhook) -> None:
        name = webhook.key, webhook.id
        # We may still be busy with an earlier webhook of this name, which has been deleted.
        self._pauses.pop(name, None)
        if name in self._senders:
            self._senders.pop(name).cancel()
        now = time.time()
        retries = self._notifier.retries
        lanes = self._lanes.of(webhook)
        receiver = lanes[1]
        full = [lane for lane in lanes if lane.senders >= lane.width]
        if receiver.halts(webhook, now) and not receiver.takes_probe(webhook, now, retries.first_delay):
            self._pauses[name] = resting.until_receiver_is_back(webhook, retries, now, receiver)
        elif full:
            self._pauses[name] = resting.behind_others(webhook, full[-1], now)
        else:
            for lane in lanes:
                lane.senders += 1
            sending = asyncio.create_task(Sender(self._logs, self._notifier, self._budgets, webhook, lanes).run())
            sending.add_done_callback(partial(self._ended, webhook, lanes))
            self._senders[name] = sending

    def _ended(self, webhook: Webhook, lanes: tuple[Lane, ...], sending: asyncio.Task[Pause | None]) -> None:
        for lane in lanes:
            lane.senders -= 1
            self._changed(lane)
        self.look()  # An event may have come just as the webhook was let go.
        name = webhook.key, webhook.id
        if self._senders.get(name) is not sending:
            return
        del self._senders[name]
        if sending.cancelled():
            return
        if error := sending.exception():
            logger.error("a webhook's sender failed", exc_info=error, extra={"task_id": webhook.key[1]})
            self._pauses[name] = resting.parked(webhook, time.time())
        elif pause := sending.result():
            self._pauses[name] = pause

    def _changed(self, lane: Lane) -> None:
        self._lanes.remember(lane)
        if lane.has_waiters:
            self._may_have_room.add(lane)
            self.look()

    async def _wake_lanes(self) -> None:
        for lane in list(self._may_have_room):
            self._may_have_room.remove(lane)
            now = time.time()
            room = lane.room(now)
            if room > 0:
                lane.has_waiters = await self._store.wake_lane(lane.name, room) == room
                self._changed(lane)
                self.look()
            elif now < lane.opens_at:
                self._set_timer(lane, lane.opens_at - now)

    def _set_timer(self, lane: Lane, delay: float) -> None:
        def ring() -> None:
            del self._timers[lane]
            self._changed(lane)

        if lane in self._timers:
            self._timers.pop(lane).cancel()
        if len(self._timers) < REMEMBERED_LANES:
            self._timers[lane] = asyncio.get_running_loop().call_later(delay + _TIMER_SLACK, ring)

    async def close(self, grace: float) -> None:
        """Gives deliveries a moment to finish. What is left stays owed to the next process."""
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                await asyncio.sleep(0.05)
                while self._senders or self._pauses:
                    await asyncio.sleep(0.05)
        tasks = [self._loop, *self._senders.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for timer in self._timers.values():
            timer.cancel()

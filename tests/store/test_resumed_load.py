"""Resumable turns under load, while their servers are killed, paused and replaced. RESTARTS=50 runs the long test."""

import asyncio
import itertools
import os
import random
import signal
from collections import Counter, defaultdict
from contextlib import ExitStack, asynccontextmanager

import pytest

from a2a_grpc.errors import UnavailableError
from a2a_grpc.testing import artifact_data
from a2a_grpc_bridge import connect
from a2a_grpc_bridge.client.connect import TRANSPORTS
from tests.support.calls import eventually, state, texts
from tests.support.cutter import Cutter
from tests.support.resumable import serve
from tests.support.writes import DONE

RESTARTS = int(os.environ.get("RESTARTS", 1))
pytestmark = [pytest.mark.slow, pytest.mark.timeout(180 + 30 * RESTARTS)]
CALLERS = 12
CALLERS_IN_A_CONTEXT = 2
MESSAGES_IN_A_CONTEXT = 5


class Fleet:
    """Servers behind a balancer, which gives each new connection to the next of them."""

    def __init__(self, store, stack):
        self.servers = []
        self._store = store
        self._stack = stack
        self._turns = itertools.count()

    def _port(self, kind):
        server = self.servers[next(self._turns) % len(self.servers)]
        if server.popen.poll() is not None:
            raise ConnectionRefusedError  # Its port may be another program's by now.
        return int(getattr(server, kind).rpartition(":")[2])

    async def open(self, cutter):
        self.url = "http://" + await cutter.front(lambda: self._port("url"))
        self._grpc = await cutter.front(lambda: self._port("grpc"))

    async def start(self):
        options = ["--grace", "0.2", "--public-url", self.url, "--public-grpc", self._grpc]
        return self._stack.enter_context(await asyncio.to_thread(serve, self._store, *options))

    async def kill(self, index):
        self.servers[index].kill()
        self.servers[index] = await self.start()

    async def replace(self, index):
        old = self.servers[index]
        old.popen.terminate()
        assert await asyncio.to_thread(old.popen.wait, 60) == 0
        assert "Traceback" not in old.output
        self.servers[index] = await self.start()

    async def pause(self, index):
        """For longer than its lease, so that it wakes with turns which another replica is running."""
        self.servers[index].popen.send_signal(signal.SIGSTOP)
        await asyncio.sleep(3.5)
        self.servers[index].popen.send_signal(signal.SIGCONT)


class Load:
    def __init__(self, url):
        self.url = url
        self.stopping = False
        self.totals = Counter()
        self.contexts = defaultdict(list)

    async def caller(self, number):
        rng = random.Random(number)
        async with connect(self.url, transports=TRANSPORTS[number % len(TRANSPORTS)], reconnect=120) as agent:
            for count in itertools.count():
                if self.stopping:
                    return
                context_id = f"{number // CALLERS_IN_A_CONTEXT}-{count // MESSAGES_IN_A_CONTEXT}"
                how = rng.choice(["continue", "continue", "replace", "repeat"])
                await self._converse(agent, how, rng.randrange(1, 40), f"{number}.{count}", context_id)

    async def _converse(self, agent, how, length, name, context_id):
        shown = []
        began = False
        while not began:
            stream = agent.stream(f"{how} {length} {name}", context_id=context_id, idempotency_key=name)
            try:
                async for update in stream:
                    began = True
                    shown = shown_after(shown, update)
            except UnavailableError:
                assert not began, "the client gave up a task that it was following"
                await asyncio.sleep(0.1)
        task = (await stream.result()).task
        assert (state(task), task.context_id) == (DONE, context_id), (name, task.status)
        chunks = "".join(texts(task)).split()
        assert "".join(shown).split() == chunks
        check_written_in_turns(chunks, how, length)
        [report] = artifact_data(task)
        self.contexts[context_id].append(report["names"])
        assert report["names"][-1] == name
        self.totals.update(tasks=1, chunks=length, resumed=report["runs"] > 1)

    def check_contexts(self):
        """Each turn of a context saw all the earlier ones, and added to them once."""
        for reports in self.contexts.values():
            last = max(reports, key=len)
            assert len(set(last)) == len(last)
            assert sorted(reports, key=len) == [last[:count] for count in range(1, len(last) + 1)]


def shown_after(shown, update):
    """What a caller who prints the chunks as they come has on its screen."""
    event = update.event
    if event.HasField("task"):
        return texts(event.task)
    if event.artifact_update.artifact.artifact_id != "text":
        return shown
    return [*shown, *texts(event)] if event.artifact_update.append else texts(event)


def check_written_in_turns(chunks, how, length):
    indexes, runs = zip(*(chunk.split(":") for chunk in chunks), strict=True)
    assert list(map(int, indexes)) == list(range(length))
    stretches = [run for run, _ in itertools.groupby(runs)]
    assert len(stretches) == (len(set(runs)) if how == "continue" else 1)


@asynccontextmanager
async def under_load(store, replicas):
    with ExitStack() as stack:
        async with Cutter() as cutter:
            fleet = Fleet(store, stack)
            await fleet.open(cutter)
            fleet.servers = await asyncio.gather(*(fleet.start() for _ in range(replicas)))
            load = Load(fleet.url)
            async with asyncio.TaskGroup() as callers:
                for number in range(CALLERS):
                    callers.create_task(load.caller(number))
                yield fleet, load
                load.stopping = True
    load.check_contexts()
    print(dict(load.totals))


async def random_moments(load, seed):
    """Each comes once callers are being served again. There are more than asked for if none has cut a turn short."""
    rng = random.Random(seed)
    for count in itertools.count():
        done = load.totals["tasks"]
        await eventually(lambda done=done: load.totals["tasks"] > done + CALLERS // 2, 120)
        if count >= RESTARTS and load.totals["resumed"]:
            return
        await asyncio.sleep(rng.random())
        load.totals["restarts"] += 1
        yield count


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_every_task_completes_in_one_piece_though_its_server_is_killed_at_random_moments(new_store, kind):
    store = new_store(kind) + ("?lease=2" if kind == "postgres" else "")
    async with under_load(store, replicas=1) as (fleet, load):
        async for _ in random_moments(load, seed=1):
            await fleet.kill(0)


async def test_every_task_completes_in_one_piece_through_a_rolling_restart_of_two_replicas(postgres):
    async with under_load(postgres.database(), replicas=2) as (fleet, load):
        async for count in random_moments(load, seed=2):
            await fleet.replace(count % 2)


async def test_a_replica_that_wakes_from_a_pause_adds_nothing_to_the_turns_that_it_has_lost(postgres):
    async with under_load(postgres.database() + "?lease=2", replicas=2) as (fleet, load):
        async for count in random_moments(load, seed=3):
            await fleet.pause(count % 2)

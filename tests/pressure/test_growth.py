"""Costs that must not grow with the number of those who are absent, or faster than their job."""

import asyncio
import logging
import sqlite3
import sys
import time

import pytest
from aiohttp import web

from a2a_grpc.store.base import NEVER, Write
from a2a_grpc_bridge.remote.watching import RETRIES_A_SECOND
from benchmarks.pressure.lab import Lab
from benchmarks.pressure.memory import hanging_webhooks
from tests.support.calls import eventually, running
from tests.support.scripted import scripted
from tests.support.writes import DONE, opened

pytestmark = pytest.mark.slow


async def test_absent_agents_are_looked_for_at_one_pace_in_all_and_logged_once_each(caplog):
    count = 40
    looks = []

    def refuse(request):
        looks.append(request.path)
        return web.Response(status=503)

    def lines():
        return [record for record in caplog.records if record.levelno == logging.WARNING and "503" in record.message]

    async with scripted("1.0") as agent:
        agent.gate = refuse
        began = time.monotonic()
        async with running(None, agents={f"a{n}": {"upstream": f"{agent.url}/{n}/card.json"} for n in range(count)}):
            await eventually(lambda: looks.count("/0/card.json") and len(lines()) == count)
            for_each_look = len(looks) / count
            await eventually(lambda: len(looks) > (count + 10) * for_each_look)
            assert len(looks) <= (count + 2 + RETRIES_A_SECOND * (time.monotonic() - began)) * for_each_look
            assert len(lines()) == count


async def test_sweeping_ten_times_the_tasks_takes_about_ten_times_the_steps(tmp_path, monkeypatch):
    steps = []
    connect = sqlite3.connect

    def counting(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_progress_handler(lambda: steps.append(None), 100)
        return db

    monkeypatch.setattr(sqlite3, "connect", counting)
    taken = []
    for count in (1000, 10_000):
        async with opened(f"sqlite:{tmp_path}/{count}.db") as store:
            writes = [Write(("", str(n)), 0, [b"event"], str(n), DONE, n + 1, b"task") for n in range(count)]
            await asyncio.gather(*map(store.append, writes))
            steps.clear()
            while await store.purge(NEVER):
                pass
            taken.append(len(steps))
    assert 5 * taken[0] < taken[1] < 12 * taken[0]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
async def test_a_hundred_webhooks_that_hang_do_not_each_keep_a_large_task(tmp_path):
    assert await hanging_webhooks(Lab(tmp_path, shrink=1), wait=0.5) < 250

import asyncio

import pytest

from a2a_grpc.demo import demo
from tests.support.calls import eventually, running
from tests.support.operating import NOT_SERVING, SERVING, fetch, health, metric
from tests.support.postgres import Postgres


@pytest.mark.slow
async def test_readiness_health_and_a_metric_follow_the_store(served):
    async def shows(server, expected):
        readiness = await fetch(f"{server.url}/readyz")
        return (readiness.status, await health(server), await metric(server, "a2a_store_ready")) == expected

    with Postgres() as postgres:
        async with (
            running(demo, store=postgres.database()) as own,
            running(served.url, store=postgres.database()) as bridge,
        ):

            async def both_show(*expected):
                for server in (own, bridge):
                    await eventually(lambda server=server: shows(server, expected))

            await both_show(200, SERVING, 1)
            await asyncio.to_thread(postgres.stop)
            await both_show(503, NOT_SERVING, 0)
            assert (await fetch(f"{own.url}/healthz")).status == 200
            await asyncio.to_thread(postgres.start)
            await both_show(200, SERVING, 1)

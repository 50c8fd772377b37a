"""Fixtures for the demo agent in this process, served and bridged."""

import pytest

from a2a_grpc.demo import demo
from tests.support.calls import running


@pytest.fixture(scope="module")
async def served():
    # No test here leaves a webhook on a task that then changes, so nothing is ever delivered.
    async with running(demo, webhook_allow=["127.0.0.1"]) as server:
        yield server


@pytest.fixture(scope="module")
async def bridged(served):
    async with running(served.url) as server:
        yield server


@pytest.fixture(params=["serve", "bridge"])
def server(request, served, bridged):
    return served if request.param == "serve" else bridged

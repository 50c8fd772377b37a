"""Fixtures for the demo agent in this process, served and bridged, and as a process with one port."""

import pytest

from a2a_grpc.demo import demo
from tests.support.calls import running
from tests.support.processes import Served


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


@pytest.fixture(scope="session")
def one_port_server():
    """Any page may call it, since a page's port is not known yet."""
    with Served("serve", "--demo", "--store", "memory", "--http2", "--grpc", "off", "--cors-origins", "*") as server:
        yield server

import pytest

from a2a_grpc.demo import demo
from tests.support.calls import running


@pytest.fixture(scope="package")
async def served():
    # No test here leaves a webhook on a task that then changes, so nothing is ever delivered.
    async with running(demo, webhook_allow=["127.0.0.1"]) as server:
        yield server


@pytest.fixture(scope="package")
async def bridged(served):
    async with running(served.url) as server:
        yield server


@pytest.fixture(params=["serve", "bridge"])
def server(request, served, bridged):
    return served if request.param == "serve" else bridged

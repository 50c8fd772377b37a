import pytest

from a2a_grpc.demo import demo
from a2a_grpc_bridge.webhooks import Webhooks
from tests.support.calls import client, running
from tests.support.receiver import Receiver


@pytest.fixture
async def receiver():
    async with Receiver() as receiver:
        yield receiver


@pytest.fixture
def pace(request):
    """A server takes its delays as it starts."""
    if "hurried" in request.fixturenames:
        request.getfixturevalue("hurried")


@pytest.fixture
async def server(pace):
    async with running(demo, webhook_allow="127.0.0.1") as server:
        yield server


@pytest.fixture
async def calls(server):
    async with client(server) as calls:
        yield calls


@pytest.fixture
def hurried(monkeypatch):
    """The same retries, a hundred times sooner."""
    monkeypatch.setattr(Webhooks, "first_delay", 0.01)

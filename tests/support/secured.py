"""Fixtures for servers that check their callers."""

from contextlib import asynccontextmanager

import pytest

from tests.support.calls import running
from tests.support.security import KEY_FILE, Authority, Issuer, witness


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "keys.txt"
    path.write_text(KEY_FILE)
    return path


@pytest.fixture
async def issuer():
    async with Issuer.running() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module", params=["serve", "bridge"])
def front(request):
    """Starts the `witness` behind a server with some options: its own, or a bridge's."""

    @asynccontextmanager
    async def start(**options):
        if request.param == "serve":
            async with running(witness, **options) as server:
                yield server
        else:
            async with running(witness) as agent, running(agent.url, **{"store": "memory"} | options) as server:
                yield server

    start.kind = request.param
    return start

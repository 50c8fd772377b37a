from contextlib import ExitStack
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from tests.support.bridged import can
from tests.support.peers import RealAgent
from tests.support.processes import Served

pytest_plugins = ["tests.support.serving", "tests.support.secured", "tests.support.stores"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Leaves out each pairing of a real agent with a test that `needs` what its framework cannot do."""

    def is_possible(item):
        return all(can(*item.callspec.params["agent"], *mark.args) for mark in item.iter_markers("needs"))

    items[:] = filter(is_possible, items)


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(ability): only for the real agents that have it")


@pytest.fixture(scope="session")
def demo_server():
    """`a2a-grpc serve --demo`, as a process that tests share."""
    with Served("serve", "--demo") as server:
        yield server


@pytest.fixture(scope="session")
def real_agent():
    """Starts one of tests/agents by name, once."""
    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(RealAgent(name)))


@pytest.fixture(scope="session")
def bridge_to(real_agent):
    """Starts `a2a-grpc bridge`, with no flags, in front of a real agent, once."""
    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(Served("bridge", real_agent(name).url)))

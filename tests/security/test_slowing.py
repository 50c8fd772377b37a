"""An address whose credentials keep failing is slowed down, and nobody else is."""

import asyncio
import tracemalloc
from types import SimpleNamespace

import pytest

from a2a_grpc import errors as e
from a2a_grpc_bridge.security import slowing
from a2a_grpc_bridge.security.slowing import (
    FREE_FAILURES,
    MAX_ADDRESSES,
    MAX_DELAY_SECONDS,
    MAX_DELAYED_OF_ONE,
    Failures,
)
from tests.support.calls import client, eventually, running, texts
from tests.support.security import BOB, witness

GUESS = {"x-api-key": "a-guess"}


@pytest.fixture
def clock(monkeypatch):
    """Time stands still, and a delay lasts for as long as `over` is not set."""
    clock = SimpleNamespace(now=0, delays=[], over=asyncio.Event())
    clock.over.set()

    async def sleep(seconds):
        clock.delays.append(seconds)
        await clock.over.wait()

    monkeypatch.setattr(slowing, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(slowing, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.mark.parametrize("dialect", ["grpc", "1.0"])
async def test_guesses_are_held_back_while_a_valid_caller_at_that_address_is_served(keys, clock, dialect):
    async with running(witness, api_keys=keys) as server, client(server, dialect, GUESS) as guesser:
        clock.over.clear()
        for _ in range(FREE_FAILURES):
            with pytest.raises(e.UnauthenticatedError):
                await guesser.get("x")
        held = [asyncio.create_task(guesser.get("x")) for _ in range(MAX_DELAYED_OF_ONE)]
        await eventually(lambda: len(clock.delays) == MAX_DELAYED_OF_ONE)
        with pytest.raises(e.ResourceExhaustedError) as refusal:
            await guesser.get("x")
        assert e.retry_after(refusal.value) == MAX_DELAY_SECONDS
        async with client(server, dialect, BOB) as bob, client(server, dialect) as stranger:
            assert texts(await bob.send("hello")) == ["hello"]
            with pytest.raises(e.UnauthenticatedError, match="credentials are needed"):
                await stranger.get("x")
        clock.over.set()
        assert {type(error) for error in await asyncio.gather(*held, return_exceptions=True)} == {
            e.UnauthenticatedError
        }


async def test_the_delay_grows_to_a_limit_covers_one_network_and_is_forgiven(clock):
    failures = Failures()
    for host in range(100):
        await failures.slow_down(f"2001:db8::{host:x}")
    assert len(clock.delays) == 100 - FREE_FAILURES
    assert clock.delays == sorted(clock.delays)
    assert clock.delays[0] < clock.delays[-1] == MAX_DELAY_SECONDS
    clock.delays.clear()
    await failures.slow_down("2001:db8:1::1")
    clock.now += 300
    await failures.slow_down("2001:db8::1")
    assert not clock.delays


async def test_countless_addresses_take_bounded_memory(clock, monkeypatch):
    monkeypatch.setattr(slowing, "MAX_ADDRESSES", MAX_ADDRESSES // 100)
    failures = Failures()
    tracemalloc.start()
    try:
        for index in range(3000):
            await failures.slow_down(f"10.0.{index // 256}.{index % 256}")
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 150_000

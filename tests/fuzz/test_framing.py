from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.framing import HARNESSES, SEEDS


@pytest.fixture(scope="module")
def run():
    """A harness has an event loop of its own, so it runs in a thread of its own."""
    with ThreadPoolExecutor(1) as thread:
        yield lambda name, data: thread.submit(HARNESSES[name], data).result()


@pytest.mark.parametrize("name", HARNESSES)
def test_a_harness_finds_no_fault_in_its_seeds_or_their_halves(run, name):
    assert SEEDS[name]
    for seed in SEEDS[name]:
        run(name, seed)
        run(name, seed[: len(seed) // 2])


@pytest.mark.parametrize("name", HARNESSES)
@settings(max_examples=200)
@given(data=st.data())
def test_a_harness_finds_no_fault_in_a_seed_with_a_few_bytes_changed(run, name, data):
    seed = bytearray(data.draw(st.sampled_from(SEEDS[name])))
    for index, byte in data.draw(st.lists(st.tuples(st.integers(0, len(seed) - 1), st.integers(0, 255)), max_size=4)):
        seed[index] = byte
    run(name, bytes(seed))

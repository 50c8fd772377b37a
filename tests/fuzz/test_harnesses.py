import pytest

from tests.fuzz.harnesses import HARNESSES
from tests.fuzz.seeds import SEEDS


@pytest.mark.parametrize("name", HARNESSES)
def test_a_harness_finds_no_fault_in_its_seeds_or_their_halves(name):
    assert SEEDS[name]
    for seed in SEEDS[name]:
        for data in (seed, seed[: len(seed) // 2], b""):
            HARNESSES[name](data)

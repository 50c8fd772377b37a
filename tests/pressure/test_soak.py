"""The soak, for seconds: each misdeed once, at a tenth of its size."""

import sys

import pytest

from tests.pressure.soak import Pace, soak
from tests.pressure.stage import KINDS

pytestmark = pytest.mark.slow


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, and calls from a second loopback address")
@pytest.mark.parametrize("kind", KINDS)
async def test_a_capped_server_outlasts_a_noisy_caller_and_serves_a_quiet_one(kind):
    record = await soak(kind, Pace(seconds=0, cores=4, lasts=1, shrink=10), seed=1)
    assert len(record.quiet_seconds) > 1
    assert all(record.outcomes[each] for each in ("answered", "stalled", "abandoned", "ResourceExhaustedError"))

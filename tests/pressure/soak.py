"""A noisy caller and a quiet one share a server that is held to 1 GB. Run it with `python -m tests.pressure.soak`."""

import argparse
import asyncio
import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

from tests.pressure.noise import FAIR_OUTCOMES, MB, MISDEEDS, Misdeed
from tests.pressure.stage import CAP, KINDS, cpu_of, resident, staged
from tests.support.calls import client, eventually
from tests.support.pressure import Growth

# How much larger than at its start the server may be once it has rested.
KEPT = 100 * MB
# On a busy machine the bouts would pile up, since they use little CPU by not getting any.
_MOST_BOUTS = 5


@dataclass(frozen=True)
class Pace:
    seconds: float
    """Misdeeds begin for this long, and each at least once."""
    cores: float
    """The next one waits until the soak and its servers have used no more than this, on average."""
    lasts: float
    shrink: int = 1


@dataclass
class Record:
    kind: str
    misdeeds: Counter = field(default_factory=Counter)
    outcomes: Counter = field(default_factory=Counter)
    quiet_seconds: list = field(default_factory=list)
    start: int = 0
    peak: int = 0
    end: int = 0

    def __str__(self):
        times = sorted(self.quiet_seconds) or [0]
        return (
            f"{self.kind}: {self.start // MB} MB at the start, {self.peak // MB} at most, {self.end // MB} after\n"
            f"  quiet: {len(times)} calls, median {times[len(times) // 2]:.3f} s, slowest {times[-1]:.1f} s\n"
            f"  noisy: {self.misdeeds.total()} bouts, {self.outcomes.total()} calls: {dict(self.outcomes)}"
        )


async def _be_noisy(stage, record, pace, seed):
    random = Random(seed)
    began = time.monotonic()

    def used():
        return time.process_time() + sum(map(cpu_of, stage.processes))

    def is_over():
        return time.monotonic() - began > pace.seconds and len(record.misdeeds) == len(MISDEEDS)

    before = used()
    deck = []
    places = asyncio.Semaphore(_MOST_BOUTS)
    async with client(stage.server) as binary, client(stage.server, "1.0") as json, asyncio.TaskGroup() as bouts:
        while not is_over():
            await places.acquire()
            deck = deck or random.sample(MISDEEDS, len(MISDEEDS))
            name = deck.pop()
            calls = random.choice((binary, json))
            tenant = random.choice(stage.tenants)
            own = Random(random.random())
            misdeed = Misdeed(
                stage.server, calls, calls is binary, tenant, own, pace.shrink, pace.lasts, record.outcomes
            )
            record.misdeeds[name] += 1
            bouts.create_task(getattr(misdeed, name)()).add_done_callback(lambda _: places.release())
            await asyncio.sleep(pace.lasts / 10)
            while used() - before > pace.cores * (time.monotonic() - began + pace.lasts) and not is_over():
                await asyncio.sleep(0.1)


async def soak(kind, pace, seed):
    """Raises if the server dies, fails the quiet caller, passes its cap, or keeps its memory."""
    record = Record(kind)
    async with staged(kind, pace.lasts / 40) as stage:
        server = stage.server
        growth = Growth(server)
        record.start = resident(server)
        try:
            await eventually(lambda: stage.quiet.output, 90)
            await _be_noisy(stage, record, pace, seed)
            await asyncio.sleep(pace.lasts)  # Its last turns are still running.
            with suppress(TimeoutError):
                await eventually(lambda: growth.now() < KEPT, 60)
            # A call that has hung all this while must show too.
            so_far = stage.quiet.output
            await eventually(lambda: stage.quiet.output != so_far, 90)
        finally:
            record.quiet_seconds = [float(each) for each in re.findall(r"^served in (\S+)", stage.quiet.output, re.M)]
            assert server.popen.poll() is None, f"the server died:\n{server.output[-3000:]}"
            record.peak = record.start + growth.peak()
            record.end = record.start + growth.now()
            print(record, flush=True)
            assert "Traceback" not in server.output, server.output[server.output.find("Traceback") :][:5000]
        assert stage.quiet.popen.poll() is None and "Traceback" not in stage.quiet.output, stage.quiet.output[-3000:]
    assert record.outcomes.keys() <= FAIR_OUTCOMES, record
    assert record.peak < CAP, record
    assert record.end - record.start < KEPT, record
    return record


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--cores", type=float, default=0.2, help="the CPU that the load and its servers may use")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    asyncio.run(soak(options.kind, Pace(options.seconds, options.cores, lasts=20), options.seed))


if __name__ == "__main__":
    main()

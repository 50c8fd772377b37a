"""A histogram of seconds in plain numbers. The library's takes two locks for each value, and one thread needs none."""

import time
from bisect import bisect_left
from itertools import accumulate

from prometheus_client.core import HistogramMetricFamily
from prometheus_client.utils import INF, floatToGoString

_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600, INF)
_LABELS = tuple(map(floatToGoString, _BOUNDS))


class Timings:
    def __init__(self, name: str, about: str) -> None:
        self._name = name
        self._about = about
        self._created = time.time()
        self._counts = [0] * len(_BOUNDS)
        self._total = 0.0

    def observe(self, seconds: float) -> None:
        self._counts[bisect_left(_BOUNDS, seconds)] += 1
        self._total += seconds

    def collect(self) -> list[HistogramMetricFamily]:
        buckets = list(zip(_LABELS, accumulate(self._counts), strict=True))
        family = HistogramMetricFamily(self._name, self._about, buckets, self._total)
        family.add_sample(f"{self._name}_created", {}, self._created)
        return [family]

"""Prometheus metrics."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from a2a_grpc.task.states import STOPPED, State, state_name

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600)


class Metrics:
    def __init__(self) -> None:
        registry = CollectorRegistry()
        self._registry = registry
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Callable[..., Counter]:
            return cache(Counter(f"a2a_{name}", about, labels, registry=registry).labels)

        def histogram(name: str, about: str) -> Histogram:
            return Histogram(f"a2a_{name}_seconds", about, buckets=_SECONDS, registry=registry)

        self._calls = counter("calls", "Calls that have ended.", "transport", "version", "operation", "status")
        self.calls: defaultdict[tuple[str, str, str, str], int] = defaultdict(int)
        """Those that have ended since the last scrape, by their labels. A `Counter` would take a lock for each."""
        self.webhooks = counter("webhook_deliveries", "Attempts to deliver a webhook.", "result")
        tasks = counter("tasks", "Turns, by the state in which they left their task.", "outcome")
        self._tasks = cache(lambda state: tasks(state_name(state)))
        for state in STOPPED:
            self._tasks(state)  # Start at zero, or a rate would miss the first of each.
        self._outcomes: defaultdict[State, int] = defaultdict(int)
        self._duration = histogram("task_duration", "From a message to the end of its turn.")
        self.first_event = histogram("first_event", "From the start of a stream to its first event.")
        self.card_fetch = histogram("card_fetch", "Time to read an upstream's card and probe it.")
        self.streams = Gauge("a2a_open_streams", "Streams that are open.", registry=registry)
        self._ready = Gauge("a2a_upstream_ready", "Whether a bridge's agent answers.", ["agent"], registry=registry)
        self._store_ready = Gauge("a2a_store_ready", "Whether the store answers, if there is one.", registry=registry)

    def outcome(self, state: State, seconds: float | None) -> None:
        self._outcomes[state] += 1
        if seconds is not None:
            self._duration.observe(seconds)

    def scrape(self, upstreams_ready: Mapping[str, bool], store_ready: bool) -> bytes:
        """Every metric, in Prometheus's text format."""
        while self.calls:
            labels, count = self.calls.popitem()
            self._calls(*labels).inc(count)
        while self._outcomes:
            state, count = self._outcomes.popitem()
            self._tasks(state).inc(count)
        for name, ready in upstreams_ready.items():
            self._ready.labels(name).set(ready)
        self._store_ready.set(store_ready)
        return generate_latest(self._registry)

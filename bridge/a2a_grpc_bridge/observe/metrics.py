"""Prometheus metrics."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.registry import Collector

from a2a_grpc.task.outcome import Outcome
from a2a_grpc.task.states import STOPPED, State, state_name
from a2a_grpc_bridge.observe.audit import Audit
from a2a_grpc_bridge.observe.timings import Timings

_CALL_LABELS = ("transport", "version", "operation", "status")


class AgentMetrics:
    """The series of one agent. Counts wait in plain numbers for the next scrape, as a `Counter` takes a lock."""

    def __init__(self) -> None:
        self.calls: defaultdict[tuple[str, str, str, str], int] = defaultdict(int)
        self.outcomes: defaultdict[State, int] = defaultdict(int)
        self.open_streams = 0
        self._calls = Counter("a2a_calls", "Calls that have ended.", _CALL_LABELS, registry=None)
        about = "Turns, by the state in which they left their task."
        self._tasks = Counter("a2a_tasks", about, ["outcome"], registry=None)
        for state in STOPPED:
            self._tasks.labels(state_name(state))  # Start at zero, or a rate would miss the first of each.
        self._streams = Gauge("a2a_open_streams", "Streams that are open.", registry=None)
        self.webhooks = Counter("a2a_webhook_deliveries", "Attempts to deliver a webhook.", ["result"], registry=None)
        self._in_use: list[MetricWrapperBase | Timings] = [self._calls, self._tasks, self._streams, self.webhooks]

    def _histogram(self, name: str, about: str) -> Timings:
        """Made at its first use, since it is many series, and a bridge may have a thousand agents."""
        histogram = Timings(f"a2a_{name}_seconds", about)
        self._in_use.append(histogram)
        return histogram

    @cached_property
    def duration(self) -> Timings:
        return self._histogram("task_duration", "From a message to the end of its turn.")

    @cached_property
    def first_event(self) -> Timings:
        return self._histogram("first_event", "From the start of a stream to its first event.")

    @cached_property
    def card_fetch(self) -> Timings:
        return self._histogram("card_fetch", "Time to read an upstream's card and probe it.")

    def show_all(self) -> None:
        """So that each metric's name is there from the start."""
        _ = (self.duration, self.first_event, self.card_fetch)

    def families(self) -> Iterator[Metric]:
        while self.calls:
            labels, count = self.calls.popitem()
            self._calls.labels(*labels).inc(count)
        while self.outcomes:
            state, count = self.outcomes.popitem()
            self._tasks.labels(state_name(state)).inc(count)
        self._streams.set(self.open_streams)
        for metric in self._in_use:
            yield from metric.collect()


class Metrics(Collector):
    def __init__(self, names: Collection[str], audit: Audit) -> None:
        self._names = names
        """Of the agents here, as they are at any moment. No other name becomes a label."""
        self._audit = audit
        self._unnamed = AgentMetrics()
        self._unnamed.show_all()
        self._agents = {"": self._unnamed}

        registry = CollectorRegistry()
        self._registry = registry
        ProcessCollector(registry=registry)
        registry.register(self)
        self._ready = Gauge("a2a_upstream_ready", "Whether a bridge's agent answers.", ["agent"], registry=registry)
        self._store_ready = Gauge("a2a_store_ready", "Whether the store answers, if there is one.", registry=registry)

    def of(self, agent: str) -> AgentMetrics:
        """A name that is not an agent's counts with the calls that name none."""
        known = self._agents.get(agent)
        if known:
            return known
        if agent not in self._names:
            return self._unnamed
        self._forget_removed()
        return self._agents.setdefault(agent, AgentMetrics())

    def _forget_removed(self) -> None:
        for name in [name for name in self._agents if name and name not in self._names]:
            del self._agents[name]

    def card_fetched(self, agent: str, seconds: float) -> None:
        self.of(agent).card_fetch.observe(seconds)

    def webhook_attempted(self, delivered: bool, agent: str) -> None:
        self.of(agent).webhooks.labels("delivered" if delivered else "failed").inc()

    def turn_ended(self, outcome: Outcome) -> None:
        series = self.of(outcome.agent)
        series.outcomes[outcome.state] += 1
        if outcome.seconds is not None:
            series.duration.observe(outcome.seconds)

    def collect(self) -> Iterator[Metric]:
        self._forget_removed()
        merged: dict[str, Metric] = {}
        for name in dict.fromkeys(["", *self._names]):
            label = {"agent": name} if name else {}
            for family in self.of(name).families():
                samples = [sample._replace(labels=label | sample.labels) for sample in family.samples]
                family.samples = []
                merged.setdefault(family.name, family).samples += samples
        yield from merged.values()
        if self._audit.is_on:
            about = "Whether the audit log is being written."
            yield GaugeMetricFamily("a2a_audit_ready", about, not self._audit.failing)
            yield CounterMetricFamily("a2a_audit_lost_lines", "Lines that the audit log lacks.", self._audit.lost)

    def scrape(self, upstreams_ready: Mapping[str, bool], store_ready: bool) -> bytes:
        """Every metric, in Prometheus's text format."""
        self._ready.clear()
        for name, ready in upstreams_ready.items():
            self._ready.labels(name).set(ready)
        self._store_ready.set(store_ready)
        return generate_latest(self._registry)

"""Each section is a function from a plan to figures. Its name is also its marker in the page."""

from collections.abc import Awaitable, Callable

from benchmarks.load import Plan
from benchmarks.report import Figures
from benchmarks.sections.audit import audit
from benchmarks.sections.costs import bridge, calls, events, latency, long
from benchmarks.sections.payloads import payloads
from benchmarks.sections.pressure import pressure
from benchmarks.sections.startup import startup
from benchmarks.sections.stores import replicas, soak, stored
from benchmarks.sections.streams import idle, readers
from benchmarks.sections.typed import typed

SECTIONS: dict[str, Callable[[Plan], Awaitable[Figures]]] = {
    section.__name__: section
    for section in (
        *(calls, events, long, bridge, audit, typed, latency, payloads),
        *(idle, readers, stored, soak, replicas, startup, pressure),
    )
}

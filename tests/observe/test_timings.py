from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import Histogram

from a2a_grpc_bridge.observe.timings import Timings

BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600)


def shown(histogram):
    (family,) = histogram.collect()
    samples = [
        (name, labels, None if name.endswith("_created") else value) for name, labels, value, *_ in family.samples
    ]
    return family.name, family.type, family.documentation, samples


@given(st.lists(st.floats(0, 10_000) | st.sampled_from(BOUNDS)))
def test_timings_are_shown_as_the_prometheus_library_shows_them(times):
    ours = Timings("a2a_seconds", "Time.")
    theirs = Histogram("a2a_seconds", "Time.", buckets=BOUNDS, registry=None)
    for seconds in times:
        ours.observe(seconds)
        theirs.observe(seconds)
    assert shown(ours) == shown(theirs)

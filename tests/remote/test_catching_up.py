"""Comparing a snapshot with what has been told: folding the difference always gives the snapshot."""

from hypothesis import given
from hypothesis import strategies as st

from a2a_grpc import types as t
from a2a_grpc.task.fold import Fold
from a2a_grpc_bridge.remote.following.catching_up import catch_up
from a2a_grpc_bridge.remote.following.ledger import Ledger

texts = st.builds(
    lambda text, times: t.Part(text=text * times), st.text("aé", max_size=3), st.sampled_from([1, 1, 200])
)
parts = st.lists(texts | st.builds(lambda raw: t.Part(raw=raw), st.binary(max_size=2)), min_size=1, max_size=6)


def task_of(parts):
    artifacts = [t.Artifact(artifact_id="out", parts=parts)] if parts else []
    return t.Task(id="t", status={"state": t.TASK_STATE_WORKING}, artifacts=artifacts)


def content(parts):
    return "".join(part.text if part.HasField("text") else f"<{part.raw.hex()}>" for part in parts)


def joined(parts):
    """As some agents store streamed text."""
    whole = []
    for part in parts:
        if whole and part.HasField("text") and whole[-1].HasField("text"):
            whole[-1] = t.Part(text=whole[-1].text + part.text)
        else:
            whole.append(part)
    return whole


@given(parts, st.integers(0, 6), st.integers(0, 6), st.booleans(), st.booleans())
def test_a_snapshot_of_the_same_work_adds_only_what_is_new(work, told, stored, told_joined, stored_joined):
    known = joined(work[:told]) if told_joined else work[:told]
    snapshot = task_of(joined(work[:stored]) if stored_joined else work[:stored])
    events = catch_up(Ledger.of(task_of(known)), snapshot)
    assert content(part for event in events for part in event.artifact_update.artifact.parts) == content(
        work[told:stored]
    )
    assert all(event.artifact_update.append == bool(known) for event in events)


@given(parts, parts)
def test_an_artifact_that_was_replaced_is_told_afresh(old, new):
    old, new = [t.Part(text="old"), *old], [t.Part(text="new"), *new]
    fold = Fold(task_of(old))
    for event in catch_up(Ledger.of(fold.task), task_of(new)):
        fold.apply(event)
    assert fold.task == task_of(new)

"""The task model: which moves are legal, and what folding gives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.task import states
from a2a_grpc.task.fold import Fold

STATES = list(t.TaskState.values())


@given(st.lists(st.sampled_from(STATES)))
def test_whatever_states_are_asked_for_a_task_never_goes_back_and_ends_once(wanted):
    path = [t.TASK_STATE_SUBMITTED]
    for state in wanted:
        state = states.nearest_move(path[-1], state)
        if states.may_move(path[-1], state):
            path.append(state)
        else:
            assert path[-1] in states.FINISHED
    assert not states.FINISHED.intersection(path[:-1])
    begun = [state in states.BEGUN for state in path]
    assert begun == sorted(begun)


@pytest.mark.parametrize("state", sorted(states.FINISHED))
def test_a_finished_task_takes_no_answer_cancel_or_subscription(state):
    with pytest.raises(e.UnsupportedOperationError):
        states.check_answerable(t.Task(status={"state": state}), t.Message())
    with pytest.raises(e.TaskNotCancelableError):
        states.check_cancelable("t", state)
    with pytest.raises(e.UnsupportedOperationError):
        states.check_subscribable(state)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.text("xy", min_size=1, max_size=2), st.booleans())))
def test_a_chunk_is_appended_to_its_artifact_or_replaces_it(chunks):
    fold = Fold(t.Task())
    expected = {}
    for id, text, append in chunks:
        artifact = t.Artifact(artifact_id=id, parts=[t.Part(text=text)])
        fold.apply(t.StreamResponse(artifact_update={"artifact": artifact, "append": append}))
        expected[id] = [*expected.get(id, []), text] if append else [text]
    assert {each.artifact_id: [part.text for part in each.parts] for each in fold.task.artifacts} == expected

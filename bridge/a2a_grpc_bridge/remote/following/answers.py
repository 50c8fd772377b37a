"""Finds an answer, a question or a reason wherever the agent put it, and puts it where 1.0 callers look."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile

from a2a_grpc import types as t
from a2a_grpc.task.states import WAITING
from a2a_grpc.values import text_of
from a2a_grpc_bridge.remote.following.mending import mend_message
from a2a_grpc_bridge.remote.habits import Habits

_BETWEEN_SENTENCES = re.compile(r"[.!?…:][A-Z]")
_REFUSED = frozenset({t.TASK_STATE_FAILED, t.TASK_STATE_REJECTED})


def holds_content(parts: Iterable[t.Part]) -> bool:
    for part in parts:  # noqa: SIM110 (every bridged call comes here, and a generator costs three times as much)
        if not part.HasField("text") or part.text:
            return True
    return False


def has_answer(task: t.Task) -> bool:
    for artifact in task.artifacts:
        if holds_content(artifact.parts):
            return True
    return holds_content(task.status.message.parts)


def gather(messages: Sequence[t.Message]) -> t.Message | None:
    """One message with all that these say, each piece once."""
    said = [message for message in messages if holds_content(message.parts)]
    if len(said) < 2 or _last_says_all(said):
        return said[-1] if said else None
    last = said[-1]
    whole = t.Message(task_id=last.task_id, context_id=last.context_id)
    run: list[str] = []  # Tokens that make one text part.
    for part in (part for message in said for part in message.parts):
        is_token = len(part.ListFields()) == 1 and part.HasField("text")
        if run and (not is_token or _BETWEEN_SENTENCES.match(run[-1][-1:] + part.text[:1])):
            whole.parts.add(text="".join(run))
            run.clear()
        if is_token:
            run.append(part.text)
        else:
            whole.parts.append(part)
    if run:
        whole.parts.add(text="".join(run))
    for message in said:
        if message.HasField("metadata"):
            whole.metadata.MergeFrom(message.metadata)
    return mend_message(whole)


def _last_says_all(said: Sequence[t.Message]) -> bool:
    """Some agents send the text so far each time, and some send the whole once more after its pieces."""
    if not all(part.HasField("text") for message in said for part in message.parts):
        return False
    texts = [text_of(message.parts, "") for message in said]
    grows = len(texts[-1]) > len(texts[0]) and all(new.startswith(old) for old, new in pairwise(texts))
    repeats = texts[-1] == "".join(texts[:-1]) and said[-1].message_id != said[0].message_id
    return grows or repeats


def last_words(task: t.Task) -> list[t.Message]:
    """The agent's messages in the history since the caller last spoke."""
    return list(takewhile(lambda message: message.role == t.ROLE_AGENT, reversed(task.history)))[::-1]


def question_in(artifact: t.Artifact) -> t.Message | None:
    """Some agents ask with an artifact that holds only data."""
    if artifact.parts and all(part.HasField("data") for part in artifact.parts):
        return mend_message(t.Message(parts=artifact.parts))
    return None


def surface(task: t.Task, habits: Habits) -> t.Task:
    """Gives a stopped task that says nothing, in place, the status message that it should have had."""
    status = task.status
    if status.HasField("message"):
        return task
    found = None
    if status.state == t.TASK_STATE_COMPLETED:
        found = None if has_answer(task) else gather(last_words(task))
    elif status.state in WAITING or (status.state in _REFUSED and not habits.trusted):
        found = next(reversed(last_words(task)), None)
    if found:
        habits.noticed.add("what it had to say was only in the history, and became the status message")
    elif status.state in WAITING and task.artifacts and not habits.trusted:
        found = question_in(task.artifacts[-1])
    if found and found.parts:
        status.message.CopyFrom(found)
    return task

"""Fits a stream's chunks to what has been told, and notices when they cannot be believed."""

from a2a_grpc import types as t
from a2a_grpc.task.states import FINISHED
from a2a_grpc_bridge.remote.following.catching_up import START, lagging, overlap
from a2a_grpc_bridge.remote.following.ledger import Ledger, Position, content_of

# By how many chunks a snapshot is taken to be ahead of its stream, at most.
_LAST_PARTS = 4
# After so many in a row, the agent is taken to say the same thing over and over.
_MOST_DOUBTS = 3


class Diverged(Exception):
    """A subscription does not go on from the snapshot that it began with, so only reads can be believed."""


class MayRepeat(Exception):
    """A subscription's first chunk looks like the end of its snapshot. Only another snapshot can tell if it is new.

    An agent that stores a chunk before it hands it to subscribers gives it twice to one who comes in between.
    """


def _fingerprint(part: t.Part) -> Position:
    return START.after(content_of(part))


class Chunks:
    def __init__(self) -> None:
        self.are_doubtful = False
        """They seem to have come out of order or twice, so the stored task should be read before the ending."""
        self._behind: dict[str, Position] = {}
        self._endings: dict[str, set[Position]] = {}
        """The last parts of each artifact in a subscription's snapshot, until its first chunk has come."""
        self._doubts = 0
        self._unopened: set[str] = set()
        """Artifacts that were appended to before they began."""
        self._closed: set[str] = set()
        self._bundled: set[str] = set()
        """Artifacts that began with several parts. Some agents send those again, one by one."""

    def follow_on_from(self, ledger: Ledger, task: t.Task) -> None:
        """Says that the chunks to come go on from this snapshot, which may be behind what has been told."""
        self._behind = lagging(ledger, task)

    def watch_for_repeats(self, task: t.Task) -> None:
        """Says that this snapshot may also be ahead of the chunks to come."""
        self._endings = {
            artifact.artifact_id: set(map(_fingerprint, artifact.parts[-_LAST_PARTS:]))
            for artifact in task.artifacts
            if artifact.artifact_id not in self._behind
        }

    def fit(self, ledger: Ledger, update: t.TaskArtifactUpdateEvent, trusted: bool) -> bool:
        """Changes a chunk in place. Returns whether any of it is news."""
        artifact = update.artifact
        if not artifact.artifact_id:
            artifact.artifact_id = "artifact-0"
        id = artifact.artifact_id
        if not artifact.parts:
            artifact.parts.add(text="")
        if self._endings:
            self._check_is_new(artifact)
        if not trusted:
            self._watch(update, id, is_new=id not in ledger.trails)
        if id not in ledger.trails:
            update.append = False
        return id not in self._behind or self._trim(ledger, update)

    def _check_is_new(self, artifact: t.Artifact) -> None:
        last = _fingerprint(artifact.parts[-1])
        if not last.size:
            return
        known = self._endings.get(artifact.artifact_id, ())
        self._endings = {}
        if last in known and self._doubts < _MOST_DOUBTS:
            self._doubts += 1
            raise MayRepeat
        self._doubts = 0

    def _watch(self, update: t.TaskArtifactUpdateEvent, id: str, is_new: bool) -> None:
        if is_new and update.append:
            self._unopened.add(id)
        elif update.append:
            self.are_doubtful |= id in self._closed or id in self._bundled
        else:
            self.are_doubtful |= id in self._unopened
            if len(update.artifact.parts) > 1:
                self._bundled.add(id)
        if update.last_chunk:
            self._closed.add(id)

    def _trim(self, ledger: Ledger, update: t.TaskArtifactUpdateEvent) -> bool:
        artifact = update.artifact
        position = self._behind.pop(artifact.artifact_id)
        if position.size and not update.append:
            return True
        found = overlap(ledger.trails[artifact.artifact_id], artifact.parts, position)
        if found is None:
            if update.append:
                raise Diverged
            return True
        if found.behind is not None:
            self._behind[artifact.artifact_id] = found.behind
        artifact.CopyFrom(t.Artifact(artifact_id=artifact.artifact_id, parts=found.unseen))
        update.append = True
        return bool(artifact.parts)

    def overtold(self, ledger: Ledger, task: t.Task) -> list[t.Artifact]:
        """The artifacts of a finished task that are shorter than was told, because their parts came twice."""
        if not (self.are_doubtful and task.status.state in FINISHED):
            return []
        shorter = self._bundled.intersection(lagging(ledger, task))
        return [artifact for artifact in task.artifacts if artifact.artifact_id in shorter and artifact.parts]

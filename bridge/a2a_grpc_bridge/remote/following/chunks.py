"""Fits a stream's chunks to what has been told, and notices when they cannot be believed."""

from a2a_grpc import types as t
from a2a_grpc.task.states import FINISHED
from a2a_grpc_bridge.remote.following.catching_up import lagging, overlap
from a2a_grpc_bridge.remote.following.ledger import Ledger, Position


class Diverged(Exception):
    """A subscription does not go on from the snapshot that it began with, so only reads can be believed."""


class Chunks:
    def __init__(self) -> None:
        self.are_doubtful = False
        """They seem to have come out of order or twice, so the stored task should be read before the ending."""
        self._behind: dict[str, Position] = {}
        self._unopened: set[str] = set()
        """Artifacts that were appended to before they began."""
        self._closed: set[str] = set()
        self._bundled: set[str] = set()
        """Artifacts that began with several parts. Some agents send those again, one by one."""

    def follow_on_from(self, ledger: Ledger, task: t.Task) -> None:
        """Says that the chunks to come go on from this snapshot, which may be behind what has been told."""
        self._behind = lagging(ledger, task)

    def fit(self, ledger: Ledger, update: t.TaskArtifactUpdateEvent, trusted: bool) -> bool:
        """Changes a chunk in place. Returns whether any of it is news."""
        artifact = update.artifact
        if not artifact.artifact_id:
            artifact.artifact_id = "artifact-0"
        id = artifact.artifact_id
        if not artifact.parts:
            artifact.parts.add(text="")
        if not trusted:
            self._watch(update, id, is_new=id not in ledger.trails)
        if id not in ledger.trails:
            update.append = False
        return id not in self._behind or self._trim(ledger, update)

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

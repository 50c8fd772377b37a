"""Folding: applying events, in order, to get the task that they describe."""

from a2a_grpc import types as t

# An update needs a part, so an artifact that is closed after its last chunk has gone ends with this.
END_MARKER = t.Part(text="")


class Fold:
    """A task built up from its events, at a cost that does not grow with the task."""

    __slots__ = ("_artifacts", "_status", "_updated", "answered", "context_id", "state", "task", "task_id")

    def __init__(self, task: t.Task) -> None:
        self.task = task
        self._index()

    def _index(self) -> None:
        """Keeps in plain attributes what is read for every event, as protobuf's fields are slow to read."""
        task = self.task
        self.task_id = task.id
        self.context_id = task.context_id
        self._status = task.status
        self.state = self._status.state
        self._updated: int | None = None
        self.answered: t.TaskStatus | None = None
        """The status that the caller's latest message was an answer to."""
        self._artifacts: dict[str, t.Artifact] = {}
        for artifact in task.artifacts[:]:
            self._artifacts[artifact.artifact_id] = artifact

    def updated(self) -> int:
        """The status timestamp, in microseconds."""
        if self._updated is None:
            timestamp = self._status.timestamp
            self._updated = timestamp.seconds * 1_000_000 + timestamp.nanos // 1000
        return self._updated

    def artifact(self, id: str) -> t.Artifact | None:
        return self._artifacts.get(id)

    def apply(self, event: t.StreamResponse) -> None:
        kind = event.WhichOneof("payload")
        if kind == "artifact_update":
            self.apply_artifact(event.artifact_update)
        elif kind == "task":
            self.task.CopyFrom(event.task)
            self._index()
        elif kind == "message":
            self.answered = t.TaskStatus.FromString(self.task.status.SerializeToString())
            self._retire_status_message()
            self.task.history.append(event.message)
        elif kind == "status_update":
            self.apply_status(event.status_update)

    def _retire_status_message(self) -> None:
        """A status message joins the history once something comes after it."""
        status = self.task.status
        if status.HasField("message"):
            history = self.task.history
            if not history or history[-1] != status.message:
                history.append(status.message)
            status.ClearField("message")

    def apply_status(self, update: t.TaskStatusUpdateEvent) -> None:
        status = self._status
        if status.HasField("message"):
            self._retire_status_message()
        status.CopyFrom(update.status)
        self.state = status.state
        self._updated = None
        if update.HasField("metadata"):
            _merge_metadata(self.task, update)

    def apply_artifact(self, update: t.TaskArtifactUpdateEvent) -> None:
        new = update.artifact
        old = self._artifacts.get(new.artifact_id)
        if old is None:
            old = self.task.artifacts.add()
            self._artifacts[new.artifact_id] = old
        elif update.append:
            if not (update.last_chunk and _is_end_marker(new)):
                old.parts.extend(new.parts[:])  # A list is quicker to walk than protobuf's own.
            if new.HasField("metadata"):
                _merge_metadata(old, new)
            return
        old.CopyFrom(new)

    def copy(self) -> t.Task:
        task = t.Task()
        task.CopyFrom(self.task)
        return task


def _is_end_marker(artifact: t.Artifact) -> bool:
    return len(artifact.parts) == 1 and artifact.parts[0] == END_MARKER


def _merge_metadata(old: t.Task | t.Artifact, new: t.TaskStatusUpdateEvent | t.Artifact) -> None:
    for key, value in new.metadata.fields.items():
        old.metadata.fields[key].CopyFrom(value)

"""Copies a child task's progress and chunks into its parent."""

from collections.abc import Sequence

from a2a_grpc import types as t
from a2a_grpc.engine.running.run import Run
from a2a_grpc.task.events import agent_message, status_event
from a2a_grpc.task.states import FINISHED, RUNNING
from a2a_grpc.values import as_uuid, digest, new_id

_REPLY = "reply"


class Relayed:
    """The child's question or failure is not copied: what follows from those is for the executor to say."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._child = ""
        self._has_artifacts = False

    async def add(self, event: t.StreamResponse) -> None:
        kind = event.WhichOneof("payload")
        if kind == "artifact_update":
            update = event.artifact_update
            await self._write(update.artifact, append=update.append, last=update.last_chunk)
        elif kind == "status_update":
            await self._status(event.status_update.status)
        elif kind == "task":
            self._child = event.task.id
            for artifact in event.task.artifacts:
                await self._catch_up(artifact, last=event.task.status.state in FINISHED)
            await self._status(event.task.status)
        else:
            self._child = new_id()
            await self._reply(event.message)

    async def _status(self, status: t.TaskStatus) -> None:
        run = self._run
        parts = status.message.parts
        if status.state == t.TASK_STATE_COMPLETED and not self._has_artifacts:
            await self._reply(status.message)
        elif status.state in RUNNING and parts:
            await run.ready()
            await run.write(status_event(run.fold, t.TASK_STATE_WORKING, agent_message(*parts)))

    async def _reply(self, message: t.Message) -> None:
        """An answer that is in no artifact of the child's gets one here."""
        await self._catch_up(t.Artifact(artifact_id=_REPLY, parts=message.parts), last=True)

    async def _catch_up(self, whole: t.Artifact, *, last: bool) -> None:
        """Sends only what an earlier run or turn has not relayed already."""
        self._has_artifacts = True
        ours = self._run.fold.artifact(self._id_for(whole))
        relayed: Sequence[t.Part] = ours.parts[:] if ours else []
        if relayed and whole.parts[: len(relayed)] == relayed:
            rest = t.Artifact(artifact_id=whole.artifact_id, parts=whole.parts[len(relayed) :])
            await self._write(rest, append=True, last=last)
        else:
            await self._write(whole, append=False, last=last)

    async def _write(self, artifact: t.Artifact, *, append: bool, last: bool) -> None:
        if not artifact.parts:
            return
        self._has_artifacts = True
        run = self._run
        event = t.StreamResponse()
        update = event.artifact_update
        update.task_id = run.fold.task_id
        update.context_id = run.fold.context_id
        update.artifact.CopyFrom(artifact)
        update.artifact.artifact_id = self._id_for(artifact)
        update.append = append
        update.last_chunk = last
        await run.ready()
        await run.write(event)

    def _id_for(self, artifact: t.Artifact) -> str:
        """The same in every run, and unlike those of other children, which may all use one id."""
        return as_uuid(digest(self._child, artifact.artifact_id))

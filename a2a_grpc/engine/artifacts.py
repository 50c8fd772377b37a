"""What an executor is given to write one artifact with."""

from collections.abc import Mapping
from typing import Any, Self

from a2a_grpc import types as t
from a2a_grpc.engine.running.run import Run
from a2a_grpc.task.fold import END_MARKER
from a2a_grpc.values import fill_part, fill_struct

_LAST_CHUNK = t.StreamResponse(artifact_update=t.TaskArtifactUpdateEvent(last_chunk=True)).SerializeToString()


class ArtifactWriter:
    """Appends chunks to one artifact. Leaving `async with` marks the last one."""

    def __init__(
        self,
        run: Run,
        name: str,
        id: str,
        description: str,
        metadata: Mapping[str, Any] | None,
        continues: bool = False,
    ) -> None:
        self.id = id
        self._run = run
        self._name = name
        self._description = description
        self._metadata = metadata
        self._continues = continues
        self._chunks = int(continues)
        """Those that are written, or are waiting for room. What an earlier writer left counts as one."""
        self._written = 0
        """The log's version after our latest chunk."""
        self._closed = False

    async def write(self, *content: object, last: bool = False) -> None:
        """Appends one chunk, with a part for each argument."""
        run = self._run
        if self._closed:
            raise ValueError("this artifact is closed")
        if not content:
            raise ValueError("an artifact needs at least one part")
        await run.ready()
        event = t.StreamResponse()
        update = event.artifact_update
        fold = run.fold
        update.task_id = fold.task_id
        update.context_id = fold.context_id
        artifact = update.artifact
        artifact.artifact_id = self.id
        if self._chunks:
            update.append = True
        else:
            if self._name:
                artifact.name = self._name
            if self._description:
                artifact.description = self._description
            if self._metadata is not None:
                fill_struct(artifact.metadata, dict(self._metadata), exact=False)
        for item in content:
            fill_part(artifact.parts.add(), item)
        if last:
            update.last_chunk = True
            self._closed = True
        self._chunks += 1
        try:
            await run.write(event)
        except BaseException:
            self._chunks -= 1
            raise
        self._written = run.log.version

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error: object, *_: object) -> None:
        log = self._run.log
        if error or self._closed or not (self._written or self._continues):
            return
        if log.amend(self._written, _LAST_CHUNK):
            self._closed = True
        else:
            await self.write(END_MARKER, last=True)

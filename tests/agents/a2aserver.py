import asyncio
import sys

import uvicorn
from a2a_json_rpc.spec import Artifact, Message, TaskArtifactUpdateEvent, TaskState, TaskStatus, TaskStatusUpdateEvent
from a2a_server.app import create_app
from a2a_server.tasks.handlers.task_handler import TaskHandler

PORT = int(sys.argv[1])


class Zoo(TaskHandler):
    @property
    def name(self):
        return "zoo"

    async def process_task(self, task_id, message, session_id=None):
        def status(state, final, msg=None):  # model_construct: a2a-json-rpc 0.3 rejects any status message
            return TaskStatusUpdateEvent(
                id=task_id, status=TaskStatus.model_construct(state=state, message=msg), final=final
            )

        parts = [p.model_dump(exclude_none=True, by_alias=True) for p in message.parts]
        text = next((p["text"] for p in parts if "text" in p), "")
        yield status(TaskState.working, False)
        if text == "ask":
            yield status(
                TaskState.input_required,
                True,
                Message.model_validate({"role": "agent", "parts": [{"type": "text", "text": "which?"}]}),
            )
            return
        if text == "fail":
            raise RuntimeError("boom")
        if text == "slow":
            await asyncio.sleep(30)
        if text == "chunks":
            for i, c in enumerate("abc"):
                yield TaskArtifactUpdateEvent(
                    id=task_id,
                    artifact=Artifact.model_validate(
                        {"index": 0, "append": i > 0, "lastChunk": i == 2, "parts": [{"type": "text", "text": c}]}
                    ),
                )
        else:
            yield TaskArtifactUpdateEvent(id=task_id, artifact=Artifact(name="echo", index=0, parts=message.parts))
        yield status(TaskState.completed, True)


app = create_app(
    handlers=[Zoo()],
    handlers_config={"zoo": {"name": "zoo", "agent_card": {"name": "zoo", "description": "zoo agent"}}},
)
uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")

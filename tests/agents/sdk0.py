"""a2a-sdk 0.2 or 0.3. Usage: PORT [rest]. With `rest` it serves HTTP+JSON alone.

`file` sends a file, and `describe` says in base64 what file it was sent.
"""

import asyncio
import sys

import uvicorn
from a2a.server import apps
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part, TaskArtifactUpdateEvent, TaskState, TextPart
from a2a.utils import new_task

PORT = int(sys.argv[1])
REST = sys.argv[2:] == ["rest"]
FILE = {"bytes": "+/8AAQ==", "mimeType": "application/octet-stream"}


async def call(result):  # early releases have synchronous queue methods
    if asyncio.iscoroutine(result):
        await result


class Zoo(AgentExecutor):
    async def execute(self, ctx, queue):
        task = ctx.current_task
        if not task:
            task = new_task(ctx.message)
            await call(queue.enqueue_event(task))
        up = TaskUpdater(queue, task.id, ctx.context_id)
        text = ctx.get_user_input()
        await call(up.start_work())
        if text == "ask":
            question = up.new_agent_message([Part(root=TextPart(text="which?"))])
            return await call(up.update_status(TaskState.input_required, question, final=True))
        if text == "fail":
            raise RuntimeError("boom")
        if text == "slow":
            await asyncio.sleep(30)
        if text == "chunks":
            for i, c in enumerate("abc"):
                await call(
                    queue.enqueue_event(
                        TaskArtifactUpdateEvent.model_validate(
                            {
                                "taskId": task.id,
                                "contextId": ctx.context_id,
                                "append": i > 0,
                                "lastChunk": i == 2,
                                "artifact": {"artifactId": "out", "parts": [{"kind": "text", "text": c}]},
                            }
                        )
                    )
                )
        elif text == "file":
            await call(up.add_artifact([Part.model_validate({"kind": "file", "file": FILE})]))
        elif text == "describe":
            await call(up.add_artifact([Part(root=TextPart(text=ctx.message.parts[-1].root.file.bytes))]))
        else:
            await call(up.add_artifact(ctx.message.parts, name="echo"))
        await call(up.complete())
        return None

    async def cancel(self, ctx, queue):
        await call(TaskUpdater(queue, ctx.task_id, ctx.context_id).update_status(TaskState.canceled, final=True))


card = AgentCard.model_validate(
    {
        "name": "zoo",
        "description": "zoo agent",
        "version": "1.0.0",
        "url": f"http://127.0.0.1:{PORT}/",
        "capabilities": {"streaming": True},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "echo", "name": "echo", "description": "echo", "tags": ["echo"]}],
    }
    | ({"url": f"http://127.0.0.1:{PORT}", "preferredTransport": "HTTP+JSON"} if REST else {})
)
handler = DefaultRequestHandler(agent_executor=Zoo(), task_store=InMemoryTaskStore())
application = apps.A2ARESTFastAPIApplication if REST else apps.A2AStarletteApplication
uvicorn.run(application(card, handler).build(), host="127.0.0.1", port=PORT, log_level="warning")

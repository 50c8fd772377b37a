"""An executor in the ways of the samples for a2a-sdk 0.3. It imports only beside that release."""

import asyncio
import base64
from datetime import date

from a2a.server.agent_execution import AgentExecutor
from a2a.server.tasks import TaskUpdater
from a2a.types import DataPart, FilePart, FileWithBytes, InvalidParamsError, Part, TaskState, TextPart
from a2a.utils import completed_task, new_agent_text_message, new_task, new_text_artifact
from a2a.utils.errors import ServerError


def text(words):
    return Part(root=TextPart(text=words))


class Sample(AgentExecutor):
    """Does what its first word says."""

    async def execute(self, context, event_queue):
        said = context.get_user_input()
        if said == "greet":
            await event_queue.enqueue_event(new_agent_text_message("hello"))
        elif said == "refuse":
            raise ServerError(error=InvalidParamsError(message="not like that"))
        elif said == "whole":
            artifacts = [new_text_artifact("answer", "all at once")]
            await event_queue.enqueue_event(completed_task(context.task_id, context.context_id, artifacts))
        else:
            task = context.current_task or new_task(context.message)
            await event_queue.enqueue_event(task)
            updater = TaskUpdater(event_queue, task.id, task.context_id)
            await updater.start_work()
            await getattr(self, said)(context, updater)

    async def cancel(self, context, event_queue):
        print("canceled", context.current_task.id, flush=True)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    async def ask(self, context, updater):
        question = new_agent_text_message("which?", context.context_id, context.task_id)
        await updater.update_status(TaskState.input_required, question, final=True)

    async def describe(self, context, updater):
        seen = {
            "state": context.current_task.status.state.value,
            "history": [message.role.value for message in context.current_task.history],
            "user": context.call_context.user.user_name,
            "key": context.call_context.state["headers"]["x-api-key"],
            "metadata": context.metadata,
            "day": date(2030, 1, 2),
        }
        await updater.add_artifact([Part(root=DataPart(data=seen))])
        await updater.complete()

    async def chunks(self, context, updater):
        await updater.update_status(TaskState.working, updater.new_agent_message([]))
        await updater.add_artifact([], name="nothing")
        for index, letter in enumerate("abc"):
            await updater.add_artifact([text(letter)], artifact_id="out", append=index > 0)
        await updater.add_artifact([], artifact_id="out", append=True, last_chunk=True)
        await updater.complete()

    async def reverse(self, context, updater):
        _, given, *others = context.message.parts
        file = given.root.file
        backwards = base64.b64encode(base64.b64decode(file.bytes)[::-1]).decode()
        reply = FileWithBytes(bytes=backwards, name=file.name, mime_type=file.mime_type)
        await updater.add_artifact([Part(root=FilePart(file=reply)), *others])
        await updater.complete()

    async def slow(self, context, updater):
        await asyncio.Event().wait()

    async def crash(self, context, updater):
        raise RuntimeError("a secret")

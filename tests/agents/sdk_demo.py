"""The demo agent, written for a2a-sdk and knowing nothing of this project."""

import asyncio

from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.tasks import TaskUpdater
from a2a.types import Part, TaskState
from a2a.utils.errors import InvalidParamsError


class Demo(AgentExecutor):
    """Echoes, on the official SDK's interface."""

    def __init__(self):
        self.notes = []

    async def execute(self, context, event_queue):
        text = context.get_user_input()
        if text == "greet":
            await asyncio.sleep(0.01)
            await event_queue.enqueue_event(new_text_message("hello"))
            return
        if text == "refuse":
            raise InvalidParamsError("not like that")
        await event_queue.enqueue_event(context.current_task or new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        word, _, count = text.partition(" ")
        if text == "ask":
            await updater.requires_input(updater.new_agent_message([Part(text="which?")]))
            await asyncio.sleep(0.2)
            self.notes.append("asked")
            return
        if text == "fail":
            raise RuntimeError("asked to fail")
        if text == "slow":
            await asyncio.sleep(600)
        if text == "describe":
            caller, before = context.call_context, TaskState.Name(context.current_task.status.state)
            facts = [before, caller.user.user_name, caller.state["headers"]["x-api-key"]]
            await updater.add_artifact([Part(text=fact) for fact in facts])
        elif word in ("chunks", "tick"):
            for index in range(int(count)):
                await asyncio.sleep(0.1 if word == "tick" else 0)
                last = index == int(count) - 1
                await updater.add_artifact([Part(text=f"{index:015d} ")], "out", append=index > 0, last_chunk=last)
        else:
            await updater.add_artifact(list(context.message.parts))
        await updater.complete()

    async def cancel(self, context, event_queue):
        self.notes.append(f"canceled {context.task_id}")
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


instance = Demo()

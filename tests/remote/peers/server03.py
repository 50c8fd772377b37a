"""An a2a-sdk 0.3 agent on gRPC alone. Argument: the port."""

import asyncio
import sys

import grpc
from a2a import types as t
from a2a.grpc import a2a_pb2_grpc
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import InMemoryPushNotificationConfigStore, InMemoryTaskStore, TaskUpdater
from a2a.utils import new_task


def said(text):
    return [t.Part(root=t.TextPart(text=text))]


class Zoo(AgentExecutor):
    async def execute(self, context, queue):
        if not context.current_task:
            await queue.enqueue_event(new_task(context.message))
        task, text = TaskUpdater(queue, context.task_id, context.context_id), context.get_user_input()
        await task.start_work()
        if text == "ask":
            await task.requires_input(task.new_agent_message(said("which?")), final=True)
            return
        if text == "slow":
            await asyncio.sleep(600)
        if text == "chunks":
            for letter in "abc":
                await task.add_artifact(said(letter), "out", append=letter > "a", last_chunk=letter == "c")
        else:
            await task.add_artifact(context.message.parts)
        await task.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


async def main(address):
    card = t.AgentCard(
        name="zoo",
        description="zoo",
        version="1",
        url=address,
        preferred_transport="GRPC",
        capabilities={"streaming": True, "push_notifications": True},
        default_input_modes=["*/*"],
        default_output_modes=["*/*"],
        skills=[],
    )
    handler = DefaultRequestHandler(Zoo(), InMemoryTaskStore(), push_config_store=InMemoryPushNotificationConfigStore())
    server = grpc.aio.server()
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(card, handler), server)
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


asyncio.run(main(f"127.0.0.1:{sys.argv[1]}"))

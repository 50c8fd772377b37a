"""An a2a-sdk 1.4 agent on gRPC 1.0 and on HTTP+JSON, with no JSON-RPC. Arguments: the two ports."""

import asyncio
import sys

import grpc
import uvicorn
from a2a import types as t
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_rest_routes
from a2a.server.tasks import InMemoryPushNotificationConfigStore, InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2_grpc
from starlette.applications import Starlette


class Zoo(AgentExecutor):
    async def execute(self, context, queue):
        if not context.current_task:
            await queue.enqueue_event(new_task_from_user_message(context.message))
        task, text = TaskUpdater(queue, context.task_id, context.context_id), context.get_user_input()
        await task.start_work()
        if text == "ask":
            await task.requires_input(task.new_agent_message([t.Part(text="which?")]))
            return
        if text == "slow":
            await asyncio.sleep(600)
        if text == "chunks":
            for letter in "abc":
                await task.add_artifact([t.Part(text=letter)], "out", append=letter > "a", last_chunk=letter == "c")
        else:
            await task.add_artifact(list(context.message.parts))
        await task.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


async def main(grpc_port, http_port):
    card = t.AgentCard(
        name="zoo",
        supported_interfaces=[
            {"url": f"http://127.0.0.1:{http_port}", "protocol_binding": "HTTP+JSON", "protocol_version": "1.0"}
        ],
        capabilities={"streaming": True, "push_notifications": True, "extended_agent_card": True},
    )
    configs = InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        Zoo(), InMemoryTaskStore(), card, push_config_store=configs, extended_agent_card=card
    )
    server = grpc.aio.server()
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
    server.add_insecure_port(f"127.0.0.1:{grpc_port}")
    await server.start()
    app = Starlette(routes=[*create_agent_card_routes(card), *create_rest_routes(handler)])
    await uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=http_port, log_level="warning")).serve()


asyncio.run(main(*map(int, sys.argv[1:])))

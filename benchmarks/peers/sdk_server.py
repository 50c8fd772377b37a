"""`sdk_server default|legacy memory|sqlite`: the demo agent on the official SDK, set up to cost it least."""

import asyncio
import sys
from typing import Any

import uvloop
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler, LegacyRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import DatabaseTaskStore, InMemoryTaskStore, TaskStore, TaskUpdater
from a2a.types import a2a_pb2 as pb
from a2a.types import a2a_pb2_grpc
from sqlalchemy import event
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette

from benchmarks.peers import grpc_server, listen

HANDLERS = {"default": DefaultRequestHandler, "legacy": LegacyRequestHandler}


class Demo(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        task_id, context_id, message = context.task_id, context.context_id, context.message
        assert task_id and context_id and message
        submitted = pb.TaskStatus(state=pb.TASK_STATE_SUBMITTED)
        await event_queue.enqueue_event(pb.Task(id=task_id, context_id=context_id, status=submitted, history=[message]))
        updater = TaskUpdater(event_queue, task_id, context_id)
        await updater.start_work()
        text = context.get_user_input()
        if text == "slow":
            await asyncio.sleep(600)
        elif text.startswith("chunks "):
            count = int(text.removeprefix("chunks "))
            for index in range(count):
                parts = [pb.Part(text=f"{index:015d} ")]
                await updater.add_artifact(parts, artifact_id="out", append=index > 0, last_chunk=index == count - 1)
        else:
            await updater.add_artifact(list(message.parts), artifact_id="out", last_chunk=True)
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise NotImplementedError("the benchmark cancels nothing")


async def open_sqlite() -> TaskStore:
    engine = create_async_engine("sqlite+aiosqlite:///tasks.db", pool_size=1, max_overflow=0, pool_timeout=120)

    @event.listens_for(engine.sync_engine, "connect")
    def tune(connection: Any, _: object) -> None:
        cursor = connection.cursor()
        cursor.execute("PRAGMA journal_mode = WAL")
        cursor.execute("PRAGMA synchronous = NORMAL")
        cursor.close()

    store = DatabaseTaskStore(engine)
    await store.initialize()
    return store


async def main(handler_name: str, store_name: str) -> None:
    store = await open_sqlite() if store_name == "sqlite" else InMemoryTaskStore()
    card = pb.AgentCard(name="Demo", capabilities=pb.AgentCapabilities(streaming=True))
    handler = HANDLERS[handler_name](agent_executor=Demo(), task_store=store, agent_card=card)
    server = grpc_server()
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
    await listen(server, Starlette(routes=create_jsonrpc_routes(handler, "/")))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))

import asyncio
import sys

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from starlette.applications import Starlette

PORT = int(sys.argv[1])


class Zoo(AgentExecutor):
    async def execute(self, ctx, queue):
        if not ctx.current_task:
            await queue.enqueue_event(new_task_from_user_message(ctx.message))
        up = TaskUpdater(queue, ctx.task_id, ctx.context_id)
        text = ctx.get_user_input()
        await up.start_work()
        if text == "ask":
            return await up.requires_input(up.new_agent_message([Part(text="which?")]))
        if text == "fail":
            raise RuntimeError("boom")
        if text == "slow":
            await asyncio.sleep(30)
        if text == "chunks":
            for i, c in enumerate("abc"):
                await up.add_artifact([Part(text=c)], artifact_id="out", append=i > 0, last_chunk=i == 2)
        else:
            await up.add_artifact(list(ctx.message.parts), name="echo")
        await up.complete()
        return None

    async def cancel(self, ctx, queue):
        await TaskUpdater(queue, ctx.task_id, ctx.context_id).cancel()


card = AgentCard(
    name="zoo",
    description="zoo agent",
    version="1.0.0",
    supported_interfaces=[
        AgentInterface(url=f"http://127.0.0.1:{PORT}/", protocol_binding="JSONRPC", protocol_version="1.0")
    ],
    capabilities=AgentCapabilities(streaming=True),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[AgentSkill(id="echo", name="echo", description="echo", tags=["echo"])],
)
handler = DefaultRequestHandler(agent_executor=Zoo(), task_store=InMemoryTaskStore(), agent_card=card)
app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")

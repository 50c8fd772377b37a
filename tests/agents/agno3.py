"""An Agno agent on a scripted model, served by AgentOS.

`file` sends a link to an image, and `describe` says in base64 what file it was sent.
"""

import asyncio
import sys
from dataclasses import dataclass

import uvicorn
from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.media import Image
from agno.models.base import Model
from agno.models.response import ModelResponse
from agno.os import AgentOS


@dataclass
class Scripted(Model):
    id: str = "scripted"

    async def ainvoke_stream(self, messages, **_):
        text = messages[-1].content
        if text == "describe":
            content = messages[-1].files[0].content
            text = content.decode() if isinstance(content, bytes) else content
        if text == "file":
            yield ModelResponse(role="assistant", images=[Image(url="https://example.com/f.jpg")])
        if text == "fail":
            raise RuntimeError("boom")
        if text == "slow":
            await asyncio.sleep(30)
        for piece in "abc" if text == "chunks" else [text]:
            yield ModelResponse(role="assistant", content=piece)

    async def ainvoke(self, messages, **_):
        responses = [response async for response in self.ainvoke_stream(messages)]
        content = "".join(response.content or "" for response in responses)
        return ModelResponse(role="assistant", content=content, images=responses[0].images)

    def invoke(self, *a, **k):
        raise NotImplementedError

    def invoke_stream(self, *a, **k):
        raise NotImplementedError

    def _parse_provider_response(self, response, **_):
        return response

    def _parse_provider_response_delta(self, response):
        return response


agent = Agent(id="zoo", name="zoo", description="zoo agent", model=Scripted(), db=InMemoryDb(), telemetry=False)
app = AgentOS(agents=[agent], a2a_interface=True, telemetry=False).get_app()
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")

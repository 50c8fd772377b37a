"""A LangGraph graph on a scripted model, served as `langgraph dev` serves it.

`file` sends a file, and `describe` says in base64 what file it was sent.
"""

import asyncio
import shutil
import sys

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

FILE = {"type": "file", "base64": "+/8AAQ==", "mime_type": "application/octet-stream"}


class Scripted(BaseChatModel):
    _llm_type = property(lambda self: "scripted")

    def _generate(self, messages, *a, **k):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(messages[-1].text))])

    async def _astream(self, messages, *a, **k):
        for piece in "abc" if messages[-1].text == "abc" else [messages[-1].text]:
            yield ChatGenerationChunk(message=AIMessageChunk(piece))


async def zoo(state):
    message = state["messages"][-1]
    text = message.text
    if text == "describe":
        text = message.content[-1]["base64"]
    elif isinstance(message.content, list):  # The message has files.
        return {"messages": [AIMessage(message.content)]}
    if text == "file":
        return {"messages": [AIMessage([FILE])]}
    if text == "ask":
        text = str(interrupt("which?"))
    if text == "fail":
        raise RuntimeError("boom")
    if text == "slow":
        await asyncio.sleep(30)
    return {"messages": [await Scripted().ainvoke("abc" if text == "chunks" else text)]}


graph = StateGraph(MessagesState).add_node(zoo).add_edge(START, "zoo").compile()

if __name__ == "__main__":
    from langgraph_api.cli import run_server

    # The server imports the graph from its working directory.
    shutil.copy(__file__, "zoo_graph.py")
    graphs = {"zoo": "./zoo_graph.py:graph"}
    run_server("127.0.0.1", int(sys.argv[1]), graphs=graphs, n_jobs_per_worker=10, disable_persistence=True)

"""A LangChain chat model that follows a script, and small graphs around it."""

import json
import re
from collections.abc import Callable

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph


class Scripted(BaseChatModel):
    """`script` is given the messages, and returns text or an `AIMessage`, or yields tokens."""

    script: Callable

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **options):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, *_, **options):
        reply = self.script(messages)
        if isinstance(reply, str):
            reply = AIMessage(reply)
        is_whole = isinstance(reply, AIMessage)
        for token in re.findall(r"\S+\s*", reply.content) if is_whole else reply:
            yield ChatGenerationChunk(message=AIMessageChunk([token] if isinstance(token, dict) else token))
        for index, call in enumerate(reply.tool_calls if is_whole else ()):
            chunk = {"name": call["name"], "args": json.dumps(call["args"]), "id": call["id"], "index": index}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[chunk]))


def saying(script):
    """A node that calls a model. `script` may be the text itself."""
    model = Scripted(script=script if callable(script) else lambda messages: script)

    async def node(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    return node


def chain(*nodes, state=MessagesState, **options):
    """A compiled graph that runs its nodes one after another."""
    builder = StateGraph(state)
    builder.add_sequence([(f"step{index}", node) for index, node in enumerate(nodes)])
    builder.add_edge(START, "step0")
    return builder.compile(**options)


def recall(messages):
    """A script that says all that the user has said in the thread."""
    return " ".join(message.text for message in messages if message.type == "human")

"""A LangGraph agent that survives `kill -9`. From this folder: a2a-grpc serve researcher:graph

It needs `langgraph` and `langgraph-checkpoint-sqlite`. Send it a topic, kill the server while it writes, and start it
again: the task goes on from the step that was cut short.
"""

import sqlite3

from langchain_core.language_models import FakeListChatModel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


def step(says: str):
    """A node whose model is scripted, so that the example needs no key. Any LangChain chat model can take its place."""
    model = FakeListChatModel(responses=[says], sleep=0.02)

    async def node(state: MessagesState):
        return {"messages": [await model.ainvoke(state["messages"])]}

    return node


def publish(state: MessagesState):
    answer = interrupt("Shall I publish it?")
    return {"messages": [("ai", "Published." if answer == "yes" else "Kept as a draft.")]}


builder = StateGraph(MessagesState)
builder.add_sequence(
    [
        ("outline", step("Outline: history, methods, open questions.")),
        ("draft", step("Draft: much is known, and more is not.")),
        ("review", step("Review: the draft follows the outline.")),
        ("publish", publish),
    ]
)
builder.add_edge(START, "outline")

# The durable checkpointer is what makes the agent resumable.
checkpointer = SqliteSaver(sqlite3.connect("researcher.sqlite", check_same_thread=False))
graph = builder.compile(checkpointer=checkpointer, name="Researcher")

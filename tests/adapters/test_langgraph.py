"""Compiled LangGraph graphs, with scripted models. Crashes are in test_langgraph_resuming.py."""

import asyncio
import operator
import sqlite3
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.types import RetryPolicy, interrupt
from pydantic import BaseModel

from a2a_grpc import Caller
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.testing import LocalAgent, artifact_data, artifact_text
from a2a_grpc.values import data_of, text_of
from a2a_grpc_bridge.adapters import adapt
from tests.adapters.scripted_chat import Scripted, chain, recall, saying
from tests.support.calls import client, collect, running, state, texts


def local(graph):
    return LocalAgent(graph, raise_errors=True)


def question(task):
    assert state(task) == t.TASK_STATE_INPUT_REQUIRED
    parts = task.status.message.parts
    return text_of(parts) or data_of(parts)


def says(text):
    return {"messages": [AIMessage(text)]}


@pytest.fixture(params=["none", "memory", "blocking", "async"])
async def saver(request):
    if request.param == "async":
        async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
            yield saver
    elif request.param == "blocking":
        with SqliteSaver.from_conn_string(":memory:") as saver:
            yield saver
    else:
        yield InMemorySaver() if request.param == "memory" else None


async def test_tokens_are_the_chunks_of_one_artifact_and_come_while_the_model_speaks():
    heard = threading.Event()

    def script(messages):
        yield {"type": "reasoning", "reasoning": "hm", "index": 0}
        yield {"type": "text", "text": "one ", "index": 1}
        assert heard.wait(30)
        yield {"type": "text", "text": "two", "index": 1}

    async with running(chain(saying(script))) as server, client(server) as calls:
        events = []
        async for event in calls.stream("count"):
            events.append(event)
            if texts(event):
                heard.set()
        task = await calls.get(events[0].task.id)
    assert texts(*events) == ["one ", "two"]
    assert events[-2].artifact_update.last_chunk
    assert (state(task), len(task.artifacts)) == (t.TASK_STATE_COMPLETED, 1)


@pytest.mark.parametrize("where", ["a thread", "the event loop"])
async def test_a_model_that_is_called_blocking_streams_too(where, saver):
    def blocking(state):
        return {"messages": [Scripted(script=lambda _: "one two").invoke(state["messages"])]}

    async def careless(state):
        return blocking(state)

    async with local(chain(blocking if where == "a thread" else careless, checkpointer=saver)) as agent:
        assert texts(await agent.send("count")) == ["one ", "two"]


async def test_each_caller_and_context_has_a_thread(saver):
    async with local(chain(saying(recall), checkpointer=saver)) as agent:

        async def say(text, context, caller):
            return artifact_text(await agent.send(text, context_id=context, caller=caller))

        assert await say("a", "one", "ann") == "a"
        assert await say("b", "one", "ann") == "a b"
        assert await say("c", "two", "ann") == "c"
        assert await say("d", "one", "bob") == "d"
        assert await say("e", "one", Caller("ann", scheme="another issuer")) == "e"
        assert await say("f", "one", Caller()) == "f"
        assert await say("g", "one", "ann") == "a b g"


async def test_messages_that_race_in_a_context_are_taken_in_order(saver):
    async with local(chain(saying(recall), checkpointer=saver)) as agent:
        for word in "abcd":
            await agent.send(word, context_id="one", wait=False)
        assert artifact_text(await agent.send("e", context_id="one")) == "a b c d e"


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([lambda _: says("first"), lambda _: says("last")], "last"),
        ([lambda _: {"messages": [("ai", "a tuple")]}], "a tuple"),
        ([saying("thinking aloud"), lambda _: says("the answer")], "thinking aloud\nthe answer"),
        ([saying("said once"), lambda state: says(state["messages"][-1].text)], "said once"),
        ([lambda _: None], ""),
    ],
)
async def test_the_last_message_is_the_result_unless_it_has_streamed(nodes, expected):
    async with local(chain(*nodes)) as agent:
        task = await agent.send("hi")
    assert (state(task), artifact_text(task)) == (t.TASK_STATE_COMPLETED, expected)


async def test_a_model_tagged_nostream_is_not_heard():
    async def route(state):
        await Scripted(script=lambda _: "billing").with_config(tags=["nostream"]).ainvoke("classify")

    async with local(chain(route, saying("hello"))) as agent:
        assert artifact_text(await agent.send("hi")) == "hello"


async def test_models_that_speak_at_once_do_not_mix():
    async def both(state):
        await asyncio.gather(*(Scripted(script=lambda _, w=word: f"{w} " * 20).ainvoke("go") for word in "ab"))

    async with local(chain(both)) as agent:
        assert sorted(artifact_text(await agent.send("hi")).split("\n")) == ["a " * 20, "b " * 20]


async def test_a_retry_replaces_what_the_failed_try_said():
    tries = []

    def flaky(messages):
        tries.append(None)
        yield f"try {len(tries)}"
        if len(tries) == 1:
            raise ConnectionError

    builder = StateGraph(MessagesState).add_edge(START, "talk")
    builder.add_node("talk", saying(flaky), retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    async with local(builder.compile()) as agent:
        assert texts(await agent.send("hi")) == ["try 2"]


@tool
async def weather(city: str) -> str:
    """Looks at the sky."""
    return (await Scripted(script=lambda _: f"raw data for {city}").ainvoke("look")).text


def forecaster(messages):
    last = messages[-1]
    if last.type == "tool":
        return f"It is sunny, by {len(last.text)} letters."
    if last.text != "weather?":
        return " ".join(message.type for message in messages)
    return AIMessage("Let me look.", tool_calls=[{"name": "weather", "args": {"city": "Oslo"}, "id": "call-1"}])


@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize("make", [create_agent, create_react_agent])
async def test_a_prebuilt_agent_streams_neither_tool_calls_nor_what_tools_say(make):
    async with local(make(Scripted(script=forecaster), [weather])) as agent:
        task = await agent.send("weather?")
    assert artifact_text(task) == "Let me look.\nIt is sunny, by 17 letters."


async def test_a_structured_response_is_data():
    class Forecast(BaseModel):
        degrees: int

    call = {"name": "Forecast", "args": {"degrees": 21}, "id": "call-1"}
    model = Scripted(script=lambda _: AIMessage("", tool_calls=[call]))
    async with local(create_agent(model, response_format=Forecast)) as agent:
        task = await agent.send("weather?")
    assert (artifact_data(task), artifact_text(task)) == ([{"degrees": 21}], "")


async def test_a_tool_waits_for_approval_and_a_new_task_leaves_it_behind(saver):
    middleware = [HumanInTheLoopMiddleware({"weather": True})]
    graph = create_agent(Scripted(script=forecaster), [weather], middleware=middleware, checkpointer=saver)
    approval = {"decisions": [{"type": "approve"}]}
    async with local(graph) as agent:
        asked = await agent.send("weather?")
        assert question(asked)["action_requests"][0]["args"] == {"city": "Oslo"}
        assert artifact_text(await agent.send(approval, task=asked)) == "Let me look.\nIt is sunny, by 17 letters."

        left = await agent.send("weather?", context_id="other")
        assert artifact_text(await agent.send("never mind", context_id="other")) == "human ai tool human"
        newer = await agent.send("weather?", context_id="other")
        late = await agent.send(approval, task=left)
        assert state(late) == t.TASK_STATE_FAILED
        assert "not waiting for this answer" in text_of(late.status.message.parts)
        assert state(await agent.send(approval, task=newer)) == t.TASK_STATE_COMPLETED


async def test_interrupts_are_questions_and_what_a_step_said_before_one_is_not_repeated(saver):
    async def book(state):
        await saying("Booking now.")(state)
        city = interrupt("Where to?")
        seat = interrupt({"choose": ["aisle", "window"]})
        insured = interrupt("Insured?")
        return says(f"{city} {seat['seat']} {insured}")

    async with local(chain(book, checkpointer=saver)) as agent:
        task = await agent.send("book")
        assert question(task) == "Where to?"
        task = await agent.send("Oslo", task=task)
        assert question(task) == {"choose": ["aisle", "window"]}
        task = await agent.send({"seat": "aisle"}, task=task)
        task = await agent.send(False, task=task)
    assert (state(task), artifact_text(task)) == (t.TASK_STATE_COMPLETED, "Booking now.\nOslo aisle False")


async def test_an_interrupt_with_a_schema_is_a_typed_question():
    class Seat(BaseModel):
        row: int

    async with local(chain(lambda _: says(f"row {interrupt('Which seat?', response_schema=Seat).row}"))) as agent:
        asked = await agent.send("book")
        assert state(await agent.send({"row": "front"}, task=asked)) == t.TASK_STATE_INPUT_REQUIRED
        assert artifact_text(await agent.send({"row": 7}, task=asked)) == "row 7"


async def test_interrupts_of_parallel_steps_are_asked_one_at_a_time(saver):
    answers = {}
    builder = StateGraph(MessagesState)
    for name in "abc":
        builder.add_node(name, lambda _, name=name: answers.update({name: interrupt(name)}))
        builder.add_edge(START, name)
    async with local(builder.compile(checkpointer=saver)) as agent:
        task = await agent.send("go")
        for _ in range(3):
            task = await agent.send(question(task).upper(), task=task)
    assert (state(task), answers) == (t.TASK_STATE_COMPLETED, {"a": "A", "b": "B", "c": "C"})


async def test_a_subgraph_streams_and_asks(saver):
    runs = []
    inner = chain(runs.append, saying("inner words"), lambda _: says(f"got {interrupt('Sure?')}"))
    async with local(chain(inner, saying(lambda messages: f"outer {messages[-1].text}"), checkpointer=saver)) as agent:
        asked = await agent.send("go")
        assert question(asked) == "Sure?"
        assert artifact_text(await agent.send("yes", task=asked)) == "inner words\nouter got yes"
    assert len(runs) == 1


async def test_a_breakpoint_waits_for_any_answer(saver):
    async with local(chain(saying("one"), saying("two"), interrupt_before=["step1"], checkpointer=saver)) as agent:
        asked = await agent.send("go")
        assert "step1" in question(asked)
        assert artifact_text(await agent.send("go on", task=asked)) == "one\ntwo"


async def test_files_and_data_reach_the_model_as_content_blocks_and_an_image_comes_back():
    seen = []

    def look(state):
        seen.extend(state["messages"][-1].content_blocks)
        return {"messages": [AIMessage([seen[2]])]}

    image = t.Part(raw=b"\x89PNG", media_type="image/png")
    report = t.Part(url="https://files.example/a.pdf", media_type="application/pdf", filename="a.pdf")
    async with local(chain(look)) as agent:
        task = await agent.send("compare", {"é": 1}, image, report)
        with pytest.raises(e.InvalidParamsError, match="http or https"):
            await agent.send(t.Part(url="s3://bucket/a.pdf"))
    assert seen == [
        {"type": "text", "text": "compare"},
        {"type": "text", "text": '{"é": 1}'},
        {"type": "image", "base64": "iVBORw==", "mime_type": "image/png"},
        {"type": "file", "url": report.url, "mime_type": "application/pdf", "extras": {"filename": "a.pdf"}},
    ]
    assert list(task.artifacts[0].parts) == [image]


class Joke(TypedDict):
    length: int
    topic: str
    joke: str


class JokeModel(BaseModel):
    length: int = 0
    topic: str
    joke: str = ""


@pytest.mark.parametrize("schema", [Joke, JokeModel])
async def test_a_state_without_messages_takes_text_or_data_and_gives_data(schema):
    graph = chain(lambda state: {"joke": f"{dict(state)['topic']} walk in"}, state=schema)
    async with local(graph) as agent:
        assert artifact_data(await agent.send("cats")) == [{"topic": "cats", "joke": "cats walk in"}]
        (data,) = artifact_data(await agent.send({"topic": "dogs", "length": 2}))
        assert data == {"topic": "dogs", "length": 2, "joke": "dogs walk in"}
        for wrong in ({"topik": "dogs"}, [1], b"a file"):
            with pytest.raises(e.InvalidParamsError, match="any of length, topic, joke"):
                await agent.send(wrong)


async def test_only_the_input_and_output_schemas_are_open_to_callers():
    class Question(TypedDict):
        question: str

    class Answer(TypedDict):
        answer: str

    class State(Question, Answer):
        secret: str

    builder = StateGraph(State, input_schema=Question, output_schema=Answer).add_edge(START, "think")
    builder.add_node("think", lambda state: {"secret": "s3", "answer": state["question"].upper()})
    async with local(builder.compile()) as agent:
        assert artifact_data(await agent.send("why")) == [{"answer": "WHY"}]
        with pytest.raises(e.InvalidParamsError):
            await agent.send({"secret": "mine"})


async def test_an_entrypoint_takes_and_gives_any_value():
    @entrypoint()
    async def greet(name):
        return f"{interrupt('Which greeting?')}, {name}"

    async with local(greet) as agent:
        assert artifact_text(await agent.send("Hei", task=await agent.send("Ann"))) == "Hei, Ann"


async def test_a_graph_with_no_checkpointer_may_hold_what_none_could_store(caplog):
    class State(MessagesState):
        lock: object

    graph = chain(lambda _: {"lock": threading.Lock()}, lambda state: says(str(state["lock"].locked())), state=State)
    async with local(graph) as agent:
        assert artifact_text(await agent.send("hi")) == "False"
    assert "not kept for the context's next turn" in caplog.text


@pytest.mark.parametrize("reducer", [operator.add, DeltaChannel(lambda old, writes: sum(writes, old))])
async def test_a_graph_with_no_checkpointer_remembers_every_kind_of_channel(reducer):
    class State(TypedDict):
        word: str
        words: Annotated[list, reducer]

    async with local(chain(lambda state: {"words": [state["word"]]}, state=State)) as agent:
        for word in "abc":
            task = await agent.send(word, context_id="one")
    assert artifact_data(task)[0]["words"] == ["a", "b", "c"]


async def test_a_cancel_stops_the_graph_and_the_context_goes_on(saver):
    began = asyncio.Event()
    stopped = asyncio.Event()

    async def wait(state):
        if state["messages"][-1].text == "wait":
            began.set()
            try:
                await asyncio.Event().wait()
            finally:
                stopped.set()

    async with local(chain(wait, saying("done"), checkpointer=saver)) as agent:
        task = await agent.send("wait", wait=False)
        await began.wait()
        await agent.cancel(task)
        await stopped.wait()
        assert artifact_text(await agent.send("go", context_id=task.context_id)) == "done"


async def test_a_nodes_exception_fails_the_task_and_is_not_shown():
    async with LocalAgent(chain(lambda _: {}["secret"])) as agent:
        events = await collect(agent.stream("hi"))
    assert state(events[-1]) == t.TASK_STATE_FAILED
    assert "secret" not in str(events)


async def test_a_context_manager_opens_the_graph_on_the_servers_loop():
    steps = []

    @asynccontextmanager
    async def helper():
        """Remembers."""
        async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
            steps.append("opened")
            yield chain(saying(recall), checkpointer=saver)
        steps.append("closed")

    async with local(helper) as agent:
        await agent.send("a", context_id="one")
        assert artifact_text(await agent.send("b", context_id="one")) == "a b"
    assert steps == ["opened", "closed"]
    assert (adapt(helper).card.name, adapt(helper).card.description) == ("helper", "Remembers.")


async def test_a_context_manager_that_yields_no_graph_is_refused_at_the_start():
    @asynccontextmanager
    async def unfinished():
        yield StateGraph(MessagesState)

    with pytest.raises(e.SetupError, match="must yield a compiled graph, not a StateGraph"):
        await local(unfinished).__aenter__()


def test_a_graph_resumes_only_with_a_durable_checkpointer_and_is_named_as_well_as_can_be():
    savers = [None, InMemorySaver(), SqliteSaver(sqlite3.connect(":memory:"))]
    assert [adapt(chain(print, checkpointer=saver)).resume for saver in savers] == [False, False, True]
    assert adapt(chain(print, name="Helper"), "mine graph").card.name == "Helper"
    assert adapt(chain(print), "mine graph").card.name == "mine graph"


@dataclass
class Settings:
    tone: str = "warm"


class Login(BaseModel):
    user: str


@pytest.mark.parametrize(("schema", "seen"), [(Settings, "Settings(tone='warm')"), (Login, "None"), (None, "None")])
async def test_the_runtime_context_has_its_defaults_if_every_field_has_one(schema, seen):
    def tell(state, runtime):
        return says(repr(runtime.context))

    graph = StateGraph(MessagesState, context_schema=schema).add_node(tell).add_edge(START, "tell").compile()
    async with local(graph) as agent:
        assert artifact_text(await agent.send("go")) == seen

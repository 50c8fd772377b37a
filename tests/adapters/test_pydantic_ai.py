"""Pydantic AI agents, with scripted models."""

import json
from datetime import date

import pydantic_ai as ai
import pytest
from pydantic import BaseModel
from pydantic_ai.models import Model
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel
from pydantic_ai.models.test import TestModel as Automatic
from pydantic_ai.models.wrapper import WrapperModel

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.testing import LocalAgent, artifact_data, artifact_text
from a2a_grpc.values import data_of
from a2a_grpc_bridge.adapters import adapt
from tests.support.calls import client, collect, running, state, texts


class Trip(BaseModel):
    city: str
    day: date


def scripted(script, **options):
    """An agent whose model yields what `script` returns for the parts of the conversation so far."""

    async def stream(messages, info):
        for item in script([part for message in messages for part in message.parts]):
            yield item

    def answer(messages, info):
        (item,) = script([part for message in messages for part in message.parts])
        part = ai.TextPart(item) if isinstance(item, str) else ai.ToolCallPart(item[0].name, item[0].json_args)
        return ai.ModelResponse([part])

    return ai.Agent(FunctionModel(answer, stream_function=stream), **options)


def call(index, name, **arguments):
    return {index: DeltaToolCall(name, json.dumps(arguments), tool_call_id=f"call-{index}")}


def prompts(parts):
    return [part.content for part in parts if isinstance(part, ai.UserPromptPart)]


def local(agent):
    return LocalAgent(agent, raise_errors=True)


async def test_text_streams_as_the_chunks_of_one_artifact_without_the_thinking():
    agent = scripted(lambda _: [{0: DeltaThinkingPart(content="hm")}, "one ", "two ", "three"])
    async with running(agent) as server, client(server) as calls:
        events = await collect(calls.stream("count"))
        task = await calls.get(events[0].task.id)
    assert texts(*events) == ["one ", "two ", "three"]
    assert events[-2].artifact_update.last_chunk
    assert (state(task), len(task.artifacts)) == (t.TASK_STATE_COMPLETED, 1)


async def test_each_caller_and_context_has_a_history_and_racing_messages_keep_their_order():
    async with local(scripted(lambda parts: [" ".join(prompts(parts))])) as agent:
        for word in "abc":
            await agent.send(word, context_id="one", wait=False)
        assert artifact_text(await agent.send("d", context_id="one")) == "a b c d"
        assert artifact_text(await agent.send("e", context_id="two")) == "e"
        assert artifact_text(await agent.send("f", context_id="one", caller="bob")) == "f"


@pytest.mark.parametrize("mode", ["tool", "prompted", "either"])
async def test_structured_output_is_data_and_never_text(mode):
    trip = {"city": "Oslo", "day": "2030-01-02"}
    output_type = {"tool": Trip, "prompted": ai.PromptedOutput(Trip), "either": [Trip, str]}[mode]
    reply = json.dumps(trip) if mode == "prompted" else call(0, "final_result", **trip)
    async with local(scripted(lambda _: [reply], output_type=output_type)) as agent:
        first = await agent.send("plan")
        second = await agent.send("again", context_id=first.context_id)
    assert [(artifact_data(task), artifact_text(task)) for task in (first, second)] == [([trip], "")] * 2


async def test_tools_run_and_only_the_models_words_are_heard():
    def script(parts):
        if isinstance(parts[-1], ai.ToolReturnPart):
            return ["It is ", str(parts[-1].content)]
        return ["Let me add.", call(1, "add", a=2, b=3)]

    def add(a: int, b: int) -> int:
        return a + b

    async with local(scripted(script, tools=[add])) as agent:
        assert artifact_text(await agent.send("2+3")) == "Let me add.\nIt is 5"


async def test_text_that_a_validator_refuses_or_changes_is_replaced():
    served = scripted(lambda parts: ["rude ", "words"] if len(parts) == 1 else ["kind ", "words"])

    @served.output_validator
    def check(text: str) -> str:
        if "rude" in text:
            raise ai.ModelRetry("be kind")
        return text.upper()

    async with local(served) as agent:
        task = await agent.send("speak")
    assert (texts(task), len(task.artifacts)) == (["KIND WORDS"], 1)


async def test_files_and_data_reach_the_model_and_stay_in_the_history():
    seen = []
    image = t.Part(raw=b"\x89PNG\xff", media_type="image/png")
    report = t.Part(url="https://files.example/report", media_type="application/pdf")
    async with local(scripted(lambda parts: seen.append(prompts(parts)[0]) or ["ok"])) as agent:
        await agent.send("compare", {"é": 1}, image, report, context_id="one")
        await agent.send("and?", context_id="one")
        with pytest.raises(e.InvalidParamsError, match="http or https"):
            await agent.send(t.Part(url="gs://bucket/a.pdf"))
    for text, data, binary, url in seen:
        assert (text, data) == ("compare", '{"é": 1}')
        assert (binary.data, binary.media_type) == (image.raw, "image/png")
        assert (type(url), url.url, url.media_type) == (ai.DocumentUrl, report.url, "application/pdf")
    assert len(seen) == 2


@pytest.fixture
def deleter():
    def script(parts):
        if isinstance(parts[-1], ai.ToolReturnPart):
            return ["; ".join(sorted(str(part.content) for part in parts if isinstance(part, ai.ToolReturnPart)))]
        if parts[-1].content == "clean":
            return [call(0, "delete", path="a") | call(1, "delete", path="b") | call(2, "locate")]
        return [" ".join(prompts(parts))]

    served = scripted(script, output_type=[str, ai.DeferredToolRequests])

    @served.tool_plain(requires_approval=True)
    def delete(path: str) -> str:
        return f"deleted {path}"

    @served.tool_plain
    def locate() -> str:
        raise ai.CallDeferred

    return served


@pytest.mark.parametrize("yes", ["Yes.", True])
async def test_deferred_tools_are_asked_about_one_at_a_time(deleter, yes):
    async with local(deleter) as agent:
        task = await agent.send("clean")
        for answer, path in ((yes, "a"), ("yes, but not this one", "b")):
            assert state(task) == t.TASK_STATE_INPUT_REQUIRED
            assert data_of(task.status.message.parts) == {"tool": "delete", "arguments": {"path": path}}
            task = await agent.send(answer, task=task)
        task = await agent.send("Oslo", task=task)
    denied = "The user did not approve the call, and said: yes, but not this one"
    assert artifact_text(task) == f"Oslo; {denied}; deleted a"


async def test_a_context_goes_on_while_one_of_its_tasks_waits_for_approval(deleter):
    async with local(deleter) as agent:
        task = await agent.send("clean", context_id="one")
        assert artifact_text(await agent.send("hello", context_id="one")) == "hello"
        for answer in ("yes", "yes", "Oslo"):
            task = await agent.send(answer, task=task)
        assert artifact_text(task) == "Oslo; deleted a; deleted b"
        assert artifact_text(await agent.send("bye", context_id="one")) == "hello clean bye"


async def test_a_run_that_fails_leaves_no_trace_in_the_history():
    def script(parts):
        assert parts[-1].content != "break"
        return [" ".join(prompts(parts))]

    async with LocalAgent(scripted(script)) as agent:
        assert state(await agent.send("break", context_id="one")) == t.TASK_STATE_FAILED
        assert artifact_text(await agent.send("mend", context_id="one")) == "mend"


def test_the_card_has_the_agents_name_and_description_and_never_its_instructions():
    card = adapt(ai.Agent(Automatic(), name="Planner", description="Plans trips.")).card
    assert (card.name, card.description) == ("Planner", "Plans trips.")
    card = adapt(ai.Agent(Automatic(), instructions="a secret"), "trips agent").card
    assert card.name == "trips agent"
    assert "secret" not in str(card)


class Whole(Model):
    """A model of a user's own, with only what Pydantic AI requires of one."""

    model_name = system = "whole"

    async def request(self, *_):
        return ai.ModelResponse([ai.TextPart("all at once")])


@pytest.mark.parametrize(
    "model",
    [FunctionModel(lambda *_: ai.ModelResponse([ai.TextPart("all at once")])), Whole(), WrapperModel(Whole())],
    ids=["function", "own", "wrapped"],
)
async def test_a_model_that_cannot_stream_gives_its_text_whole(model):
    async with local(ai.Agent(model)) as agent:
        assert artifact_text(await agent.send("go")) == "all at once"


async def test_a_model_that_can_only_stream_gives_its_output_as_data_alone():
    async def stream(*_):
        yield '{"city": "Oslo",'
        yield ' "day": "2030-01-02"}'

    async with local(ai.Agent(FunctionModel(stream_function=stream), output_type=ai.PromptedOutput(Trip))) as agent:
        task = await agent.send("go")
    assert (artifact_text(task), artifact_data(task)) == ("", [{"city": "Oslo", "day": "2030-01-02"}])

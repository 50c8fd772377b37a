"""Serves a Pydantic AI agent: text as chunks, a history for each context, and deferred tools as questions."""

import json
from collections.abc import AsyncIterable
from contextlib import AsyncExitStack
from typing import Any

import pydantic_ai as ai
from pydantic import BaseModel
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models import Model
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from a2a_grpc import Agent, ArtifactWriter, Turn, agent
from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError
from a2a_grpc.values import read_value

_URL_KINDS = {"image": ai.ImageUrl, "audio": ai.AudioUrl, "video": ai.VideoUrl}
_YES = frozenset({"yes", "y", "approve", "approved", "true"})


class _Call(BaseModel):
    """A tool call that waits for the caller."""

    id: str
    tool: str
    arguments: dict[str, Any]
    needs_approval: bool


class _Pause(BaseModel):
    """What a task keeps while it asks about its calls, one at a time. The context has only finished runs."""

    messages: str = "[]"
    calls: list[_Call] = []
    answers: list[Any] = []


class _Text:
    """Each of the model's responses is an artifact."""

    def __init__(self, turn: Turn, speaks: bool) -> None:
        self._turn = turn
        self._speaks = speaks
        self._closing = AsyncExitStack()
        self._out: ArtifactWriter | None = None
        self._tokens: list[str] = []
        self._rejected_id = ""

    async def follow(self, _: object, events: AsyncIterable[ai.AgentStreamEvent]) -> None:
        async for event in events:
            match event:
                case ai.PartStartEvent(part=ai.TextPart(content=token)) if token:
                    await self._write(token)
                case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=token)) if token:
                    await self._write(token)
                case ai.FunctionToolCallEvent():
                    await self.close()
                case object(event_kind="model_response_rejected"):  # Pydantic AI 1 has no such class.
                    await self._take_back()

    async def _write(self, token: str) -> None:
        if not self._speaks:
            return
        if self._out is None:
            self._out = await self._closing.enter_async_context(self._turn.artifact(id=self._rejected_id))
            self._tokens = []
            self._rejected_id = ""
        self._tokens.append(token)
        await self._out.write(token)

    async def _take_back(self) -> None:
        """Empties the open artifact, whose place the next text takes."""
        if self._out:
            self._rejected_id = self._out.id
            await self.close()
            await self._turn.add_artifact("", id=self._rejected_id)

    async def close(self) -> None:
        await self._closing.aclose()
        self._out = None

    async def finish(self, output: object) -> None:
        """The output has the last word, as a validator or a function may have changed the text."""
        if isinstance(output, str) and "".join(self._tokens) == output:
            await self.close()
            return
        if isinstance(output, str):
            await self._take_back()
        await self.close()
        if isinstance(output, ai.BinaryContent):
            output = t.Part(raw=output.data, media_type=output.media_type)
        if output is not None:
            await self._turn.add_artifact(output, id=self._rejected_id)


def _content(part: t.Part) -> ai.UserContent:
    if part.HasField("text"):
        return part.text
    if part.HasField("data"):
        return json.dumps(read_value(part.data), ensure_ascii=False)
    if part.HasField("raw"):
        return ai.BinaryContent(part.raw, media_type=part.media_type or "application/octet-stream")
    # A provider would read s3: or gs: with the server's own rights.
    if not part.url.lower().startswith(("http://", "https://")):
        raise InvalidParamsError.at("message.parts", "a file's URL must be http or https")
    kind = _URL_KINDS.get(part.media_type.partition("/")[0], ai.DocumentUrl)
    url: ai.UserContent = kind(part.url, media_type=part.media_type or None)
    return url


def _prompt(turn: Turn) -> str | list[ai.UserContent]:
    contents = [_content(part) for part in turn.message.parts]
    return contents if turn.files else "\n".join(map(str, contents))


def _pause(messages: list[ai.ModelMessage], deferred: ai.DeferredToolRequests) -> _Pause:
    calls = [
        _Call(id=call.tool_call_id, tool=call.tool_name, arguments=call.args_as_dict(), needs_approval=needs_approval)
        for parts, needs_approval in ((deferred.approvals, True), (deferred.calls, False))
        for call in parts
    ]
    return _Pause(messages=ModelMessagesTypeAdapter.dump_json(messages).decode(), calls=calls)


async def _ask(turn: Turn, pause: _Pause) -> None:
    call = pause.calls[len(pause.answers)]
    question = f"May I call {call.tool}? Answer yes or no." if call.needs_approval else f"What does {call.tool} give?"
    await turn.save(pause)
    await turn.require_input(question, {"tool": call.tool, "arguments": call.arguments})


def _results(pause: _Pause) -> ai.DeferredToolResults:
    results = ai.DeferredToolResults()
    for call, answer in zip(pause.calls, pause.answers, strict=True):
        if not call.needs_approval:
            results.calls[call.id] = answer
        elif str(answer).strip().rstrip(".!").lower() in _YES:
            results.approvals[call.id] = True
        else:
            results.approvals[call.id] = ai.ToolDenied(f"The user did not approve the call, and said: {answer}")
    return results


def _streams(model: object, speaks: bool) -> bool:
    """Text is streamed and data is not, unless the model can answer in only one of the two ways."""
    if isinstance(model, WrapperModel):
        return _streams(model.wrapped, speaks)
    if isinstance(model, FunctionModel) and not (model.function and model.stream_function):
        return model.function is None
    if isinstance(model, Model) and type(model).request_stream is Model.request_stream:
        return False
    return speaks


async def _run(served: AbstractAgent[Any, Any], speaks: bool, turn: Turn) -> None:
    pause = _Pause.model_validate(turn.saved or {})
    if pause.calls:
        pause.answers.append(turn.text if turn.data is None else turn.data)
        if len(pause.answers) < len(pause.calls):
            return await _ask(turn, pause)
    earlier = ModelMessagesTypeAdapter.validate_json(await turn.load_context() or "[]")
    own = ModelMessagesTypeAdapter.validate_json(pause.messages)
    text = _Text(turn, speaks)
    result = await served.run(
        None if pause.calls else _prompt(turn),
        message_history=earlier + own,
        deferred_tool_results=_results(pause) if pause.calls else None,
        event_stream_handler=text.follow if _streams(served.model, speaks) else None,
        infer_name=False,
    )
    if isinstance(result.output, ai.DeferredToolRequests):
        await text.close()
        return await _ask(turn, _pause(own + result.new_messages(), result.output))
    await text.finish(result.output)
    return await turn.save_context(result.all_messages_json().decode())


def from_agent(served: AbstractAgent[Any, Any], name: str) -> Agent:
    # Where the output cannot be text, the model's text is JSON on its way to being data.
    schema = served.output_json_schema()
    speaks = any(choice.get("type") == "string" for choice in schema.get("anyOf", [schema]))

    async def chat(turn: Turn) -> None:
        await _run(served, speaks, turn)

    title = served.name or name or "Pydantic AI agent"
    # Entering the agent starts its MCP servers once, and not for each turn.
    return agent(title, description=served.description or title, ordered=True, lifespan=lambda: served)(chat)

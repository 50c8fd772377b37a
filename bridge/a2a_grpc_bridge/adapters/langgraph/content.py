"""A caller's message as a graph's input, and the graph's output as content."""

import base64
import json
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_messages

from a2a_grpc import Turn
from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError
from a2a_grpc.values import read_value

_MEDIA = ("image", "audio", "video")


def _block(part: t.Part) -> dict[str, Any]:
    """One of LangChain's standard content blocks."""
    if part.HasField("text"):
        return {"type": "text", "text": part.text}
    if part.HasField("data"):
        return {"type": "text", "text": json.dumps(read_value(part.data), ensure_ascii=False)}
    family = part.media_type.partition("/")[0]
    block: dict[str, Any] = {"type": family if family in _MEDIA else "file"}
    if part.HasField("raw"):
        block["base64"] = base64.b64encode(part.raw).decode()
        block["mime_type"] = "application/octet-stream"
    elif part.url.lower().startswith(("http://", "https://")):
        block["url"] = part.url
    else:  # A provider would read a path, s3: or gs: with the server's own rights.
        raise InvalidParamsError.at("message.parts", "a file's URL must be http or https")
    if part.media_type:
        block["mime_type"] = part.media_type
    if part.filename:
        block["extras"] = {"filename": part.filename}
    return block


def _content(turn: Turn) -> Any:
    blocks = [_block(part) for part in turn.message.parts]
    return blocks if turn.files else "\n".join(block["text"] for block in blocks)


def answer_of(turn: Turn) -> Any:
    """What `interrupt` returns."""
    return _content(turn) if turn.data is None else turn.data


def input_of(turn: Turn, fields: dict[str, Any], state: Any) -> Any:
    """`fields` are the graph's inputs with their types, and `state` is the thread's so far."""
    if "messages" in fields:
        return {"messages": [*_abandoned_calls(state), HumanMessage(_content(turn), id=turn.task_id)]}
    if not fields:  # An `@entrypoint`, which takes any value.
        return answer_of(turn)
    takes = f"this agent takes a data part with any of {', '.join(fields)}"
    if turn.files:
        raise InvalidParamsError.at("message.parts", f"{takes}, and no file")
    if turn.data is None:
        for_text = [name for name, kind in fields.items() if kind in (str, str | None)]
        if not for_text:
            raise InvalidParamsError.at("message.parts", takes)
        return {for_text[0]: turn.text}
    if not (isinstance(turn.data, dict) and turn.data.keys() <= fields.keys()):
        raise InvalidParamsError.at("message.parts", takes)
    return turn.data


def _last_messages(state: Any) -> list[Any]:
    return list(state.get("messages") or ()) if isinstance(state, dict) else []


def _abandoned_calls(state: Any) -> list[ToolMessage]:
    """A canceled or unanswered task can leave a tool call with no result, and providers refuse such a history."""
    answered = set()
    for message in reversed(_last_messages(state)):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            calls = [call for call in message.tool_calls if call["id"] not in answered]
            return [ToolMessage("This call was abandoned.", tool_call_id=call["id"], status="error") for call in calls]
        else:
            break
    return []


def result_of(turn: Turn, output: Any, said: set[str]) -> list[object]:
    """The content of a finished graph's answer, without the texts that it has `said` already."""
    if isinstance(output, BaseMessage):
        return _parts(output, said)
    if not isinstance(output, dict):
        is_said = isinstance(output, str) and output.strip() in said
        return [] if output is None or is_said else [output]
    if output.get("structured_response") is not None:
        return [output["structured_response"]]
    last = convert_to_messages(_last_messages(output)[-1:])
    if last and last[0].id != turn.task_id:
        return _parts(last[0], said)
    others = {name: value for name, value in output.items() if name != "messages"}
    return [others] if others else []


def _parts(message: BaseMessage, said: set[str]) -> list[object]:
    text = str(message.text)
    parts: list[object] = [text] if text.strip() and text.strip() not in said else []
    blocks: list[Any] = message.content_blocks
    for block in blocks:
        if block["type"] in (*_MEDIA, "file") and "base64" in block:
            parts.append(t.Part(raw=base64.b64decode(block["base64"]), media_type=block.get("mime_type")))
        elif block["type"] in (*_MEDIA, "file") and "url" in block:
            parts.append(t.Part(url=block["url"], media_type=block.get("mime_type")))
    return parts

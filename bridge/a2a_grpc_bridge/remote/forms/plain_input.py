"""Gives a skill's input to an agent that knows nothing of the schemas on the card that its operator wrote."""

import json
from collections.abc import Iterator
from contextlib import aclosing
from enum import Enum, auto
from typing import Any

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.errors import ContentTypeNotSupportedError
from a2a_grpc.skills.extensions import TypedSkill, matches, selections, typed_skills
from a2a_grpc.values import read_value
from a2a_grpc_bridge.remote.bindings.json_wire import follows_events
from a2a_grpc_bridge.remote.forms.client import FormClient

_JSON = "application/json"


class Wording(Enum):
    """In the order in which they are tried."""

    LABELLED = auto()
    """As the caller sent it. Many agents read only text, so a message with none gets the same as text too."""
    LABELLED_ALONE = auto()
    JSON = auto()
    """With the media type of any JSON."""
    TEXT = auto()


class PlainInputClient(FormClient):
    """Tries the next wording when the agent refuses a media type, and keeps the one that worked."""

    def __init__(self, card: t.AgentCard, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._skills = typed_skills(card)
        self._reads_data = {
            skill.id
            for skill in card.skills
            if any(matches(mode, _JSON) for mode in (*skill.input_modes, *card.default_input_modes))
        }
        self._taken: dict[str, Wording] = {}

    def _attempts(self, operation: s.AnyOperation, request: Any) -> Iterator[tuple[Any, dict[str, Wording]]]:
        """The request in each wording, and what is learned if that works."""
        found = selections(request.message.parts, self._skills) if operation.request is t.SendMessageRequest else []
        if not found:
            yield request, {}
            return
        skill_id = found[0][1].id
        has_text = any(part.HasField("text") for part in request.message.parts)
        needs_text = not (has_text or skill_id in self._reads_data)
        wordings = [wording for wording in Wording if needs_text or wording is not Wording.LABELLED]
        known = self._taken.get(skill_id)
        for wording in sorted(wordings, key=lambda wording: wording is not known):
            # That the first wording worked for a message with text of its own says nothing of one without.
            lesson = {} if wording is wordings[0] else {skill_id: wording}
            yield _written(wording, request, found), lesson

    async def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        refusals = []
        for attempt, lesson in self._attempts(operation, request):
            try:
                response = await super().unary(operation, attempt, call)
            except ContentTypeNotSupportedError as error:
                refusals.append(_if_nothing_ran(error))
                continue
            self._taken |= lesson
            return response
        raise refusals[-1]

    async def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        refusals = []
        for attempt, lesson in self._attempts(operation, request):
            async with aclosing(super().stream(operation, attempt, call)) as events:
                try:
                    event = await anext(events, None)
                except ContentTypeNotSupportedError as error:
                    refusals.append(_if_nothing_ran(error))
                    continue
                self._taken |= lesson
                if event is not None:
                    yield event
                async for event in events:
                    yield event
                return
        raise refusals[-1]


def _if_nothing_ran(error: ContentTypeNotSupportedError) -> ContentTypeNotSupportedError:
    if follows_events(error):
        raise error
    return error


def _written(
    wording: Wording, request: t.SendMessageRequest, found: list[tuple[int, TypedSkill]]
) -> t.SendMessageRequest:
    if wording is Wording.LABELLED_ALONE:
        return request
    copy = t.SendMessageRequest.FromString(request.SerializeToString())
    if wording is not Wording.LABELLED and found[0][1].output_type in request.configuration.accepted_output_modes:
        copy.configuration.ClearField("accepted_output_modes")  # It may have refused the result's media type.
    parts = copy.message.parts
    for index, _ in found:
        part = parts[index]
        if wording is Wording.JSON:
            part.media_type = _JSON
            continue
        if part.HasField("data"):
            text = json.dumps(read_value(part.data), ensure_ascii=False, sort_keys=True)
        else:
            text = part.text or part.raw.decode(errors="replace")
        if wording is Wording.TEXT:
            part.CopyFrom(t.Part(text=text))
        else:
            parts.add(text=text)
    return copy

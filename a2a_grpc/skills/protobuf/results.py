"""Finds a skill's result in what an agent gave, however it gave it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import orjson

from a2a_grpc import types as t
from a2a_grpc.limits import Limits
from a2a_grpc.skills.extensions import matches
from a2a_grpc.skills.protobuf.converting import fill
from a2a_grpc.skills.protobuf.shapes import WRAPPED, Choice, Holds, Plain, Record
from a2a_grpc.validation import check_body
from a2a_grpc.values import FieldError, read_value, text_of

Parts = Sequence[t.Part]
"""Those of one artifact or message."""
_NOTHINGS: tuple[Any, ...] = (None, {})
"""What a task with no content may stand for."""
_FENCE = b"```"
_LANGUAGE = re.compile(rb"\Ajson", re.IGNORECASE)


def fill_untyped(output: Any, artifacts: list[Parts], said: Parts) -> None:
    """Fills a TaskOutput. `said` is the agent's message, or its last status message, and stands in for artifacts."""
    if any(artifacts):
        output.text = "\n".join(filter(None, (text_of(parts, "") for parts in artifacts)))
    else:
        output.text = text_of(said)
        artifacts = [said]
    for parts in artifacts:
        for part in parts:
            if part.HasField("data"):
                output.data.add().MergeFromString(part.data.SerializeToString())
            elif not part.HasField("text"):
                output.files.add(filename=part.filename, media_type=part.media_type, raw=part.raw, url=part.url)


class ResultReader:
    def __init__(self, kind: Any, shape: Record, media_type: str, limits: Limits) -> None:
        """`kind` is the class of the skill's output message."""
        self._kind = kind
        self._shape = shape
        self._media_type = media_type
        self._limits = limits
        wrapped = shape.properties[WRAPPED] if shape.wraps else None
        self._is_list = wrapped is not None and wrapped.holds is Holds.LIST
        single = wrapped.item if wrapped and wrapped.holds is Holds.ONE else None
        self._is_text = single is Plain.STRING or isinstance(single, Choice)
        self._may_be_text = self._is_text or single is Plain.VALUE

    def read(self, artifacts: list[Parts], said: Parts) -> Any:
        """The output message. Raises `FieldError` if nothing fits it, or if it would hold only some of the answer."""
        for parts in reversed([said, *artifacts]):
            labelled = [part for part in parts if matches(part.media_type, self._media_type)]
            if labelled:
                # Only the first chunk of a text may bear the label.
                values = self._values(parts if labelled[0].HasField("text") else labelled, labelled[0])
                return self._filled(self._whole(values, last_wins=True))
        places = artifacts if any(artifacts) else [said]
        problem = None
        for values in self._unlabelled(places, said):
            try:
                return self._fitting(values)
            except FieldError as error:
                problem = problem or error
        if problem or any(places):
            raise problem or FieldError("is not JSON")
        for nothing in _NOTHINGS:
            with suppress(FieldError):
                return self._filled(nothing)
        raise FieldError("is missing")

    def _values(self, parts: Parts, first: t.Part) -> list[Any]:
        """What parts of the same kind as the first hold."""
        if first.HasField("data"):
            return [read_value(part.data) for part in parts if part.HasField("data")]
        text = text_of(parts, "").encode() if first.HasField("text") else b"".join(part.raw for part in parts)
        values = self._json_in(text)
        if not values and self._may_be_text and first.HasField("text"):
            return [text.decode()]
        if not values:
            raise FieldError("is not JSON")
        return values

    def _unlabelled(self, places: list[Parts], said: Parts) -> Iterator[list[Any]]:
        """The values that the result may be made of, likeliest first."""
        sources = [places] if places == [said] else [places, [said]]
        for source in sources:
            parts = list(chain.from_iterable(source))
            data = [read_value(part.data) for part in parts if part.HasField("data")]
            files = [value for part in parts if "json" in part.media_type for value in self._json_in(part.raw)]
            texts = list(filter(None, (text_of(place, "") for place in source)))
            # Some agents make an artifact of each chunk.
            in_text = self._json_in("".join(texts).encode())
            if not in_text and len(texts) > 1:
                in_text = [value for text in texts for value in self._json_in(text.encode())]
            yield from filter(None, (data, files, in_text))
            if texts and self._may_be_text:
                yield ["\n".join(texts)]

    def _json_in(self, text: bytes) -> list[Any]:
        """The text as JSON, or else its fenced blocks, in which models like to put it."""
        check_body(text, self._limits)
        with suppress(orjson.JSONDecodeError):
            value = orjson.loads(text)
            return [] if self._is_text and not isinstance(value, str) else [value]
        if not self._may_be_text:
            with suppress(orjson.JSONDecodeError):
                return [orjson.loads(_LANGUAGE.sub(b"", block)) for block in text.split(_FENCE)[1:-1:2]]
        return []

    def _fitting(self, values: list[Any]) -> Any:
        """Values with no label may be chunks of the result, or one may be the result and the rest something else."""
        try:
            return self._filled(self._whole(values, last_wins=False))
        except FieldError:
            if len(values) == 1:
                raise
            fitting = {}
            for value in values:
                with suppress(FieldError):
                    message = self._filled(value)
                    fitting[message.SerializeToString(deterministic=True)] = message
            if len(fitting) != 1:
                raise
            return fitting.popitem()[1]

    def _whole(self, values: list[Any], last_wins: bool) -> Any:
        """Chunks of a list are joined, and so are those of an object if they agree."""
        if len(values) == 1:
            return values[0]
        if self._is_list:
            return [item for value in values for item in (value if isinstance(value, list) else [value])]
        merged: dict[str, Any] = {}
        for value in values:
            if not isinstance(value, dict) or any(merged.get(key, item) != item for key, item in value.items()):
                if last_wins:
                    return values[-1]
                raise FieldError(f"is not one value, but {len(values)}")
            merged |= value
        return merged

    def _filled(self, value: Any) -> Any:
        message = self._kind()
        fill(message, self._shape, value)
        return message

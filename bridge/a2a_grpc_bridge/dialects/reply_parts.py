"""Reads a part of an agent's reply, in any generation's shape, as 1.0's JSON."""

from typing import Any

from a2a_grpc.transport.v03 import FILENAME, MEDIA_TYPE, WRAPPED_DATA
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.dialects.spellings import first

_CONTENTS = frozenset({"text", "raw", "url", "data"})
_CURRENT_KEYS = _CONTENTS | {"metadata", "filename", "mediaType", "media_type"}
_PROTO_BYTES = ("fileWithBytes", "file_with_bytes")
_BYTES = ("bytes", "raw", *_PROTO_BYTES)
_URLS = ("uri", "url", "fileWithUri", "file_with_uri")
_MEDIA_TYPES = ("mediaType", "media_type", "mimeType", "mime_type")
CARRIED = (("mediaType", MEDIA_TYPE), ("filename", FILENAME))
"""The fields of a part that older generations carry in its metadata, and their keys there."""


def is_current(part: Json) -> bool:
    """Whether the codec would read all of it."""
    return _CURRENT_KEYS.issuperset(part) and len(_CONTENTS.intersection(part)) <= 1


def is_tagged(part: Json) -> bool:
    return "kind" in part or "type" in part


def has_proto_bytes(part: Json) -> bool:
    file = part.get("file")
    return type(file) is dict and first(file, *_PROTO_BYTES) is not None


def read_part(old: Json, nests_data: bool) -> Json:
    """`nests_data` says that it comes from the 0.3 proto, whose data part no shape tells from 1.0's."""
    if old.keys() == {"root"} and type(old["root"]) is dict:  # As pydantic holds a union.
        old = old["root"]
    content = _content_of(old)
    if content is None:
        # A kind of the agent's own invention is kept whole.
        return {"data": old, "metadata": old.get("metadata")} if old else old
    if content == "file":
        return _read_file(old)
    value = old[content]
    if content == "data" and nests_data and not is_tagged(old) and type(value) is dict and value.keys() <= {"data"}:
        value = value.get("data", {})
    part = {
        content: value,
        "metadata": old.get("metadata"),
        "mediaType": first(old, *_MEDIA_TYPES),
        "filename": old.get("filename"),
    }
    return unpack_metadata(part)


def _content_of(old: Json) -> str | None:
    """Text, file or data. A tag decides, since some agents write the members that they do not use."""
    tag = old.get("kind") or old.get("type")
    if tag in ("text", "data") and old.get(tag) is not None:
        return str(tag)
    is_file = type(old.get("file")) is dict or first(old, "raw", "url") is not None
    if tag == "file" and (is_file or first(old, *_BYTES, *_URLS) is not None):
        return "file"
    if old.get("text"):
        return "text"
    if is_file:
        return "file"
    for content in ("data", "text"):
        if old.get(content) is not None:
            return content
    return "data" if "data" in old else None


def _read_file(old: Json) -> Json:
    file = old["file"] if type(old.get("file")) is dict else old
    raw = first(file, *_BYTES, "data")
    url = first(file, *_URLS)
    part = {
        "metadata": old.get("metadata"),
        "mediaType": first(file, *_MEDIA_TYPES),
        "filename": first(file, "name", "filename"),
    }
    if raw is None or (url and not raw):
        return part | {"url": url}
    return part | {"raw": raw}


def unpack_metadata(part: Json) -> Json:
    """Moves what an older generation has no field for out of a text or data part's metadata."""
    metadata = part["metadata"]
    if type(metadata) is not dict or metadata.keys().isdisjoint((MEDIA_TYPE, FILENAME, WRAPPED_DATA)):
        return part
    metadata = dict(metadata)
    for name, key in CARRIED:
        if type(metadata.get(key)) is str:
            part[name] = metadata.pop(key)
    data: Any = part.get("data")
    if metadata.get(WRAPPED_DATA) is True and type(data) is dict and data.keys() == {"value"}:
        part["data"] = data["value"]
        del metadata[WRAPPED_DATA]
    part["metadata"] = metadata or None
    return part

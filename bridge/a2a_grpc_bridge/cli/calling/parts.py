"""Parts from flags, and files from parts."""

import itertools
import json
import mimetypes
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from yarl import URL

from a2a_grpc import types as t
from a2a_grpc.errors import SetupError
from a2a_grpc.values import FieldError, fill_value, read_value
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.client.requests import media_type_of
from a2a_grpc_bridge.client.results import Result

_SUFFIXES = {"text": ".txt", "data": ".json"}
_STEM_BYTES = 150


def _read(flag: str, name: str, limit: int) -> bytes:
    try:
        with open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise SetupError(f"{flag}: cannot read {name}: {error.strerror}") from None
    if len(data) > limit:
        raise SetupError(f"{flag}: {name} is too large: the limit --max-message-size is {limit}")
    return data


def parse_json(data: bytes, what: str) -> Any:
    try:
        return codec.loads(data.decode("utf-8-sig").encode())
    except UnicodeError:
        raise SetupError(f"{what} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise SetupError(f"{what} is not JSON: {error}") from None


def _data_part(value: str, limit: int) -> t.Part:
    """From JSON that is written out, or from the file that `value` names."""
    if value.lstrip().startswith(("{", "[", '"')) and not os.path.exists(value):
        source = "--data"
        text = value.encode(errors="surrogateescape")
    else:
        source = "stdin" if value == "-" else value
        text = _read("--data", value, limit)
    part = t.Part()
    try:
        fill_value(part.data, parse_json(text, source), exact=True)
    except FieldError as error:
        raise SetupError(f"{source}: {error}") from None
    return part


def _part(kind: str, value: str, limit: int) -> t.Part:
    if kind == "text":
        return t.Part(text=value)
    if kind == "data":
        return _data_part(value, limit)
    if re.match(r"[A-Za-z][\w+.-]+://", value):
        name = URL(value).name
        return t.Part(url=value, filename=name, media_type=mimetypes.guess_type(f"./{name}")[0] or "")
    name = "" if value == "-" else Path(value).name.encode(errors="replace").decode()
    return t.Part(raw=_read("--file", value, limit), filename=name, media_type=media_type_of(name))


def read_parts(words: list[str] | None, flags: list[tuple[str, str]], limit: int) -> list[t.Part]:
    if sum(value == "-" and kind in ("file", "data") for kind, value in flags) > 1:
        raise SetupError("only one part can be read from stdin")
    parts: list[t.Part] = []
    previous = "media_type"
    try:
        for kind, value in flags:
            if kind != "media_type":
                parts.append(_part(kind, value, limit))
            elif previous == kind:
                raise SetupError("--media-type must follow a --text, --file or --data")
            else:
                parts[-1].media_type = value
            previous = kind
        if words:
            parts.insert(0, t.Part(text=" ".join(words)))
    except ValueError as error:
        raise SetupError(f"a part cannot be sent as given: {error}") from None
    return parts


def joined(parts: Iterable[t.Part]) -> list[t.Part]:
    """Joins the chunks of each text and of each file."""
    runs: list[list[t.Part]] = []
    for part in parts:
        first = runs[-1][0] if runs else t.Part()
        kind = part.WhichOneof("content")
        alike = part.filename in ("", first.filename) and part.media_type in ("", first.media_type)
        if alike and kind in ("text", "raw") and first.HasField(kind):
            runs[-1].append(part)
        else:
            runs.append([part])
    return [_whole(run) for run in runs]


def _whole(chunks: list[t.Part]) -> t.Part:
    first = chunks[0]
    if len(chunks) == 1:
        return first
    whole = t.Part(filename=first.filename, media_type=first.media_type)
    if first.HasField("text"):
        whole.text = "".join(part.text for part in chunks)
    else:
        whole.raw = b"".join(part.raw for part in chunks)
    return whole


def _suffix_for(part: t.Part) -> str:
    usual = _SUFFIXES.get(part.WhichOneof("content") or "", ".bin")
    return mimetypes.guess_extension(part.media_type) or usual


def _file_name(wanted: str, part: t.Part) -> tuple[str, str]:
    """A stem and a suffix that name a plain, visible file on any system."""
    last = re.split(r"[/\\]", wanted)[-1]
    name = "".join(c if c.isprintable() and c not in '<>:"|?*' else "_" for c in last).lstrip(".-~ ").rstrip(". ")
    stem = Path(name).stem
    suffix = Path(name).suffix
    if not re.fullmatch(r"\.\w{1,10}", suffix):
        stem = name
        suffix = "" if part.filename and name else _suffix_for(part)
    if re.match(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", stem, re.I):
        stem = f"_{stem}"
    return stem.encode()[:_STEM_BYTES].decode(errors="ignore") or "artifact", suffix


def save(result: Result, folder: Path) -> Iterator[Path]:
    """Writes each part that has content of its own to a new file, directly inside `folder`."""
    counts: defaultdict[tuple[str, str], Iterator[int]] = defaultdict(lambda: itertools.count(1))
    artifacts = result.task.artifacts if result.task else ()
    for artifact in artifacts or [t.Artifact(name="reply", parts=result.parts)]:
        for part in joined(artifact.parts):
            if part.HasField("url"):
                continue
            content = part.raw or part.text.encode()
            if part.HasField("data"):
                content = json.dumps(read_value(part.data), indent=2, ensure_ascii=False).encode() + b"\n"
            stem, suffix = _file_name(part.filename or artifact.name, part)
            for number in counts[stem, suffix]:
                path = folder / (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix)
                try:
                    with path.open("xb") as file:  # Never replaces a file, nor follows a link.
                        file.write(content)
                except FileExistsError:
                    continue
                yield path
                break

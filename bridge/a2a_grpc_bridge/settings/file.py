"""Reads the configuration file."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ByteSize

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.files import read_text
from a2a_grpc_bridge.settings.kinds import Size, listed
from a2a_grpc_bridge.settings.options import Settings, holds_files

_NUMBERS = (int, int | None, ByteSize, Size | None)
_STANDARD_OUTPUT = "-"
# What a line that is not TOML looks like, and what to tell its writer. The line is not quoted: it may hold a secret.
_MISTAKES = (
    (r"\s*(\{|\[\s*(\{|$))", 'it looks like JSON, and must be TOML, as in log_level = "debug"'),
    (r"\s*(---|- |[\w-]+:(\s|$))", 'it looks like YAML, and must be TOML, as in log_level = "debug"'),
    (r"\s*(export |A2A_GRPC_)", "it looks like a file of variables; set those in the environment"),
    (r".*[\u2018\u2019\u201c\u201d]", "write straight quotes in place of the curly ones"),
    (r".*[\u00a0\u200b\ufeff]", "the line holds an invisible character or a no-break space"),
    (r'[^=]*=\s*"[^"]*\\', "write a path that has backslashes in 'single quotes'"),
    (r"\s*```", "take out the ``` lines around it"),
    (r"\s*(//|;)", "a comment begins with #"),
    (r"[^=]*=\s*(True|False|yes|no|on)\s*$", "write true or false"),
    (r"[^=]*=\s*[^\s\"'\[{]", 'text needs quotes, as in retention = "7d"'),
)


def read_file(config: Path) -> dict[str, Any]:
    """The options in a file, as yet unchecked."""
    text = read_text(config, "the configuration")
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{config} is not valid TOML: {error}{_advice(text, str(error))}") from None
    except RecursionError:
        raise SetupError(f"{config} is nested too deeply") from None
    return _options(table, config)


def _advice(text: str, problem: str) -> str:
    if not problem.startswith(("Invalid", "Expected", "Unescaped", "Illegal", "Found invalid")):
        return ""
    place = re.search(r"at line ([0-9]+)", problem)
    lines = text.split("\n")
    line = lines[int(place[1]) - 1] if place else lines[-1]
    return next((f"; {advice}" for pattern, advice in _MISTAKES if re.match(pattern, line)), "")


def _options(table: Mapping[str, Any], config: Path) -> dict[str, Any]:
    """Keys may be spelled like flags."""
    values: dict[str, Any] = {}
    for spelled, value in table.items():
        key = spelled.replace("-", "_")
        if key in values:
            raise SetupError(f"{config}: {key}: is given twice")
        values[key] = _value(key, value, config) if key in Settings.model_fields else value
    return values


def _value(key: str, value: Any, config: Path) -> Any:
    if isinstance(value, bool) and Settings.model_fields[key].annotation in _NUMBERS:
        raise SetupError(f"{config}: {key}: must be a number")  # Or `max_parts = true` would be one part.
    if key == "agents" and isinstance(value, dict):
        return {name: _options(own, config) if isinstance(own, dict) else own for name, own in value.items()}
    if key == "store" and isinstance(value, str) and value.startswith("sqlite:"):
        return f"sqlite:{_located(value.removeprefix('sqlite:'), config)}"
    if key == "audit_log" and value == _STANDARD_OUTPUT:
        return value
    if not holds_files(key):
        return value
    if key == "trusted_keys":
        value = listed(value)
    if isinstance(value, list):
        return [_located(item, config) for item in value]
    return _located(value, config)


def _located(path: Any, config: Path) -> Any:
    """Files are found from the configuration's own folder."""
    if path and isinstance(path, str):
        return config.parent / os.path.expanduser(path)
    return path

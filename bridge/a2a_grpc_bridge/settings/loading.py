"""Merges the file, the variables and the flags, and words what is wrong with them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.settings.file import read_file
from a2a_grpc_bridge.settings.kinds import suggestion
from a2a_grpc_bridge.settings.options import AgentTable, Settings
from a2a_grpc_bridge.settings.variables import Place, read_variables, value_of, variable

# The steps of `agents.NAME.option`.
_AGENTS_DEPTH = 3


def load_settings(spell: Callable[[str], str] = str, /, config: Path | str | None = None, **options: Any) -> Settings:
    """Options win over variables, and variables over the file. `spell` writes an option as its user did."""
    config = config or value_of(variable("config"))
    values = read_file(Path(config)) if config else {}
    tables = _agents_tables(values)
    sources: dict[Place, str] = {}
    for place, text in read_variables(tables).items():
        table = tables[place[1]] if len(place) == _AGENTS_DEPTH else values
        table[place[-1]] = text
        sources[place] = variable(*place)
    for name, value in options.items():
        if value is not None:
            values[name] = value
            sources[(name,)] = spell(name)
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        steps = [step for step in problem["loc"] if isinstance(step, str) and step != "[key]"]
        depth = _AGENTS_DEPTH if steps[0] == "agents" and ("agents",) not in sources else 1
        source = sources.get(tuple(steps[:depth])) or f"{config}: {'.'.join(steps[:depth])}"
        raise SetupError(f"{'.'.join([source, *steps[depth:]])}: {_explain(problem, steps)}") from None


def asks_for_json_logs(config: Path | None, options: Mapping[str, Any]) -> bool:
    """Answers even where the settings as a whole cannot be loaded."""
    log_format = options.get("log_format") or value_of(variable("log_format"))
    path = config or value_of(variable("config"))
    if path and not log_format:
        with suppress(SetupError):
            log_format = read_file(Path(path)).get("log_format", "")
    return log_format == "json"


def _agents_tables(values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    agents = values.get("agents")
    if not isinstance(agents, dict):
        return {}
    return {name: table for name, table in agents.items() if isinstance(table, dict)}


def _explain(problem: ErrorDetails, steps: list[str]) -> str:
    if problem["type"] == "extra_forbidden":
        return _explain_unknown(problem, steps)
    if steps[0] == "agents" and problem["type"] in ("dict_type", "model_type") and len(steps) < _AGENTS_DEPTH:
        return "write each agent as a table, [agents.NAME], with its upstream in it"
    return problem["msg"].removeprefix("Value error, ").replace("Input should", "must")


def _explain_unknown(problem: ErrorDetails, steps: list[str]) -> str:
    if steps[-1] in Settings.model_fields:
        return "belongs at the top of the file, above the first [table]"
    known = AgentTable if len(steps) > 1 else Settings
    hint = suggestion(steps[-1].lower().removeprefix("a2a_grpc_"), known.model_fields)
    if not hint and isinstance(problem["input"], dict):
        return "is not an option; write options at the top of the file, and agents as [agents.NAME]"
    return f"is not an option{hint}"

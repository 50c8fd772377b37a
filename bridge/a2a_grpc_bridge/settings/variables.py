"""Reads options from `A2A_GRPC_*` variables, and finds those that were meant as options and are none."""

import difflib
import os
import re
from collections.abc import Collection, Iterable, Iterator

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.settings.options import AgentTable, Settings

Place = tuple[str, ...]
"""Where an option stands in the file, as in `("agents", "flights", "max_rate")`."""
_PREFIX = "A2A_GRPC_"
_OF_AGENTS = "A2A_GRPC_AGENTS_"
# Kubernetes names the address of a service, such as a2a-grpc-agents, with these.
_OF_KUBERNETES = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_[0-9]+_\w+)?)")
_NEAR = 0.85


def variable(*place: str) -> str:
    return _PREFIX + "_".join(place).upper().replace("-", "_")


def value_of(name: str) -> str:
    """Without the line's end that a secret file, or an env file from Windows, leaves on it."""
    return os.environ.get(name, "").rstrip("\r\n")


def _places(agents: Iterable[str]) -> Iterator[Place]:
    for option in Settings.model_fields:
        yield (option,)
    for agent in agents:
        for option in AgentTable.model_fields:
            yield ("agents", agent, option)


def read_variables(agents: Iterable[str]) -> dict[Place, str]:
    """The options that are set, given the agents' names."""
    given = {name for name in os.environ if name.startswith(_PREFIX) and value_of(name)}
    places: dict[str, Place] = {}
    for place in _places(agents):
        name = variable(*place)
        if name in given and places.setdefault(name, place) != place:
            both = " and ".join(".".join(clashing) for clashing in (places[name], place))
            raise SetupError(f"{name} would set both {both}; rename one of these agents")
    return {place: value_of(name) for name, place in places.items()}


def misspelled_variables(settings: Settings | None = None) -> list[str]:
    """What to warn of. Outside `A2A_GRPC_AGENTS_`, only near misses, since other things share the prefix."""
    agents = settings.agents if settings else {}
    known = {variable(*place) for place in _places(agents)} | {variable("config")}
    doubts = []
    for name in sorted(name for name in os.environ if name.upper().startswith(_PREFIX)):
        if name in known:
            doubts.append(_doubt_value(name))
        elif name.upper().replace("-", "_") in known:
            doubts.append(_not_an_option(name, name.upper().replace("-", "_")))
        elif not name.startswith(_OF_AGENTS):
            doubts.append(_doubt_name(name))
        elif settings and not _OF_KUBERNETES.fullmatch(name):
            doubts.append(_doubt_agents_name(name, agents))
    return [doubt for doubt in doubts if doubt]


def _not_an_option(name: str, meant: str) -> str:
    return f"{name} is not a server option; did you mean {meant}?"


def _closest(text: str, options: Iterable[str], cutoff: float) -> str:
    return "".join(difflib.get_close_matches(text, [option.upper() for option in options], 1, cutoff))


def _doubt_value(name: str) -> str:
    if re.fullmatch(r"""(["']).*\1""", value_of(name)):
        return f"{name} is in quotes, which are read as part of its value; an env file for Docker takes none"
    return ""


def _doubt_name(name: str) -> str:
    close = _closest(name.removeprefix(_PREFIX), (*Settings.model_fields, "config"), _NEAR)
    return close and _not_an_option(name, variable(close))


def _doubt_agents_name(name: str, agents: Collection[str]) -> str:
    for agent in sorted(agents, key=len, reverse=True):
        start = variable("agents", agent) + "_"
        close = name.startswith(start) and _closest(name.removeprefix(start), AgentTable.model_fields, _NEAR)
        if close:
            return _not_an_option(name, start + close)
    return f"{name} is not used: it names no [agents.NAME] table in the configuration, or no option of one"

"""Finds what `MODULE:ATTRIBUTE` names, and makes an agent of it."""

import importlib
import inspect
import os
import sys
import traceback
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from a2a_grpc.engine.agent import Agent, agent
from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.remote.card_file import load_card


def _locate(path: str) -> tuple[str, str]:
    """The folder to import from, and the module's name. Shells complete file names, so those are taken too."""
    here = Path.cwd()
    if not (path.endswith(".py") or os.sep in path):
        return str(here), path
    file = Path(os.path.abspath(path.removesuffix(".py")))
    if file.is_relative_to(here) and not any("." in part for part in file.relative_to(here).parts):
        return str(here), ".".join(file.relative_to(here).parts)
    return str(file.parent), file.name


def import_object(name: str) -> Any:
    path, _, attribute = name.rpartition(":")
    if not (path and attribute):
        raise SetupError(f"{name!r} is not MODULE:ATTRIBUTE, such as my_agent:agent")
    folder, module = _locate(path)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        found = importlib.import_module(module)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise SetupError(f"there is no module {module!r} here or installed") from None
        frames = traceback.extract_tb(error.__traceback__)[1:]
        frames[:] = [f for f in frames if f.filename.startswith(folder) and "site-packages" not in f.filename]
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        raise SetupError(f"importing {module} failed{place}: {type(error).__name__}: {error}") from None
    try:
        return reduce(getattr, attribute.split("."), found)
    except AttributeError:
        agents = [key for key, value in vars(found).items() if isinstance(value, Agent)]
        # The file's name shows when another module of that name was found first.
        where = getattr(found, "__file__", None) or module
        hint = f"; try {path}:{agents[0]}" if agents else ""
        raise SetupError(f"{where} has no {attribute!r}{hint}") from None


def as_agent(thing: Any, card: Path | None) -> Agent:
    """Takes an `@agent`, a bare executor, or an a2a-sdk `AgentExecutor` or its class."""
    if not isinstance(thing, Agent):
        if hasattr(thing, "execute") and hasattr(thing, "cancel"):
            from a2a_grpc_bridge.adapters.a2a_sdk import from_sdk

            thing = from_sdk(thing)
        else:
            try:
                thing = agent()(thing)
            except TypeError as error:
                raise SetupError(f"a {type(thing).__name__} cannot be served: {error}") from None
    served: Agent = thing
    try:
        inspect.signature(served.executor).bind(None)
    except TypeError:
        raise SetupError(f"the executor of {served.card.name!r} must take one argument, the Turn") from None
    if card:
        served = replace(served, card=load_card(card, served.card))
        # The agent has the last word on this, or the card would promise what is not served.
        served.card.capabilities.ClearField("extended_agent_card")
        if served.extended_card:
            served.card.capabilities.extended_agent_card = True
    return served

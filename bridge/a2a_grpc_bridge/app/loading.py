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

from a2a_grpc.engine.agent import Agent
from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.adapters import adapt
from a2a_grpc_bridge.remote.cards.file import load_card


def _locate(path: str) -> tuple[str, str]:
    """The folder to import from, and the module's name. Shells complete file names, so those are taken too."""
    here = Path.cwd()
    if not (path.endswith(".py") or os.sep in path):
        return str(here), path
    file = Path(os.path.abspath(path.removesuffix(".py")))
    if file.is_relative_to(here) and not any("." in part for part in file.relative_to(here).parts):
        return str(here), ".".join(file.relative_to(here).parts)
    return str(file.parent), file.name


def _split(name: str) -> tuple[str, str]:
    path, _, attribute = name.rpartition(":")
    if not (path and attribute):
        raise SetupError(f"{name!r} is not MODULE:ATTRIBUTE, such as my_agent:agent")
    return path, attribute


def folder_of(name: str) -> Path:
    """Where `MODULE:ATTRIBUTE` is imported from."""
    path, _ = _split(name)
    folder, _ = _locate(path)
    return Path(folder)


def _place_of(error: BaseException, folder: str) -> str:
    """The last line of the user's own code that an import reached."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename.startswith(folder) and "site-packages" not in frame.filename]
    return f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""


def import_object(name: str) -> Any:
    """If the module's own code fails, that is the `SetupError`'s cause."""
    path, attribute = _split(name)
    folder, module = _locate(path)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        found = importlib.import_module(module)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise SetupError(f"there is no module {module!r} here or installed") from None
        place = _place_of(error, folder)
        raise SetupError(f"importing {module} failed{place}: {type(error).__name__}: {error}") from error
    try:
        return reduce(getattr, attribute.split("."), found)
    except AttributeError:
        agents = [key for key, value in vars(found).items() if isinstance(value, Agent)]
        # The file's name shows when another module of that name was found first.
        where = getattr(found, "__file__", None) or module
        hint = f"; try {path}:{agents[0]}" if agents else ""
        raise SetupError(f"{where} has no {attribute!r}{hint}") from None


def import_agent(name: str) -> Agent:
    """An object with no name of its own is called after its place: `weather:graph` is "weather graph"."""
    found = import_object(name)
    if found is None:
        raise SetupError(f"{name} is None, not an agent")
    path, attribute = _split(name)
    _, module = _locate(path)
    return adapt(found, f"{module} {attribute}")


def as_agent(thing: Any, card: Path | None) -> Agent:
    """Takes anything that can be served, and lays a card's file over its own."""
    served = adapt(thing)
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

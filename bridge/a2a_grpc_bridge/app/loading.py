"""Finds what `MODULE:ATTRIBUTE` names, and makes an agent of it."""

import importlib
import os
import sys
import traceback
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from a2a_grpc.engine.agent import Agent, agent
from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.client.card import load_card


def import_object(name: str) -> Any:
    path, _, attribute = name.rpartition(":")
    if not (path and attribute):
        raise SetupError(f"{name!r} is not MODULE:ATTRIBUTE, such as my_agent:agent")
    module = path.removesuffix(".py").replace(os.sep, ".").lstrip(".")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        found = importlib.import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise SetupError(f"there is no module {module!r} here or installed") from None
        frames = [f for f in traceback.extract_tb(error.__traceback__)[1:] if f.filename.startswith(os.getcwd())]
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        raise SetupError(f"importing {module} failed{place}: {type(error).__name__}: {error}") from None
    try:
        return reduce(getattr, attribute.split("."), found)
    except AttributeError:
        agents = [key for key, value in vars(found).items() if isinstance(value, Agent)]
        raise SetupError(
            f"{module} has no {attribute!r}" + "".join(f"; try {path}:{key}" for key in agents[:1])
        ) from None


def as_agent(thing: Any, card: Path | None) -> Agent:
    """Takes an `@agent`, a bare executor, or an a2a-sdk `AgentExecutor` or its class."""
    if not isinstance(thing, Agent):
        if hasattr(thing, "execute") and hasattr(thing, "cancel"):
            from a2a_grpc_bridge.sdk_executor import from_sdk

            thing = from_sdk(thing)
        else:
            try:
                thing = agent()(thing)
            except TypeError as error:
                raise SetupError(f"a {type(thing).__name__} cannot be served: {error}") from None
    return replace(thing, card=load_card(card, thing.card)) if card else thing  # type: ignore[no-any-return]

"""Agents made from other libraries' objects. A new framework is a module and a row."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from a2a_grpc.engine.agent import Agent, agent
from a2a_grpc.errors import SetupError


def _instance_of(module: str, name: str) -> Callable[[object], bool]:
    """Whoever has such an object has imported its module, so there is never a need to."""
    return lambda thing: isinstance(thing, getattr(sys.modules.get(module), name, ()))


def _opens_graph(thing: object) -> bool:
    """Whether it is an `@asynccontextmanager` function with no arguments, in a program that uses LangGraph."""
    is_manager = inspect.isasyncgenfunction(getattr(thing, "__wrapped__", None))
    return is_manager and "langgraph" in sys.modules and callable(thing) and not inspect.signature(thing).parameters


def _is_sdk_executor(thing: object) -> bool:
    return hasattr(thing, "execute") and hasattr(thing, "cancel")


# How each kind of object is known, and the function that is given it with a name to fall back on.
_ADAPTERS: dict[Callable[[object], bool], str] = {
    _instance_of("langgraph.pregel", "Pregel"): "langgraph:from_graph",
    _opens_graph: "langgraph:from_opener",
    _instance_of("pydantic_ai.agent", "AbstractAgent"): "pydantic_ai:from_agent",
    _is_sdk_executor: "a2a_sdk:from_executor",
}


def adapt(thing: Any, name: str = "") -> Agent:
    """Makes an agent of anything that can be served. `name` is for a framework's object that has none."""
    if isinstance(thing, Agent):
        return thing
    for recognizes, adapter in _ADAPTERS.items():
        if recognizes(thing):
            make: Callable[[Any, str], Agent] = pkgutil.resolve_name(f"{__name__}.{adapter}")
            return make(thing, name)
    if inspect.isclass(thing) or not callable(thing):
        what = f"the class {thing.__name__}" if inspect.isclass(thing) else f"a {type(thing).__name__}"
        raise SetupError(
            f"{what} cannot be served; give a function that takes a Turn, a compiled LangGraph graph, "
            "a Pydantic AI agent or an a2a-sdk executor"
        )
    try:
        return agent()(thing)
    except TypeError as error:
        raise SetupError(f"a {type(thing).__name__} cannot be served: {error}") from None

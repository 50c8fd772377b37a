"""Typer reads a command's flags from its signature, so commands that share flags have theirs put together here."""

import inspect
from collections.abc import Callable, Iterable
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., None])


def parameters_of(declared: Callable[..., object], *names: str) -> list[inspect.Parameter]:
    """Those with these names, or else all but `**rest`."""
    parameters = inspect.signature(declared).parameters
    if names:
        return [parameters[name] for name in names]
    return [parameter for parameter in parameters.values() if parameter.kind is not parameter.VAR_KEYWORD]


def taking(more: Iterable[inspect.Parameter]) -> Callable[[Function], Function]:
    """Gives a command these arguments and flags after its own. They arrive in its `**rest`."""

    def decorate(command: Function) -> Function:
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*parameters_of(command), *more)]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate

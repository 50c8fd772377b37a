"""What `agents` takes. What it does is in `agents_table`, which is loaded only when it runs."""

import inspect
from typing import Annotated, Any

import typer

from a2a_grpc_bridge.cli.calling.options import Options, flag

_CONNECTION = ("svc_param", "follow", "timeout", "max_message_size", "config")
_TRUST = ("bearer", "api_key", "ca", "cert", "key", "insecure")
_OUTPUT = ("output", "debug")


def _filter(names: str, metavar: str, about: str) -> Any:
    return flag(names, metavar, f"{about}; repeatable.", "Filters", envvar=None)


def agents(
    url: Annotated[str, typer.Argument(metavar="URL", help="The bridge's host or URL.", show_default=False)],
    query: Annotated[
        list[str] | None, _filter("--query -q", "WORDS", "Words in names, descriptions, skills and tags")
    ] = None,
    tag: Annotated[list[str] | None, _filter("--tag", "TAG", "A skill's tag")] = None,
    skill: Annotated[list[str] | None, _filter("--skill", "ID", "A skill's id or name")] = None,
    **shared: Any,
) -> None:
    """List the agents of a bridge that your credentials let you call."""
    from a2a_grpc_bridge.cli.agents_table import show_agents
    from a2a_grpc_bridge.cli.calling import actions

    filters = {"q": query or [], "tag": tag or [], "skill": skill or []}
    raise typer.Exit(actions.run(show_agents, Options(agent_card=url, **shared), {"filters": filters}))


def _take_shared_flags() -> None:
    """In place of `**shared`, so that they are the calling commands' own."""
    own = list(inspect.signature(agents).parameters.values())[:-1]
    shared = inspect.signature(Options).parameters
    parameters = [*own, *(shared[name] for name in (*_CONNECTION, *_TRUST, *_OUTPUT))]
    agents.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    agents.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


_take_shared_flags()

"""What `agents` takes. What it does is in `agents_table`, which is loaded only when it runs."""

from typing import Annotated, Any

import typer

from a2a_grpc_bridge.cli.calling.options import Options, flag
from a2a_grpc_bridge.cli.signatures import parameters_of, taking

_CONNECTION = ("svc_param", "follow", "timeout", "max_message_size", "config")
_TRUST = ("bearer", "api_key", "ca", "cert", "key", "insecure")
_OUTPUT = ("output", "debug")


def _filter(names: str, metavar: str, about: str) -> Any:
    return flag(names, metavar, f"{about}; repeatable.", "Filters", envvar=None)


@taking(parameters_of(Options, *_CONNECTION, *_TRUST, *_OUTPUT))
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

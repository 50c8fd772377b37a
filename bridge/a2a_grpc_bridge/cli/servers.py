"""`serve` and `bridge`. Their flags are made from the settings."""

import inspect
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_origin

import typer

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.settings import Settings, load_settings

Command = TypeVar("Command", bound=Callable[..., None])
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML file with any of these options.")]


def with_options(wanted: Callable[[str, str], bool]) -> Callable[[Command], Command]:
    """Replaces a command's `**options` with a flag for each wanted setting, chosen by name and section."""

    def decorate(command: Command) -> Command:
        parameters = list(inspect.signature(command).parameters.values())[:-1]
        for name, field in Settings.model_fields.items():
            if field.title and wanted(name, field.title):
                flag = f"--{name.replace('_', '-')}"
                default = field.default
                kind: Any = (
                    bool
                    if field.annotation is bool
                    else list[str]
                    if get_origin(field.annotation) in (list, dict)
                    else str
                )
                option = typer.Option(
                    f"{flag}/--no-{flag[2:]}" if default is True else flag,
                    help=field.description,
                    rich_help_panel=field.title,
                    metavar="FILE" if "Path" in str(field.annotation) else None if kind is bool else "VALUE",
                    show_default=str(default) if default and kind is str else False,
                )
                annotation = Annotated[kind | None, option]
                parameters.append(
                    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
                )
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _run(agent: Any, options: dict[str, Any]) -> None:
    from a2a_grpc_bridge.app import serving

    settings = load_settings(**options)

    def announce(server: serving.Server) -> None:
        if settings.log_format == "json":
            logging.getLogger("a2a_grpc").info("listening on %s (gRPC) and %s", server.grpc, server.url)
            return
        name = next(iter(settings.agents), "") if agent is None else ""
        url = f"{server.url}/{name}".rstrip("/")
        message = {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hello"}]}}
        request = json.dumps(message | ({"tenant": name} if name else {}), separators=(",", ":"))
        plain = "" if settings.tls_cert else "-plaintext "
        print(
            f"gRPC  {server.grpc}\nHTTP  {server.url}\nCard  {url}/.well-known/agent-card.json\n\nTry one of:\n"
            f"  a2a-grpc send --agent-card {url} hello\n"
            f"  grpcurl {plain}-d '{request}' {server.grpc} lf.a2a.v1.A2AService/SendMessage",
            flush=True,
        )

    serving.serve(agent, on_ready=announce, **options)


@with_options(lambda name, section: section != "Upstream")
def serve(
    agent: Annotated[str | None, typer.Argument(metavar="MODULE:ATTRIBUTE", show_default=False)] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Serve the demo agent.")] = False,
    config: Config = None,
    **options: Any,
) -> None:
    """Serve an agent over gRPC, JSON-RPC and HTTP+JSON. Tasks are kept in .a2a-grpc/ unless --store says."""
    if demo == bool(agent):
        raise SetupError("give either MODULE:ATTRIBUTE or --demo")
    from a2a_grpc_bridge.app.loading import import_object

    if (found := import_object(agent or "a2a_grpc.demo:demo")) is None or isinstance(found, str):
        raise SetupError(f"{agent} is not an agent")
    _run(found, options | {"config": config})


@with_options(lambda name, section: True)
def bridge(
    upstream: Annotated[
        str | None,
        typer.Argument(help="The agent's URL, its card's URL, or grpc(s)://HOST:PORT.", show_default=False),
    ] = None,
    config: Config = None,
    **options: Any,
) -> None:
    """Stand in front of an existing agent, and serve it as a correct one in every generation."""
    _run(None, options | {"config": config, "upstream": upstream})

"""`serve` and `bridge`. Their flags are made from the settings."""

import inspect
import json
import logging
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import ByteSize

from a2a_grpc.errors import SetupError
from a2a_grpc.limits import MIB
from a2a_grpc_bridge.cli.failing import errors_as_logs
from a2a_grpc_bridge.cli.signatures import taking
from a2a_grpc_bridge.observe.logs import configure_logging
from a2a_grpc_bridge.settings import OFF, Settings, Size, holds_files, load_settings

Config = Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML file with any of these options.")]
Check = Annotated[bool, typer.Option("--check", help="Check the options and the files that they name, and exit.")]
_DEMO = "a2a_grpc.demo:demo"
_EPILOG = (
    "Each option is also a variable, as in A2A_GRPC_LOG_LEVEL, and a key in the file, as in log_level. "
    "Repeat an option that takes a LIST. SECONDS may have a unit, as in 30s or 7d."
)
# By an option's type, or else by the last word of its name.
_UNITS: dict[Any, str] = {int: "N", float: "SECONDS", float | None: "SECONDS", ByteSize: "SIZE"}
_UNITS |= {int | None: "N", Size | None: "SIZE"}
_UNITS |= {"url": "URL", "store": "URL", "grpc": "ADDRESS", "http": "ADDRESS"}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _choices(wanted: Any) -> tuple[str, ...]:
    """The values of a `Literal`, whether or not it may be None."""
    literals = (kind for kind in (wanted, *get_args(wanted)) if get_origin(kind) is Literal)
    return get_args(next(literals, None))


def _parameter(name: str) -> inspect.Parameter:
    """Values stay text here, so that the settings judge them the same wherever they come from."""
    field = Settings.model_fields[name]
    flag = _flag(name)
    wanted = field.annotation
    default = field.default
    about = field.description
    kind: Any = str
    unit = _UNITS.get(wanted) or _UNITS.get(name.rpartition("_")[2], "TEXT")
    if wanted is bool:
        kind = bool
        if default:
            flag = f"{flag}/--no-{flag[2:]}"
            default = "on"
    elif get_origin(wanted) in (list, dict):
        kind = list[str]
        unit = "LIST"
        default = ", ".join(default)
    elif _choices(wanted):
        about = f"{about} One of {', '.join(_choices(wanted))}."
    elif wanted is ByteSize:
        default = f"{default // MIB}MiB"
    option = typer.Option(
        flag,
        help=f"{about} Default: {default}." if default else about,
        rich_help_panel=field.title,
        metavar="FILE" if holds_files(name) else unit,
        show_default=False,
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def flags_of(wanted: Callable[[str, str], bool]) -> list[inspect.Parameter]:
    """One for each wanted setting, chosen by name and section."""
    fields = Settings.model_fields.items()
    return [_parameter(name) for name, field in fields if field.title and wanted(name, field.title)]


def _banner(settings: Settings, grpc: str, base: str) -> str:
    name = next(iter(settings.agents), "")
    url = f"{base}/{name}".rstrip("/")
    message = {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hello"}]}}
    body = json.dumps(message | ({"tenant": name} if name else {}), separators=(",", ":"))
    own: list[str] = []
    key: list[str] = []
    if settings.api_keys:
        own = ["--api-key", "KEY"]
        key = ["-H", "X-API-Key: KEY"]
    elif settings.jwt_issuer:
        own = ["--bearer", "TOKEN"]
        key = ["-H", "Authorization: Bearer TOKEN"]
    plain = [] if settings.tls_cert else ["-plaintext"]
    calls = [
        ["a2a-grpc", "send", *own, "--agent-card", url, "hello"],
        ["curl", *key, "-H", "Content-Type: application/json", "-d", body, f"{url}/message:send"],
    ]
    if grpc:
        calls.append(["grpcurl", *plain, *key, "-d", body, grpc, "lf.a2a.v1.A2AService/SendMessage"])
    cards = [f"Card  {base}/{name}".rstrip("/") + "/.well-known/agent-card.json" for name in settings.agents or [""]]
    advice = "Try one of these, adding your client certificate:" if settings.tls_client_ca else "Try one of these:"
    ports = [f"gRPC  {grpc or OFF}", f"HTTP  {base}"]
    return "\n".join([*ports, *cards, "", advice, *(f"  {shlex.join(c)}" for c in calls)])


def _run(agent: Any, settings: Settings, read_again: Callable[[], Settings], only_check: bool) -> None:
    from a2a_grpc_bridge.app.serving import Server, check, serve_until_stopped

    if only_check:
        check(agent, settings)
        print("The configuration is valid.")
        return

    def announce(server: Server) -> None:
        if settings.log_format == "json":
            logging.getLogger("a2a_grpc").info("listening on %s (gRPC) and %s", server.grpc or OFF, server.url)
        else:
            out = sys.stderr if settings.audit_log == Path("-") else sys.stdout
            print(_banner(settings, server.grpc, server.url), file=out, flush=True)

    serve_until_stopped(agent, settings, announce, read_again)


@contextmanager
def _showing_causes(settings: Settings) -> Iterator[None]:
    """A mistake is one line, but whoever is debugging wants the traceback of the user's code behind it."""
    try:
        yield
    except SetupError as error:
        if error.__cause__ and settings.log_level == "debug":
            configure_logging(settings.log_level, settings.log_format, force=True)
            logging.getLogger("a2a_grpc").debug("the server could not start", exc_info=error.__cause__)
        raise


def _serve(name: str, config: Path | None, options: dict[str, Any], only_check: bool = False) -> None:
    read_settings = partial(load_settings, _flag, config, **options)
    settings = read_settings()
    from a2a_grpc_bridge.app.loading import import_agent

    with _showing_causes(settings):
        _run(import_agent(name), settings, read_settings, only_check)


def _serve_and_reload(name: str, config: Path | None, options: dict[str, Any]) -> None:
    settings = load_settings(_flag, config, **options)
    from a2a_grpc_bridge.app.loading import folder_of
    from a2a_grpc_bridge.cli.restarting import Sources, lasting_options, supervise

    files = [file for file in (config, settings.card) if file]
    sources = Sources([Path.cwd(), folder_of(name)], files)
    supervise(partial(_serve, name, config, options | lasting_options(settings)), sources, settings)


@taking(flags_of(lambda name, section: section != "Upstream"))
def serve(
    agent: Annotated[
        str | None,
        typer.Argument(metavar="MODULE:ATTRIBUTE", help="The agent, as in my_agent:agent.", show_default=False),
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Serve the demo agent.")] = False,
    reload: Annotated[bool, typer.Option("--reload", help="Restart when a Python file is saved.")] = False,
    config: Config = None,
    check: Check = False,
    **options: Any,
) -> None:
    """Serve an agent over gRPC, JSON-RPC and HTTP+JSON.

    MODULE is looked up from the current directory. Tasks are kept in .a2a-grpc/ unless --store says otherwise.
    """
    with errors_as_logs(config, options):
        if demo == bool(agent):
            raise SetupError("give either MODULE:ATTRIBUTE or --demo")
        if reload and not check:
            _serve_and_reload(agent or _DEMO, config, options)
        else:
            _serve(agent or _DEMO, config, options, check)


@taking(flags_of(lambda name, section: True))
def bridge(
    upstream: Annotated[
        str | None,
        typer.Argument(
            metavar="UPSTREAM", help="The agent's URL, its card's URL, or grpc(s)://HOST:PORT.", show_default=False
        ),
    ] = None,
    config: Config = None,
    check: Check = False,
    **options: Any,
) -> None:
    """Serve an existing agent, repaired, on every transport.

    The bridge keeps no tasks unless it has --store. To bridge many agents, list them in the --config file.
    """
    with errors_as_logs(config, options):
        read_settings = partial(load_settings, _flag, config, upstream=upstream, **options)
        settings = read_settings()
        with _showing_causes(settings):
            _run(None, settings, read_settings, check)


for _command in (serve, bridge):
    _command.__doc__ = f"{inspect.getdoc(_command)}\n\n{_EPILOG}"

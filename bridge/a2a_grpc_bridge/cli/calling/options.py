"""The flags that every client command takes, and where their values come from."""

import io
import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from a2a_grpc.durations import seconds_in
from a2a_grpc.errors import SetupError
from a2a_grpc.limits import Limits
from a2a_grpc_bridge.files import read_text


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def flag(names: str, metavar: str | None, about: str, panel: str | None = None, **more: Any) -> Any:
    """An option that its `A2ACLI_*` variable can also set."""
    variable = "A2ACLI_" + names.split()[0].split("/")[0][2:].replace("-", "_").upper()
    settings: dict[str, Any] = {"envvar": variable, "show_envvar": False} | more
    return typer.Option(*names.split(), metavar=metavar, help=about, rich_help_panel=panel, **settings)


def duration(text: str) -> float:
    with suppress(ValueError):
        seconds = seconds_in(text)
        if 0 < seconds < math.inf:
            return seconds
    raise typer.BadParameter("write a time above zero, such as 500ms, 30s or 1m30s")


def count(text: str | int) -> int:
    if re.fullmatch("[0-9]{1,10}", str(text).strip()) and int(text) < 2**31:
        return int(text)
    raise typer.BadParameter(f"write a whole number from 0 to {2**31 - 1}")


def load_env_files(given: Path | None) -> Path | None:
    """Puts the files' settings below those of the environment."""
    above = (folder / ".env" for folder in (Path.cwd(), *Path.cwd().parents))
    nearest = next(filter(os.path.isfile, above), None)
    everywhere = Path(os.path.expanduser("~/.config/a2a-cli/.env"))
    for path in filter(None, (given or nearest, everywhere if os.path.isfile(everywhere) else None)):
        text = read_text(path, "the configuration file")
        if "A2ACLI_" in text:
            from dotenv import dotenv_values

            for name, value in dotenv_values(stream=io.StringIO(text), interpolate=False).items():
                if name.startswith("A2ACLI_") and value is not None:
                    os.environ.setdefault(name, value)
    return given


_SHORTEST_SECRET = 8
_AGENT = "Agent"
_TRUST = "Credentials and trust"
_OUTPUT = "Output"


@dataclass(frozen=True, kw_only=True, repr=False)
class Options:
    agent_card: Annotated[
        str, flag("--agent-card -a", "REF", "The agent's host or URL, its card's URL or file, or grpc(s)://.", _AGENT)
    ]
    transport: Annotated[
        list[str] | None,
        flag("--transport", "NAME", "GRPC, JSONRPC or HTTP+JSON; repeatable.", _AGENT, show_default="the card's order"),
    ] = None
    a2a_version: Annotated[
        str | None, flag("--a2a-version", "VERSION", "1.0, 0.3, 0.2 or 0.1.", _AGENT, show_default="the agent's newest")
    ] = None
    svc_param: Annotated[list[str] | None, flag("--svc-param", "K:V", "A header to send; repeatable.", _AGENT)] = None
    extension: Annotated[list[str] | None, flag("--extension", "URI", "An extension to use; repeatable.", _AGENT)] = (
        None
    )
    tenant: Annotated[str | None, flag("--tenant", "NAME", "The tenant, if the card names none.", _AGENT)] = None
    follow: Annotated[bool, flag("--follow", None, "Follow the card or a redirect to another host.", _AGENT)] = False
    timeout: Annotated[
        float | None,
        flag("--timeout", "TIME", "Give up after this long.", _AGENT, parser=duration, show_default="never"),
    ] = None
    max_message_size: Annotated[
        int, flag("--max-message-size", "BYTES", "The largest file or reply.", _AGENT, parser=count)
    ] = Limits().max_message_size
    config: Annotated[
        Path | None,
        flag("--config", "FILE", "Use this in place of .env.", _AGENT, is_eager=True, callback=load_env_files),
    ] = None

    bearer: Annotated[
        str | None,
        flag("--bearer", "TOKEN", "A token. Others can see flags: use the variable.", _TRUST, show_envvar=True),
    ] = None
    api_key: Annotated[
        str | None, flag("--api-key", "KEY", "A key, sent where the card says.", _TRUST, show_envvar=True)
    ] = None
    ca: Annotated[Path | None, flag("--ca", "FILE", "The authorities that vouch for the agent.", _TRUST)] = None
    cert: Annotated[Path | None, flag("--cert", "FILE", "Your client certificate.", _TRUST)] = None
    key: Annotated[Path | None, flag("--key", "FILE", "Its key.", _TRUST)] = None
    trusted_key: Annotated[
        list[Path] | None, flag("--trusted-key", "FILE", "Require a card signed by a key in this PEM or JWKS.", _TRUST)
    ] = None
    insecure: Annotated[bool, flag("--insecure", None, "Do not verify HTTPS certificates.", _TRUST)] = False

    output: Annotated[Format, flag("--output -o", None, "json is the protocol's own types.", _OUTPUT)] = Format.TEXT
    stream: Annotated[bool, flag("--stream", None, "Print each event as it comes.", _OUTPUT, envvar=None)] = False
    verbose: Annotated[bool, flag("--verbose", None, "Show every part, the history and metadata.", _OUTPUT)] = False
    debug: Annotated[bool, flag("--debug", None, "Log what the client does to stderr.", _OUTPUT)] = False

    def headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        for item in self.svc_param or ():
            match = re.fullmatch(r" *([A-Za-z0-9_.-]+) *: *([ -~]*?) *", item)
            if not match:
                raise SetupError("write --svc-param as NAME:VALUE, in printable ASCII")
            name = match[1].lower()
            headers[name] = f"{headers[name]},{match[2]}" if name in headers else match[2]
        return headers

    @property
    def has_credentials(self) -> bool:
        return bool(self.bearer or self.api_key or self.svc_param)

    def redact(self, text: str) -> str:
        """An agent may quote a credential in its error."""
        words = [word for item in self.svc_param or () for word in item.partition(":")[2].split()]
        passed = [word for word in words if len(word) >= _SHORTEST_SECRET]
        for secret in (self.bearer, self.api_key, *passed):
            if secret and secret.strip():
                text = text.replace(secret.strip(), "[redacted]")
        return text

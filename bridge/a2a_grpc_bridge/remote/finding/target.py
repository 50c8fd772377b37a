"""What a user says about an agent."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass

import grpc
from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.transport.v03 import FileBytes
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.remote.bindings import DIALECTS


@dataclass(frozen=True, kw_only=True)
class Target:
    """An agent's address, and what its user has said about reaching it."""

    url: str
    dialect: str | None = None
    card: t.AgentCard | None = None
    follow: bool = False
    """Call other hosts if the card or a redirect names them."""
    prefer: tuple[str, ...] | None = None
    """The bindings that may be used, best first. Without it, any is used, in the card's order."""
    file_bytes: FileBytes | None = None
    """How an agent on the 0.3 proto holds files. Without it, that is guessed."""
    tls: ssl.SSLContext | None = None
    grpc_tls: grpc.ChannelCredentials | None = None
    verify: Callable[[codec.Json], codec.Json] | None = None
    """Returns as much of a card's JSON as is signed, or raises."""

    def __post_init__(self) -> None:
        try:
            url = URL(self.url)
            is_address = url.scheme in ("http", "https", "grpc", "grpcs") and bool(url.host)
        except ValueError:
            is_address = False
        if not is_address:
            advice = "use http(s)://HOST:PORT or grpc(s)://HOST:PORT"
            raise e.SetupError(f"{self.url!r} is not an agent's address; {advice}")
        if url.user or url.password:
            raise e.SetupError("an agent's address cannot hold credentials; send them as a header")
        if self.dialect not in (None, *DIALECTS):
            raise e.SetupError(f"unknown dialect {self.dialect!r}; choose from {', '.join(DIALECTS)}")

    @property
    def is_grpc(self) -> bool:
        return URL(self.url).scheme.startswith("grpc")

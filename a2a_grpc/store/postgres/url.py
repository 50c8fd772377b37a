"""Reads a PostgreSQL URL as hosts hand it out. asyncpg would send the server every parameter that it does not know."""

import logging
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode, urlsplit

from a2a_grpc.errors import SetupError

logger = logging.getLogger("a2a_grpc")
LEASE = 12
_CONNECT_TIMEOUT = 8
MAX_SECONDS = 3600
_UNNEEDED = frozenset(
    {
        # libpq's. The heartbeat finds a dead connection.
        *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
        *("sslcompression", "sslsni", "load_balance_hosts", "fallback_application_name", "client_encoding"),
        # Prisma's and Supabase's, about other programs' pools.
        *("pgbouncer", "connection_limit", "pool_timeout", "supa"),
    }
)
_UNENFORCED = "channel_binding", "gssencmode"
"""libpq's protections that asyncpg does not have."""


@dataclass(frozen=True, slots=True)
class Address:
    url: str
    """For asyncpg."""
    lease: float
    connect_timeout: float


def bad_url(role: str = "store") -> SetupError:
    return SetupError(
        f"the {role}'s URL is not valid: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any of @ / ? # % [ ] in the password percent-encoded"
    )


def read_url(url: str) -> Address:
    """Raises `ValueError`, whose text may hold the password."""
    parts = urlsplit(url)
    if parts.netloc.count("@") > 1 or "@" in parts.path + parts.fragment:
        raise ValueError  # The rest of a password would be taken for a name, and be quoted in errors.
    given = parse_qsl(parts.query, strict_parsing=True)
    options = {name: value for name, value in given if name not in _UNNEEDED}
    lease = _seconds("lease", options.pop("lease", LEASE), least=1)
    # To libpq 0 is no limit, but every wait here has one.
    connect_timeout = _seconds("connect_timeout", options.pop("connect_timeout", 0), least=0) or _CONNECT_TIMEOUT
    if options.get("ssl") == "true":
        del options["ssl"]
        options.setdefault("sslmode", "require")
    for name in _UNENFORCED:
        if options.pop(name, None) == "require":
            logger.warning("the store's %s=require is not enforced; sslmode=verify-full authenticates the server", name)
    return Address(f"{url.partition('?')[0]}?{urlencode(options)}", lease, connect_timeout)


def _seconds(name: str, given: str | int, least: int) -> float:
    problem = SetupError(f"the store's {name} must be a number of seconds from {least} to {MAX_SECONDS}")
    try:
        seconds = float(given)
    except ValueError:
        raise problem from None
    if not least <= seconds <= MAX_SECONDS:
        raise problem
    return seconds

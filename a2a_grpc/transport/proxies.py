"""Which proxy, if any, leads to a host. HTTP and gRPC both ask here, as their libraries' own rules differ."""

import ipaddress
import logging
import os
from functools import cache
from urllib.parse import SplitResult, urlsplit

logger = logging.getLogger("a2a_grpc")


def proxy_for(host: str, port: int, *, secure: bool) -> SplitResult | None:
    variable = "https_proxy" if secure else "http_proxy"
    text = _setting(variable)
    if not text or is_local(host):
        return None
    host = host.lower().strip("[]").rstrip(".")
    if any(_covers(entry, host, port) for entry in _setting("no_proxy").lower().replace(",", " ").split()):
        return None
    return _parse(variable, text)


def is_local(host: str) -> bool:
    """A proxy would take it to mean its own machine."""
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower().rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _setting(name: str) -> str:
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY names a host: itself, its domain or its network, with or without the port."""
    if entry == "*":
        return True
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port != str(port):
            return False
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = entry.lstrip("*").strip(".")
        return host == domain or host.endswith(f".{domain}")
    try:
        return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return False


@cache
def _parse(variable: str, text: str) -> SplitResult | None:
    """Cached, so that it warns once. The text may hold a password, so it is not shown."""
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme == "http" and url.hostname and url.port != 0:
            return url
    except ValueError:
        pass
    logger.warning("%s is not used: write it as http://HOST:PORT", variable.upper())
    return None

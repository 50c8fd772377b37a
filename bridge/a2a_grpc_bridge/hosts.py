"""Host names and addresses."""

import ipaddress
from functools import lru_cache


@lru_cache(maxsize=256)
def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    address = ip_address(host)
    return address.is_loopback if address else host == "localhost"


def host_name(authority: str) -> str:
    """`host` of `host:port`. An IPv6 address keeps its brackets."""
    if authority.endswith("]"):
        return authority.lower()
    return (authority.rpartition(":")[0] or authority).lower()


def reachable(address: str, name: str) -> str:
    """An address that we listen on, with a wildcard host replaced by a name."""
    host, _, port = address.rpartition(":")
    ip = ip_address(host)
    return f"{name}:{port}" if ip and ip.is_unspecified else address

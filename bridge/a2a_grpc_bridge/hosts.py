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
    return host == "localhost" or bool((address := ip_address(host)) and address.is_loopback)


def host_name(authority: str) -> str:
    """`host` of `host:port`. An IPv6 address keeps its brackets."""
    return (authority if authority.endswith("]") else authority.rpartition(":")[0] or authority).lower()

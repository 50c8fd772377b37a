"""Which addresses a webhook may lead to."""

import ipaddress
import socket
from collections.abc import Iterable

from aiohttp import AddrInfoType

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.hosts import ip_address

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Python's own idea of a global address is wider than these allow, and differs between its releases.
_PUBLIC_IPV6 = ipaddress.ip_network("2000::/3")
_PROTOCOL_ASSIGNMENTS = ipaddress.ip_network("192.0.0.0/24")


class AddressPolicy:
    """Public addresses, and the networks that the operator adds."""

    def __init__(self, networks: Iterable[str] = ()) -> None:
        try:
            self._networks = [ipaddress.ip_network(network, strict=False) for network in networks]
        except ValueError as error:
            raise SetupError(f"webhook_allow: {error}; write it as 10.0.0.0/8 or 127.0.0.1") from None

    def allows(self, host: str) -> bool:
        address = ip_address(host)
        if address is None:
            return False
        if any(address in network for network in self._networks):
            return True
        # Some IPv6 addresses lead to an IPv4 address that they hold.
        if address in _NAT64:
            address = ipaddress.IPv4Address(address.packed[-4:])
        address = getattr(address, "sixtofour", None) or address
        if address.version == 6:
            return address.is_global and address in _PUBLIC_IPV6
        return address.is_global and not (address.is_multicast or address in _PROTOCOL_ASSIGNMENTS)

    def open_socket(self, resolved: AddrInfoType) -> socket.socket:
        """Judges the very address that is about to be connected to, so a name cannot change in between."""
        family, kind, protocol, _, address = resolved
        if not self.allows(str(address[0])):
            raise PermissionError(f"{address[0]} is not a public address")
        return socket.socket(family, kind, protocol)

"""The rule that a server which other machines can reach has TLS and authentication, unless told otherwise."""

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.hosts import is_loopback
from a2a_grpc_bridge.settings import Settings


def check_exposure(settings: Settings, authenticates: bool) -> None:
    if (settings.tls_key or settings.tls_client_ca) and not settings.tls_cert:
        raise SetupError("tls_key and tls_client_ca need tls_cert")
    missing = []
    if not (settings.tls_cert or settings.allow_plaintext):
        missing.append("TLS (give --tls-cert, or --allow-plaintext)")
    if not (authenticates or settings.allow_anonymous):
        missing.append("authentication (give --api-keys, or --allow-anonymous)")
    for address in filter(None, (settings.grpc_port, settings.http)):
        if missing and not is_loopback(address.rpartition(":")[0]):
            raise SetupError(f"{address} can be reached from other machines, and has no {' and no '.join(missing)}")

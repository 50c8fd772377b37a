"""One set of PEM files, as both `ssl` and gRPC want them."""

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from a2a_grpc.errors import SetupError
from a2a_grpc.transport.network import channel_credentials
from a2a_grpc_bridge.security.certificates import read_pem


def _pem(path: Path | None) -> bytes | None:
    return read_pem(path) if path else None


def _context(
    purpose: ssl.Purpose, certificate: Path | None, key: Path | None, authority: Path | None
) -> ssl.SSLContext:
    def no_password() -> str:
        raise SetupError(f"the key {key or certificate} is encrypted; give one without a passphrase")

    for path in (certificate, key, authority):
        _pem(path)  # For an error that names the file, which `ssl` does not give.
    try:
        context = ssl.create_default_context(purpose, cafile=authority)
    except ssl.SSLError:
        raise SetupError(f"{authority} holds no PEM certificate") from None
    if key and not certificate:
        raise SetupError(f"the key {key} needs its certificate too")
    if certificate:
        try:
            context.load_cert_chain(certificate, key, no_password)
        except ssl.SSLError as error:
            problem = f"{certificate} and {key or 'its key'} are not a PEM certificate and its key"
            if error.reason == "KEY_VALUES_MISMATCH":
                problem += ": the key is another's. In a chain, your own certificate comes first"
            raise SetupError(problem) from None
    return context


@dataclass(frozen=True)
class ServerTls:
    """The files as they were read at one moment."""

    context: ssl.SSLContext
    for_grpc: grpc.ServerCertificateConfiguration


def server_tls(certificate: Path, key: Path | None, client_authority: Path | None, http2: bool) -> ServerTls:
    context = _context(ssl.Purpose.CLIENT_AUTH, certificate, key, client_authority)
    if client_authority:
        context.verify_mode = ssl.CERT_REQUIRED
    if http2:
        context.set_alpn_protocols(["h2", "http/1.1"])
    pair = _pem(key or certificate) or b"", _pem(certificate) or b""
    return ServerTls(context, grpc.ssl_server_certificate_configuration([pair], _pem(client_authority)))


class LiveTls(ssl.SSLContext):
    """What the listeners hold. Each new connection gets `current`, and those that are open are left alone.

    A whole new context, unlike a switch of certificates in the old one, resumes no session of the old authorities'.
    """

    current: ServerTls

    @classmethod
    def starting_with(cls, tls: ServerTls) -> "LiveTls":
        live = cls(ssl.PROTOCOL_TLS_SERVER)
        live.current = tls
        return live

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        """This is all that asyncio and uvloop ask of a context."""
        return self.current.context.wrap_bio(*arguments, **options)

    def grpc_credentials(self) -> grpc.ServerCredentials:
        in_use = self.current

        def news() -> Any:
            """gRPC asks at each handshake, on a thread of its own. None says that nothing has changed."""
            nonlocal in_use
            if in_use is self.current:
                return None
            in_use = self.current
            return in_use.for_grpc

        asks_for_certificates = in_use.context.verify_mode == ssl.CERT_REQUIRED
        return grpc.dynamic_ssl_server_credentials(in_use.for_grpc, news, asks_for_certificates)


def client_tls(
    authority: Path | None, certificate: Path | None, key: Path | None
) -> tuple[ssl.SSLContext | None, grpc.ChannelCredentials | None]:
    if not (authority or certificate or key):
        return None, None
    context = _context(ssl.Purpose.SERVER_AUTH, certificate, key, authority)
    return context, channel_credentials(_pem(authority), _pem(key or certificate), _pem(certificate))

"""One set of PEM files, as both `ssl` and gRPC want them."""

import ssl
from pathlib import Path

import grpc

from a2a_grpc.errors import SetupError
from a2a_grpc.transport.network import channel_credentials
from a2a_grpc_bridge.files import read_text


def _pem(path: Path | None) -> bytes | None:
    return read_text(path, "the TLS file").encode() if path else None


def _context(
    purpose: ssl.Purpose, certificate: Path | None, key: Path | None, authority: Path | None
) -> ssl.SSLContext:
    def no_password() -> str:
        raise SetupError(f"the key {key} is encrypted; give one without a passphrase")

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
        except ssl.SSLError:
            raise SetupError(f"{certificate} and {key or 'its key'} are not a PEM certificate and its key") from None
    return context


def server_tls(
    certificate: Path, key: Path | None, client_authority: Path | None
) -> tuple[ssl.SSLContext, grpc.ServerCredentials]:
    context = _context(ssl.Purpose.CLIENT_AUTH, certificate, key, client_authority)
    if client_authority:
        context.verify_mode = ssl.CERT_REQUIRED
    pair = _pem(key or certificate) or b"", _pem(certificate) or b""
    return context, grpc.ssl_server_credentials([pair], _pem(client_authority), client_authority is not None)


def client_tls(
    authority: Path | None, certificate: Path | None, key: Path | None
) -> tuple[ssl.SSLContext | None, grpc.ChannelCredentials | None]:
    if not (authority or certificate or key):
        return None, None
    context = _context(ssl.Purpose.SERVER_AUTH, certificate, key, authority)
    return context, channel_credentials(_pem(authority), _pem(key or certificate), _pem(certificate))

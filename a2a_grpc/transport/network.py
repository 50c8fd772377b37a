"""Opens gRPC channels that go by the same proxies, and trust the same authorities, as HTTP does."""

import base64
import os
import re
import ssl
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import grpc

from a2a_grpc.transport.proxies import is_local, proxy_for

Option = tuple[str, Any]
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
# In a directory, OpenSSL looks only at files that are named for their subject's hash.
_HASHED_NAME = re.compile(r"[0-9a-f]{8}\.[0-9]+")


def open_channel(
    target: str, credentials: grpc.ChannelCredentials | None, options: Iterable[Option] = ()
) -> grpc.aio.Channel:
    """`target` is `host:port`."""
    options = [*options, *_proxy_options(target, secure=credentials is not None)]
    if credentials:
        return grpc.aio.secure_channel(target, credentials, options)
    return grpc.aio.insecure_channel(target, options)


def _proxy_options(target: str, secure: bool) -> list[Option]:
    address = urlsplit(f"//{target}")
    host = address.hostname or ""
    if "grpc_proxy" in os.environ and not is_local(host):
        return []  # Whoever sets gRPC's own variable means gRPC's own rules.
    proxy = proxy_for(host, address.port or 443, secure=secure)
    if proxy is None:
        return [("grpc.enable_http_proxy", 0)]
    user, _, place = proxy.netloc.rpartition("@")
    options = [("grpc.http_proxy", f"http://{place}" if proxy.port else f"http://{place}:80")]
    if user:  # In the URL, gRPC would stumble over an escaped `@`.
        basic = base64.b64encode(unquote_to_bytes(user if ":" in user else f"{user}:")).decode()
        options.append(("grpc.http_connect_headers", f"Proxy-Authorization:Basic {basic}"))
    return options


def channel_credentials(
    authorities: bytes | None = None, key: bytes | None = None, chain: bytes | None = None
) -> grpc.ChannelCredentials:
    """With no authorities, it trusts those that OpenSSL does: the system's, or SSL_CERT_FILE and SSL_CERT_DIR."""
    if authorities is None and "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH" not in os.environ:
        authorities = _system_authorities(*trust_settings())
    return grpc.ssl_channel_credentials(authorities, key, chain)


def trust_settings() -> tuple[str | None, str | None]:
    return os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")


@lru_cache(maxsize=1)
def _system_authorities(file: str | None, directories: str | None) -> bytes | None:
    defaults = ssl.get_default_verify_paths()
    paths = [Path(defaults.openssl_cafile if file is None else file)]
    for directory in (defaults.openssl_capath if directories is None else directories).split(os.pathsep):
        with suppress(OSError):
            paths += [Path(directory, name) for name in os.listdir(directory) if _HASHED_NAME.fullmatch(name)]
    certificates = []
    for path in paths:
        with suppress(OSError):
            certificates += _CERTIFICATE.findall(path.read_bytes())
    if not certificates and file is None and directories is None:
        return None  # The system keeps them elsewhere, as Windows does. gRPC has a set of its own.
    return b"\n".join(dict.fromkeys(certificates)) + b"\n"

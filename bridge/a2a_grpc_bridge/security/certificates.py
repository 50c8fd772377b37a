"""What X.509 certificates say: who holds one, when it ends, and who issued it."""

import codecs
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from a2a_grpc.errors import SetupError
from a2a_grpc.service import Caller

if TYPE_CHECKING:  # It is slow to import, and most servers never need it.
    from cryptography.x509 import Certificate

_REMEMBERED = 4096


def read_pem(path: Path) -> bytes:
    """Without byte order marks, which stand inside files that were joined, where gRPC does not expect them."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read the TLS file {path}: {error.strerror}") from None
    if b"\0" in data:
        advice = "convert DER or PKCS#12 with openssl, and save UTF-16 as UTF-8"
        raise SetupError(f"the TLS file {path} is not PEM text; {advice}")
    return data.replace(codecs.BOM_UTF8, b"")


def _certificates_in(path: Path) -> "list[Certificate]":
    """OpenSSL has accepted the file already. It takes more than this library does."""
    from cryptography import x509

    try:
        return x509.load_pem_x509_certificates(read_pem(path))
    except (ValueError, x509.InvalidVersion):
        return []


def _doubt_dates(certificate: "Certificate") -> str | None:
    now = datetime.now(UTC)
    if certificate.not_valid_after_utc < now:
        return f"expired on {certificate.not_valid_after_utc:%Y-%m-%d %H:%M} UTC"
    if certificate.not_valid_before_utc > now:
        return f"is not valid until {certificate.not_valid_before_utc:%Y-%m-%d %H:%M} UTC"
    return None


def doubt_chain(path: Path) -> list[str]:
    """What to warn of in a certificate and its chain, each of which must be valid."""
    doubts = []
    for certificate in _certificates_in(path):
        doubt = _doubt_dates(certificate)
        if doubt:
            doubts.append(f"the certificate {certificate.subject.rfc4514_string()} in {path} {doubt}")
    return doubts


def doubt_authorities(path: Path) -> list[str]:
    """A bundle often keeps some that have expired, which does no harm while another is valid."""
    return doubt_chain(path) if all(map(_doubt_dates, _certificates_in(path))) else []


@lru_cache(maxsize=1024)
def holder_of(der: bytes) -> Caller:
    from cryptography import x509

    certificate = x509.load_der_x509_certificate(der)
    subject = certificate.subject
    alternatives = [
        str(name.value)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
    ]
    common = [str(part.value) for part in subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    name = next(iter(alternatives + common), subject.rfc4514_string())
    return Caller(name, scheme="certificate", expires=certificate.not_valid_after_utc.timestamp())


def _is_issued_by_any(certificate: "Certificate", authorities: "Iterable[Certificate]") -> bool:
    from cryptography.exceptions import InvalidSignature

    for authority in authorities:
        try:
            certificate.verify_directly_issued_by(authority)
        except (ValueError, TypeError, InvalidSignature):
            continue
        return True
    return False


class ClientAuthorities:
    """TLS checks a certificate only as a connection opens. This finds those whose authority has gone since."""

    def __init__(self, path: Path, earlier: "ClientAuthorities | None" = None) -> None:
        self._trusted: set[Certificate] = set(_certificates_in(path))
        self._dropped: set[Certificate] = set()
        if earlier and self._trusted:
            self._dropped = (earlier._trusted | earlier._dropped) - self._trusted
        self._verdicts: dict[bytes, bool] = {}

    def have_dropped(self, der: bytes) -> bool:
        if not (self._dropped and der):
            return False
        if der not in self._verdicts:
            if len(self._verdicts) >= _REMEMBERED:
                self._verdicts.clear()
            self._verdicts[der] = self._judge(der)
        return self._verdicts[der]

    def _judge(self, der: bytes) -> bool:
        from cryptography import x509

        certificate = x509.load_der_x509_certificate(der)
        if certificate in self._trusted or _is_issued_by_any(certificate, self._trusted):
            return False
        return _is_issued_by_any(certificate, self._dropped)

"""Addresses that reach an agent as they were written."""

import string
from urllib.parse import quote

from yarl import URL


def exact_url(text: str) -> URL:
    """`URL(text)` would change escapes in the path and the query, which a gateway may route by or have signed.

    Only what HTTP cannot carry is escaped. It may be relative. Raises `ValueError`.
    """
    text = text.strip()
    exact = URL(quote(text, safe=string.punctuation, errors="surrogateescape"), encoded=True)
    if not exact.absolute:
        return exact
    usual = URL(text)  # It checks the host, and writes it as DNS does.
    return URL.build(
        scheme=usual.scheme,
        authority=usual.raw_authority,
        path=exact.raw_path,
        query_string=exact.raw_query_string,
        encoded=True,
    )

"""What `WWW-Authenticate` tells a caller whose bearer token was refused, by RFC 6750."""

import re
from collections.abc import Mapping

from a2a_grpc.errors import A2AError, PermissionDeniedError, UnauthenticatedError

_BEARER = "Bearer"
# What the RFC allows in a quoted value.
_NOT_QUOTABLE = re.compile(r"[^\x20\x21\x23-\x5b\x5d-\x7e]")
_LONGEST_VALUE = 1000


def _quoted(text: str) -> str:
    return '"' + _NOT_QUOTABLE.sub("?", text[:_LONGEST_VALUE].replace('"', "'")) + '"'


def challenge_for(error: A2AError, headers: Mapping[str, str], ways_in: str) -> str:
    """`ways_in` is the challenge for a caller with no credentials. Empty if the error calls for none."""
    sent_token = headers.get("authorization", "").lower().startswith("bearer ")
    is_about_token = sent_token and _BEARER in ways_in
    if isinstance(error, PermissionDeniedError):
        scope = error.metadata.get("scope")
        if is_about_token and scope:
            return f'{_BEARER} error="insufficient_scope", scope={_quoted(scope)}'
        return ""
    # A key is judged before a token.
    sent_key = "x-api-key" in headers and ways_in != _BEARER
    if isinstance(error, UnauthenticatedError) and is_about_token and not sent_key:
        return ways_in.replace(_BEARER, f'{_BEARER} error="invalid_token", error_description={_quoted(error.message)}')
    return ways_in

"""Gets tokens by the OAuth 2.0 client-credentials grant."""

import asyncio
import base64
import logging
import math
import re
import ssl
import time
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import quote_plus, urlencode

from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc.service import Call
from a2a_grpc_bridge.remote.http.peer import NotSentError, fetch_json

logger = logging.getLogger("a2a_grpc")
_FETCH_SECONDS = 10
_RETRY_SECONDS = 1
_USUAL_LIFETIME = 300


class ClientCredentials:
    """A credentials hook that fetches a bearer token, and a new one shortly before it expires.

    `audience` and `resource` name the agent, for issuers that ask for it. `client_auth` is how the secret is sent:
    by HTTP Basic, or in the form.
    """

    def __init__(
        self,
        token_url: str,
        client_id: str,
        client_secret: str,
        *,
        scope: str = "",
        audience: str = "",
        resource: str = "",
        client_auth: Literal["client_secret_basic", "client_secret_post"] = "client_secret_basic",
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._url = URL(token_url)
        self._headers = {"content-type": "application/x-www-form-urlencoded"}
        form = {"grant_type": "client_credentials", "scope": scope, "audience": audience, "resource": resource}
        if client_auth == "client_secret_post":
            form |= {"client_id": client_id, "client_secret": client_secret}
        elif client_auth == "client_secret_basic":
            basic = base64.b64encode(f"{quote_plus(client_id)}:{quote_plus(client_secret)}".encode()).decode()
            self._headers["authorization"] = f"Basic {basic}"
        else:
            raise ValueError("client_auth must be client_secret_basic or client_secret_post")
        self._form = urlencode({name: value for name, value in form.items() if value}).encode()
        self._secret = client_secret
        self._tls = tls
        self._authorization = ""
        self._renew_at = -math.inf
        self._expires = -math.inf
        self._fetching: asyncio.Task[e.A2AError | None] | None = None
        self._has_warned = False

    async def __call__(self) -> dict[str, str]:
        now = time.monotonic()
        if now >= self._renew_at:
            if self._fetching is None or self._fetching.done():
                self._fetching = asyncio.create_task(self._fetch())
            # While the old token lasts, no call waits for the new one, or fails for the lack of it.
            if now >= self._expires:
                error = await asyncio.shield(self._fetching)
                if error:
                    raise type(error)(error.message)  # Each caller gets its own, with its own traceback.
        return {"authorization": self._authorization}

    def drop(self, refused: Mapping[str, str]) -> None:
        """Forgets the token in these headers, if it is still the one in use."""
        if refused.get("authorization") == self._authorization:
            self._renew_at = -math.inf
            self._expires = -math.inf

    async def _fetch(self) -> e.A2AError | None:
        now = time.monotonic()
        self._renew_at = min(now + _RETRY_SECONDS, self._expires)
        call = Call(headers=self._headers, deadline=now + _FETCH_SECONDS)
        try:
            token, lifetime = _grant_in(await fetch_json(self._url, call, self._tls, self._form))
        except e.A2AError as error:
            return self._failure(error)
        self._authorization = f"Bearer {token}"
        self._has_warned = False
        # A margin, since the token has yet to travel, and its expiry is often rounded down.
        self._expires = now + lifetime - min(lifetime / 4, 5)
        self._renew_at = now + lifetime - min(lifetime / 2, 60)
        return None

    def _failure(self, error: e.A2AError) -> e.A2AError:
        cause = self._without_secret(error.message)[:200].replace("the agent", "it")
        failure: e.A2AError
        if isinstance(error, e.UnavailableError | e.DeadlineExceededError):
            failure = NotSentError("the token endpoint cannot be reached")
        elif isinstance(error, e.ResourceExhaustedError) or error.metadata.get(e.HTTP_STATUS, "").startswith("5"):
            failure = NotSentError(f"the token endpoint failed: {cause}")
        else:
            failure = e.UnauthenticatedError(f"the token endpoint gave no token: {cause}")
        if time.monotonic() < self._expires and not self._has_warned:  # No call fails yet, so nothing else tells.
            self._has_warned = True
            logger.warning("%s; the present token is used while it lasts", failure.message)
        return failure

    def _without_secret(self, text: str) -> str:
        """An endpoint may quote the form that it refuses."""
        for spelling in filter(None, (self._secret, quote_plus(self._secret))):
            text = text.replace(spelling, "[redacted]")
        return text


def _grant_in(reply: Any) -> tuple[str, float]:
    """The token, and the seconds that it lasts."""
    try:
        token = reply["access_token"]
        lifetime = float(reply.get("expires_in") or _USUAL_LIFETIME)
        if re.fullmatch(r"[!-~][ -~]*", token) and math.isfinite(lifetime):
            return token, lifetime
    except (LookupError, TypeError, ValueError):
        pass
    raise e.InvalidAgentResponseError("its reply has no usable access_token and expires_in")

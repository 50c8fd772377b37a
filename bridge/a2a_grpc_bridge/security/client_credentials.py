"""Gets tokens by the OAuth 2.0 client-credentials grant."""

import asyncio
import base64
import ssl
import time
from urllib.parse import quote_plus, urlencode

from yarl import URL

from a2a_grpc.errors import A2AError, DeadlineExceededError, UnauthenticatedError, UnavailableError
from a2a_grpc.service import Call
from a2a_grpc_bridge.remote.http import NotSentError, fetch_json

_FETCH_SECONDS = 10
_RETRY_SECONDS = 1
_USUAL_LIFETIME = 300


class ClientCredentials:
    """A credentials hook that fetches a bearer token, and a new one shortly before it expires."""

    def __init__(
        self,
        token_url: str,
        client_id: str,
        client_secret: str,
        *,
        scope: str = "",
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._url = URL(token_url)
        basic = base64.b64encode(f"{quote_plus(client_id)}:{quote_plus(client_secret)}".encode()).decode()
        self._headers = {
            "authorization": f"Basic {basic}",
            "content-type": "application/x-www-form-urlencoded",
        }
        form = {"grant_type": "client_credentials"}
        if scope:
            form["scope"] = scope
        self._form = urlencode(form).encode()
        self._tls = tls
        self._token = ""
        self._renew_at = float("-inf")
        self._expires = float("-inf")
        self._fetching: asyncio.Task[A2AError | None] | None = None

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
        return {"authorization": f"Bearer {self._token}"}

    async def _fetch(self) -> A2AError | None:
        now = time.monotonic()
        self._renew_at = min(now + _RETRY_SECONDS, self._expires)
        call = Call(headers=self._headers, deadline=now + _FETCH_SECONDS)
        try:
            reply = await fetch_json(self._url, call, self._tls, self._form)
            lifetime = float(reply.get("expires_in") or _USUAL_LIFETIME)
            self._token = reply["access_token"]
        except (UnavailableError, DeadlineExceededError):
            return NotSentError("the token endpoint cannot be reached")
        except (A2AError, LookupError, TypeError, ValueError) as error:
            return UnauthenticatedError(f"the token endpoint gave no token: {str(error)[:100]}")
        # A margin, since the token has yet to travel, and its expiry is often rounded down.
        self._expires = now + lifetime - min(lifetime / 4, 5)
        self._renew_at = now + lifetime - min(lifetime / 2, 60)
        return None

"""Gets tokens by the OAuth 2.0 client-credentials grant."""

import asyncio
import base64
import ssl
import time
from urllib.parse import quote_plus, urlencode

from yarl import URL

from a2a_grpc.errors import A2AError, DeadlineExceededError, UnauthenticatedError, UnavailableError
from a2a_grpc.service import Call
from a2a_grpc_bridge.client.http import fetch_json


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
        self._form = urlencode({"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})).encode()
        self._tls = tls
        self._token = ""
        self._renew_at = float("-inf")
        self._lock = asyncio.Lock()

    async def __call__(self) -> dict[str, str]:
        async with self._lock:
            if (now := time.monotonic()) >= self._renew_at:
                try:
                    reply = await fetch_json(
                        self._url, Call(headers=self._headers, deadline=now + 10), self._tls, self._form
                    )
                    self._token, lifetime = reply["access_token"], float(reply.get("expires_in", 300))
                except (UnavailableError, DeadlineExceededError):
                    raise UnavailableError("the token endpoint cannot be reached") from None
                except (A2AError, LookupError, TypeError, ValueError) as error:
                    raise UnauthenticatedError(f"the token endpoint gave no token: {str(error)[:100]}") from None
                self._renew_at = now + lifetime - min(lifetime / 4, 60)
        return {"authorization": f"Bearer {self._token}"}

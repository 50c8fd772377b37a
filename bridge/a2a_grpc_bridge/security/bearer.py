"""Checks OAuth 2.0 and OpenID Connect bearer tokens against an issuer's published keys."""

import asyncio
import logging
import ssl
import time
from collections.abc import Sequence
from typing import Any

import jwt
from yarl import URL

from a2a_grpc import types as t
from a2a_grpc.errors import A2AError, UnauthenticatedError, UnavailableError
from a2a_grpc.service import Call, Caller
from a2a_grpc_bridge.client.http import fetch_json

logger = logging.getLogger("a2a_grpc")
_KEYS_LAST = 300.0
# A token with an unknown key id makes us fetch the keys again, but no more often than this.
_REFETCH_AFTER = 1.0
_CLOCK_SKEW = 60


class BearerTokens:
    name = "bearer"
    header = "authorization"

    def __init__(
        self,
        issuer: str,
        audience: str,
        algorithms: Sequence[str],
        jwks_url: str | None,
        max_lifetime: float | None,
        tls: ssl.SSLContext | None,
    ) -> None:
        self._issuer = issuer
        self._audience = audience
        self._algorithms = list(algorithms)
        self._jwks_url = jwks_url
        self._max_lifetime = max_lifetime
        self._tls = tls
        self._discovery = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        self._keys: list[dict[str, Any]] | None = None
        self._fetched = self._tried = float("-inf")
        self._lock = asyncio.Lock()
        self._verified: dict[str, Caller] = {}
        self.declared = t.SecurityScheme()
        if jwks_url:
            self.declared.http_auth_security_scheme.MergeFrom(
                t.HTTPAuthSecurityScheme(scheme="bearer", bearer_format="JWT")
            )
        else:
            self.declared.open_id_connect_security_scheme.open_id_connect_url = self._discovery

    async def identify(self, credential: str) -> Caller:
        kind, _, token = credential.partition(" ")
        if kind.lower() != "bearer":
            raise UnauthenticatedError("the Authorization header must hold a Bearer token")
        if time.monotonic() - self._fetched > _KEYS_LAST and not (self._keys and self._lock.locked()):
            await self._refresh()
        caller = self._verified.get(token)
        if caller is None:
            try:
                caller = await self._verify(token.strip())
            except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
                raise UnauthenticatedError(f"the token is not valid: {str(error)[:200]}") from None
            if len(self._verified) >= 10_000:
                self._verified.clear()
            self._verified[token] = caller
        if (caller.expires or 0) <= time.time():
            raise UnauthenticatedError("the token has expired")
        return caller

    async def _verify(self, token: str) -> Caller:
        header = jwt.get_unverified_header(token)
        if header.get("alg") not in self._algorithms:
            raise jwt.InvalidAlgorithmError(f"its algorithm must be one of {', '.join(self._algorithms)}")
        if not (keys := self._matching(header)):
            await self._refresh()
            keys = self._matching(header)
        if len(keys) != 1:
            raise jwt.InvalidKeyError("its key id does not name one of the issuer's keys")
        claims = jwt.decode(
            token,
            jwt.PyJWK(keys[0], header["alg"]).key,
            self._algorithms,
            options={"require": ["exp", "iss", "aud"]},
            audience=self._audience,
            issuer=self._issuer,
            leeway=_CLOCK_SKEW,
        )
        expires = float(claims["exp"])
        if self._max_lifetime and expires - float(claims.get("iat", time.time())) > self._max_lifetime:
            raise jwt.InvalidTokenError(f"it lasts longer than the {self._max_lifetime:g} s allowed")
        scopes = claims.get("scope") or claims.get("scp") or ()
        name = claims.get("sub") or claims.get("client_id") or ""
        granted = frozenset(scopes.split() if isinstance(scopes, str) else map(str, scopes))
        return Caller(str(name), granted, self._issuer, expires, claims)

    def _matching(self, header: dict[str, Any]) -> list[dict[str, Any]]:
        if self._keys is None:
            raise UnavailableError("the token issuer's keys cannot be fetched")
        return [
            key
            for key in self._keys
            if header.get("kid") in (None, key.get("kid"))
            and key.get("alg", header["alg"]) == header["alg"]
            and key.get("use", "sig") == "sig"
        ]

    async def _refresh(self) -> None:
        """While the issuer is down, the keys that we have stay in use."""
        async with self._lock:
            if time.monotonic() - self._tried < _REFETCH_AFTER:
                return
            call = Call(deadline=time.monotonic() + 5)
            try:
                url = self._jwks_url or (await fetch_json(URL(self._discovery), call, self._tls))["jwks_uri"]
                keys = [dict(key) for key in (await fetch_json(URL(url), call, self._tls))["keys"]]
            except (A2AError, LookupError, TypeError, ValueError) as error:
                logger.warning("the token issuer's keys cannot be fetched: %r", error)
            else:
                if keys != self._keys:
                    self._verified.clear()
                self._keys, self._fetched = keys, time.monotonic()
            self._tried = time.monotonic()

"""Checks OAuth 2.0 and OpenID Connect bearer tokens against an issuer's published keys."""

import asyncio
import logging
import math
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import jwt
from yarl import URL

from a2a_grpc import types as t
from a2a_grpc.errors import A2AError, SetupError, UnauthenticatedError, UnavailableError
from a2a_grpc.service import Call, Caller
from a2a_grpc_bridge.hosts import is_loopback
from a2a_grpc_bridge.remote.http.peer import fetch_json
from a2a_grpc_bridge.security.token_kinds import why_not_a_bearer_token

logger = logging.getLogger("a2a_grpc")
_KEYS_LAST = 300.0
# A token that none of our keys signed makes us fetch the keys again, but no more often than this.
_REFETCH_AFTER = 1.0
_CLOCK_SKEW = 60
_REMEMBERED_TOKENS = 10_000
# The first that a token has. Entra gives an application `roles` in place of scopes. A user's token has both, and
# there the roles do not count unasked, as they would give the app more than the user has granted it.
_USUAL_SCOPE_CLAIMS = ("scope", "scp", "roles")


class BearerTokens:
    name = "bearer"
    header = "authorization"

    def __init__(
        self,
        issuer: str,
        audiences: Sequence[str],
        algorithms: Sequence[str],
        jwks_url: str | None,
        max_lifetime: float | None,
        tls: ssl.SSLContext | None,
        scope_claims: Sequence[str] = (),
    ) -> None:
        self._issuer = issuer
        self._audiences = list(audiences)
        self._scope_claims = scope_claims
        self._algorithms = list(algorithms)
        self._jwks_url = jwks_url
        self._max_lifetime = max_lifetime
        self._tls = tls
        self._discovery = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        source = URL(jwks_url or issuer)
        if source.scheme not in ("http", "https"):
            raise SetupError("jwt_issuer is not a URL, so its keys cannot be discovered; give jwks_url too")
        if source.scheme == "http" and not is_loopback(source.host or ""):
            logger.warning("the issuer's keys come over plain HTTP, so anyone on the way there can forge tokens")
        self._keys: list[dict[str, Any]] | None = None
        self._fetched = -math.inf
        self._tried = -math.inf
        self._fetching: asyncio.Task[None] | None = None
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
        age = time.monotonic() - self._fetched
        if age > _KEYS_LAST:
            fetching = self._refresh()
            # After a quiet spell the keys may be long withdrawn. But an issuer that is down holds nobody up.
            if age > 2 * _KEYS_LAST and self._keys and self._tried <= self._fetched:
                await fetching
        token = token.strip()
        caller = self._verified.get(token)
        if caller is None:
            try:
                caller = self._caller(await self._claims(token))
            except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
                raise UnauthenticatedError(f"the token is not valid: {str(error)[:200]}") from None
            if len(self._verified) >= _REMEMBERED_TOKENS:
                self._verified.clear()
            self._verified[token] = caller
        return caller

    async def _claims(self, token: str) -> dict[str, Any]:
        header = jwt.get_unverified_header(token)
        if header.get("alg") not in self._algorithms:
            raise jwt.InvalidAlgorithmError(f"its algorithm must be one of {', '.join(self._algorithms)}")
        claims = self._decode(token, header)
        if not claims:
            await self._refresh()
            claims = self._decode(token, header)
        if claims:
            problem = why_not_a_bearer_token(header, claims)
            if problem:
                raise jwt.InvalidTokenError(problem)
            self._check_audience(claims)
            return claims
        if self._keys is None or self._tried > self._fetched:
            raise UnavailableError("the token issuer's keys cannot be fetched")
        raise jwt.InvalidSignatureError("none of the issuer's keys signed it")

    def _decode(self, token: str, header: dict[str, Any]) -> dict[str, Any] | None:
        """The claims, or None if no key that we have signed them."""
        algorithm = header["alg"]
        for key in self._keys or ():
            if header.get("kid") in (None, key.get("kid")) and key.get("alg", algorithm) == algorithm:
                with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError, jwt.PyJWKError):
                    return jwt.decode(
                        token,
                        jwt.PyJWK(key, algorithm).key,
                        [algorithm],
                        options={"require": ["exp", "iss"], "verify_aud": False},
                        issuer=self._issuer,
                        leeway=_CLOCK_SKEW,
                    )
        return None

    def _check_audience(self, claims: dict[str, Any]) -> None:
        named = claims.get("aud")
        if named is None and claims.get("token_use") == "access":
            named = claims.get("client_id")  # Cognito's access tokens name only the app that they were given to.
        if not named:
            raise jwt.MissingRequiredClaimError("aud")
        if not any(audience in self._audiences for audience in (named if isinstance(named, list) else [named])):
            raise jwt.InvalidAudienceError("Audience doesn't match")

    def _scopes(self, claims: dict[str, Any]) -> frozenset[str]:
        names = self._scope_claims or [name for name in _USUAL_SCOPE_CLAIMS if claims.get(name)][:1]
        scopes: set[str] = set()
        for name in names:
            granted = claims.get(name) or ()
            scopes.update(granted.split() if isinstance(granted, str) else map(str, granted))
        return frozenset(scopes)

    def _caller(self, claims: dict[str, Any]) -> Caller:
        expires = float(claims["exp"])
        if self._max_lifetime and expires - float(claims.get("iat", time.time())) > self._max_lifetime:
            raise jwt.InvalidTokenError(f"it lasts longer than the {self._max_lifetime:g} s allowed")
        name = claims.get("sub") or claims.get("client_id") or ""
        return Caller(str(name), self._scopes(claims), self._issuer, expires, claims)

    def _refresh(self) -> asyncio.Future[None]:
        """Calls that arrive during a fetch share it."""
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return asyncio.shield(self._fetching)

    async def _fetch(self) -> None:
        """While the issuer is down, the keys that we have stay in use."""
        await asyncio.sleep(max(self._tried + _REFETCH_AFTER - time.monotonic(), 0))
        call = Call(deadline=time.monotonic() + 5)
        try:
            url = URL(self._jwks_url or await self._discover(call))
            keys = [key for key in (await fetch_json(url, call, self._tls))["keys"] if key.get("use", "sig") == "sig"]
        except (A2AError, AttributeError, LookupError, TypeError, ValueError) as error:
            logger.warning("the token issuer's keys cannot be fetched: %r", error)
            self._tried = time.monotonic()
        else:
            if keys != self._keys:
                self._verified.clear()
            self._keys = keys
            self._fetched = time.monotonic()
            self._tried = self._fetched

    async def _discover(self, call: Call) -> str:
        document = await fetch_json(URL(self._discovery), call, self._tls)
        if document["issuer"] != self._issuer:
            raise ValueError(f"it calls itself {document['issuer']!r}, and jwt_issuer must be exactly that")
        url = str(document["jwks_uri"])
        if URL(url).scheme not in ("https", URL(self._issuer).scheme):
            raise ValueError("its jwks_uri is not an https URL")
        return url

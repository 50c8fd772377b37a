"""From the options that say who may call to an `Authenticator`."""

import unicodedata

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.app.changes import fingerprint
from a2a_grpc_bridge.app.loading import import_object
from a2a_grpc_bridge.security.api_keys import ApiKeys
from a2a_grpc_bridge.security.certificates import ClientAuthorities
from a2a_grpc_bridge.security.hook import Hook
from a2a_grpc_bridge.security.schemes import Authenticator, Scheme, Ways
from a2a_grpc_bridge.security.tls import client_tls
from a2a_grpc_bridge.settings import Settings
from a2a_grpc_bridge.settings.kinds import suggestion

_TOKEN_OPTIONS = tuple(name for name in Settings.model_fields if name.startswith(("jwt_", "jwks_")))


def _tokens(settings: Settings) -> Scheme | None:
    if not (settings.jwt_issuer or settings.jwt_audience or settings.jwks_url):
        return None
    from a2a_grpc_bridge.security.bearer import BearerTokens

    if not (settings.jwt_issuer and settings.jwt_audience):
        raise SetupError("bearer tokens need both jwt_issuer and jwt_audience")
    tls, _ = client_tls(settings.jwks_ca, None, None)
    return BearerTokens(
        settings.jwt_issuer,
        settings.jwt_audience,
        settings.jwt_algorithms,
        settings.jwks_url,
        settings.jwt_max_lifetime,
        tls,
        scope_claims=settings.jwt_scope_claims,
    )


def _hook(settings: Settings) -> Hook | None:
    given = settings.authenticate
    hook = import_object(given) if isinstance(given, str) else given
    if given is not None and not callable(hook):
        raise SetupError(f"authenticate: {given} is not a function")
    return hook


def authenticator_of(settings: Settings, earlier: Authenticator | None) -> Authenticator | None:
    """`earlier` is the one in use, at a reload."""
    before = earlier.ways if earlier else Ways()
    keys = ApiKeys(settings.api_keys, replaces_keys=before.keys is not None) if settings.api_keys else None
    token_options = fingerprint(settings, _TOKEN_OPTIONS)
    # The issuer's keys are kept, since it may be down.
    tokens = before.tokens if token_options == before.token_options else _tokens(settings)
    hook = _hook(settings)
    authorities = ClientAuthorities(settings.tls_client_ca, before.authorities) if settings.tls_client_ca else None
    if not (keys or tokens or hook or authorities):
        _check_nothing_needs_callers(settings)
        return None
    ways = Ways(
        hook=hook,
        keys=keys,
        tokens=tokens,
        token_options=token_options,
        token_source=(settings.jwt_issuer, settings.jwt_audience),
        authorities=authorities,
    )
    grants = {name: frozenset(scopes.split()) for name, scopes in settings.grant_scopes.items()}
    return Authenticator(ways, grants, earlier)


def _check_nothing_needs_callers(settings: Settings) -> None:
    tables = {"": settings} | {f"agents.{name}.": table for name, table in settings.agents.items()}
    for place, table in tables.items():
        for option in ("require_scopes", "caller_header"):
            if getattr(table, option):
                raise SetupError(f"{place}{option} needs a way to authenticate callers, such as api_keys or jwt_issuer")


def doubt_grants(settings: Settings, authenticator: Authenticator | None) -> list[str]:
    """What to warn of. It is no error, so that taking a key out of its file always revokes it."""
    ways = authenticator.ways if authenticator else Ways()
    if ways.hook or ways.certificates_name_callers:
        return []  # Their names cannot be known in advance.
    holders = ways.keys.holders if ways.keys else set()
    by_folded = {_folded(name): name for name in holders}
    keys = settings.api_keys or "api_keys"
    doubts = []
    for name in settings.grant_scopes:
        if name not in holders:
            same = by_folded.get(_folded(name))
            hint = f"; did you mean {same}?" if same else suggestion(name, holders)
            doubts.append(f"grant_scopes: {name} has no key in {keys}, so gets nothing{hint}")
    return doubts


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()

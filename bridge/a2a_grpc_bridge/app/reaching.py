"""From an agent's options to the means of calling it."""

import ssl

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.remote.cards.file import load_card
from a2a_grpc_bridge.remote.credentials.sources import Credentials, joined
from a2a_grpc_bridge.remote.discovery import Target
from a2a_grpc_bridge.security.client_credentials import ClientCredentials
from a2a_grpc_bridge.security.tls import client_tls
from a2a_grpc_bridge.settings import AgentSettings


def reach(settings: AgentSettings) -> tuple[Target, Credentials | None]:
    """How to call the upstream that the settings describe."""
    if not settings.upstream:
        raise SetupError("an agent needs an upstream: its URL, or grpc://HOST:PORT")
    tls, grpc_tls = client_tls(settings.upstream_ca, settings.upstream_cert, settings.upstream_key)
    verify = None
    if settings.trusted_keys:
        from a2a_grpc_bridge.security.signing import TrustedKeys

        if settings.card:
            raise SetupError("trusted_keys checks the agent's own card, so it cannot be used with card")
        verify = TrustedKeys(settings.trusted_keys).verify
    states_file_bytes = "upstream_file_bytes" in settings.model_fields_set
    target = Target(
        url=settings.upstream,
        dialect=settings.dialect,
        card=load_card(settings.card) if settings.card else None,
        follow=settings.follow,
        file_bytes=settings.upstream_file_bytes if states_file_bytes else None,
        tls=tls,
        grpc_tls=grpc_tls,
        verify=verify,
    )
    return target, _credentials(settings, tls)


def _credentials(settings: AgentSettings, tls: ssl.SSLContext | None) -> Credentials | None:
    fixed = {name: value.get_secret_value() for name, value in settings.upstream_headers.items()}
    if not settings.upstream_token_url:
        return fixed.copy if fixed else None
    if not (settings.upstream_client_id and settings.upstream_client_secret):
        raise SetupError("upstream_token_url needs upstream_client_id and upstream_client_secret")
    tokens = ClientCredentials(
        settings.upstream_token_url,
        settings.upstream_client_id,
        settings.upstream_client_secret.get_secret_value(),
        scope=settings.upstream_scope,
        audience=settings.upstream_audience,
        resource=settings.upstream_resource,
        client_auth=settings.upstream_client_auth,
        tls=tls,
    )
    return joined(fixed, tokens)

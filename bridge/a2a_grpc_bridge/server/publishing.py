"""The card that we publish: the agent's, with our addresses, our capabilities, our schemes and our signature."""

import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.errors import InternalError, SetupError
from a2a_grpc.generations import Generation
from a2a_grpc.transport.client import parse_address
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.cards_down import card_down
from a2a_grpc_bridge.hosts import host_name, reachable
from a2a_grpc_bridge.remote.card_defaults import complete_card
from a2a_grpc_bridge.security.schemes import Authenticator, require
from a2a_grpc_bridge.server.bindings import interfaces
from a2a_grpc_bridge.settings import Settings

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Bridged(Protocol):
    """What the card needs to know of an agent behind a bridge."""

    @property
    def verify(self) -> Callable[[codec.Json], codec.Json] | None:
        """Checks the signature on a card of the agent's, if one is required."""

    def passes(self, scheme: t.SecurityScheme) -> bool:
        """Whether a caller's own credentials reach the agent, and meet this scheme."""


@dataclass(frozen=True)
class Listing:
    """One of the agents here."""

    name: str
    card: Callable[[], Awaitable[t.AgentCard]]
    """As the agent gives it."""
    bridged: Bridged | None
    push: bool | None
    """Whether webhooks are offered. None leaves that to the agent."""


class Publisher(s.Dispatcher):
    """As a wrapper, it gives the extended card the same treatment."""

    def __init__(
        self,
        service: s.A2AService,
        find: Callable[[str], Listing],
        settings: Settings,
        authenticator: Authenticator | None,
    ) -> None:
        """`find` gives the agent that a tenant names, or raises."""
        self.http_address = ""
        """Set once we listen. An app mounted in another server has none."""
        self.grpc_address = ""
        self.grpc_shares_port = False
        self._service = service
        self._find = find
        self._settings = settings
        self._authenticator = authenticator
        self._sign: Callable[[t.AgentCard], None] | None = None
        self._render = lru_cache(maxsize=256)(self._rewrite)
        try:
            self._public_grpc = settings.public_grpc and parse_address(settings.public_grpc)[0]
        except ValueError as error:
            raise SetupError(f"public_grpc: write it as HOST:PORT ({error})") from None
        if settings.signing_key:
            from a2a_grpc_bridge.security.signing import Signer

            self._sign = Signer(settings.signing_key, settings.signing_key_id).sign

    def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        if operation is s.EXTENDED_CARD:
            return self._extended(request, call)
        return operation.on(self._service, request, call)

    stream = unary

    async def _extended(self, request: t.GetExtendedAgentCardRequest, call: s.Call) -> t.AgentCard:
        listing = self._find(request.tenant)
        card = await self._service.get_extended_agent_card(request, call)
        if listing.bridged and listing.bridged.verify:
            card = codec.decode(listing.bridged.verify(codec.encode(card)), t.AgentCard(), exact=False)
        return self._published(card, listing.name, call.origin)

    async def card(self, tenant: str, origin: str = "") -> t.AgentCard:
        listing = self._find(tenant)
        return self._published(await listing.card(), listing.name, origin)

    async def document(self, tenant: str, origin: str, generation: Generation) -> codec.Json:
        """The public card as JSON, for a reader of that generation."""
        document = codec.encode(await self.card(tenant, origin))
        return document if generation.lists_interfaces else card_down(document)

    def _published(self, card: t.AgentCard, name: str, origin: str) -> t.AgentCard:
        # Remembered, because some signatures differ each time, and the ETag must not.
        source = card.SerializeToString(deterministic=True)
        return t.AgentCard.FromString(self._render(source, name, self._base_url(origin).rstrip("/")))

    def _base_url(self, origin: str) -> str:
        if self._settings.public_url:
            return self._settings.public_url
        # The origin comes from the Host header, and a caller must not choose the address that we sign.
        if origin and not self._sign:
            return origin
        if self._sign and not self.http_address:
            raise InternalError("a mounted app needs public_url to sign its card")
        scheme = "https" if self._settings.tls_cert else "http"
        return f"{scheme}://{reachable(self.http_address, socket.gethostname())}"

    def _own_grpc(self, base_url: str) -> str:
        scheme, _, rest = base_url.partition("://")
        authority = rest.partition("/")[0].lower()
        host = host_name(authority)
        if not self.grpc_shares_port:
            return reachable(self.grpc_address, host)
        return authority if authority != host else f"{host}:{_DEFAULT_PORTS[scheme]}"

    def _rewrite(self, source: bytes, name: str, base_url: str) -> bytes:
        listing = self._find(name)
        card = t.AgentCard.FromString(source)
        complete_card(card)
        for field in ("supported_interfaces", "signatures"):
            card.ClearField(field)
        grpc = self._public_grpc or self._own_grpc(base_url)
        card.supported_interfaces.extend(interfaces(name, f"{base_url}/{name}".rstrip("/"), grpc))
        capabilities = card.capabilities
        capabilities.streaming |= listing.bridged is not None
        capabilities.push_notifications = capabilities.push_notifications if listing.push is None else listing.push
        self._declare_security(card, listing)
        if self._sign:
            self._sign(card)
        return card.SerializeToString()

    def _declare_security(self, card: t.AgentCard, listing: Listing) -> None:
        """The card's own schemes stay only if something enforces them: the user's hook, or the upstream."""
        upstream = listing.bridged
        own = self._settings.agents.get(listing.name, self._settings)
        hooked = bool(self._settings.authenticate and (own.card or not upstream))
        for key, scheme in list(card.security_schemes.items()):
            if not (scheme.WhichOneof("scheme") and (hooked or (upstream and upstream.passes(scheme)))):
                del card.security_schemes[key]
        owners: list[t.AgentCard | t.AgentSkill] = [card, *card.skills]
        for owner in owners:
            ways = []
            for requirement in owner.security_requirements:
                way = {key: scopes for key, scopes in requirement.schemes.items() if key in card.security_schemes}
                # One that names no scheme lets anyone in, which an upstream may do and a hook cannot.
                if way or not (requirement.schemes or hooked):
                    ways.append(way)
            require(owner, ways)
        if self._authenticator:
            self._authenticator.declare(card, self._settings.require_scopes.get("*", "").split(), hooked)

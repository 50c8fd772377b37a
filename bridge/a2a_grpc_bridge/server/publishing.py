"""The card that we publish: the agent's, with our addresses, our capabilities, our schemes and our signature."""

import socket
from collections.abc import Callable
from functools import lru_cache

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.errors import InternalError, SetupError
from a2a_grpc.generations import Generation
from a2a_grpc.transport.client import parse_address
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects.cards_down import card_down
from a2a_grpc_bridge.hosts import host_name, reachable
from a2a_grpc_bridge.remote.cards.defaults import complete_card
from a2a_grpc_bridge.roster import Member, Roster
from a2a_grpc_bridge.security.schemes import Authenticator, require
from a2a_grpc_bridge.server.bindings import interfaces
from a2a_grpc_bridge.settings import Settings

_DEFAULT_PORTS = {"http": 80, "https": 443}
Sign = Callable[[t.AgentCard], None]


def signer_of(settings: Settings) -> Sign | None:
    if not settings.signing_key:
        return None
    from a2a_grpc_bridge.security.signing import Signer

    return Signer(settings.signing_key, settings.signing_key_id).sign


def public_grpc_of(settings: Settings) -> str | None:
    try:
        return settings.public_grpc and parse_address(settings.public_grpc)[0]
    except ValueError as error:
        raise SetupError(f"public_grpc: write it as HOST:PORT ({error})") from None


class Publisher(s.Interceptor):
    """As a wrapper, it gives the extended card the same treatment. It is of no use until it is configured."""

    def __init__(self, service: s.A2AService, roster: Roster, push: bool | None) -> None:
        """`push` says whether webhooks are offered. None leaves that to each agent."""
        super().__init__(service, (s.EXTENDED_CARD,))
        self.http_address = ""
        """Set once we listen. An app mounted in another server has none."""
        self.grpc_address = ""
        self.grpc_shares_port = False
        self._roster = roster
        self._push = push
        self._render = lru_cache(maxsize=256)(self._rewrite)

    def configure(self, settings: Settings, authenticator: Authenticator | None, sign: Sign | None) -> None:
        """At the start, and at each reload."""
        self._settings = settings
        self._authenticator = authenticator
        self._sign = sign
        self._render.cache_clear()

    async def unary(
        self, operation: s.AnyOperation, request: t.GetExtendedAgentCardRequest, call: s.Call
    ) -> t.AgentCard:
        member = self._roster.pick(request.tenant)
        card = await self._service.get_extended_agent_card(request, call)
        if member.upstream and member.upstream.verify:
            card = codec.decode(member.upstream.verify(codec.encode(card)), t.AgentCard(), exact=False)
        return self._published(card, member.name, call.origin)

    async def card(self, tenant: str, origin: str = "") -> t.AgentCard:
        member = self._roster.pick(tenant)
        return self._published(await member.card(), member.name, origin)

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
        member = self._roster.pick(name)
        card = t.AgentCard.FromString(source)
        complete_card(card)
        for field in ("supported_interfaces", "signatures"):
            card.ClearField(field)
        grpc = public_grpc_of(self._settings) or self._own_grpc(base_url)
        card.supported_interfaces.extend(interfaces(name, f"{base_url}/{name}".rstrip("/"), grpc))
        capabilities = card.capabilities
        capabilities.streaming |= member.upstream is not None
        if self._push is not None:
            capabilities.push_notifications = self._push
        self._declare_security(card, member)
        if self._sign:
            self._sign(card)
        return card.SerializeToString()

    def _declare_security(self, card: t.AgentCard, member: Member) -> None:
        """The card's own schemes stay only if something enforces them: the user's hook, or the upstream."""
        upstream = member.upstream
        hooked = bool(self._settings.authenticate and (member.options.card or not upstream))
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
            always = [options.require_scopes.get("*", "") for options in (self._settings, member.options)]
            scopes = dict.fromkeys(" ".join(always).split())
            self._authenticator.declare(card, list(scopes), hooked)

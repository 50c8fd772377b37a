"""The card that we publish: the agent's, with our addresses, our capabilities, our schemes and our signature."""

import socket
from collections.abc import Callable
from email.utils import formatdate
from functools import lru_cache
from typing import Any

import orjson

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.errors import InternalError, MethodNotFoundError, SetupError
from a2a_grpc.transport.client import parse_address
from a2a_grpc.values import digest
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.app.backend import Backend
from a2a_grpc_bridge.dialects.cards_down import card_down
from a2a_grpc_bridge.hosts import host_name, ip_address
from a2a_grpc_bridge.proxy.routing import pick
from a2a_grpc_bridge.remote.card_reading import CARD_PATHS, complete_card
from a2a_grpc_bridge.security.schemes import Authenticator, require
from a2a_grpc_bridge.server.exchange import Exchange
from a2a_grpc_bridge.settings import Settings

INDEX_PATH = "/.well-known/agents.json"
_MAX_AGE = 300


def reachable(address: str, name: str) -> str:
    """An address that we listen on, with a wildcard host replaced by a name."""
    host, _, port = address.rpartition(":")
    return f"{name}:{port}" if (ip := ip_address(host)) and ip.is_unspecified else address


class Publisher(s.Dispatcher):
    """As a wrapper, it gives the extended card the same treatment."""

    def __init__(self, backend: Backend, settings: Settings, authenticator: Authenticator | None) -> None:
        self.grpc_address = self.http_address = ""
        """Set once we listen. An app mounted in another server has neither."""
        self._backend = backend
        self._settings = settings
        self._authenticator = authenticator
        self._sign: Callable[[t.AgentCard], None] | None = None
        self._render = lru_cache(maxsize=256)(self._rewrite)
        self._first_served = lru_cache(maxsize=256)(lambda etag: formatdate(usegmt=True))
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
        return operation.on(self._backend.service, request, call)

    stream = unary

    async def _extended(self, request: t.GetExtendedAgentCardRequest, call: s.Call) -> t.AgentCard:
        tenant = request.tenant
        card = await self._backend.service.get_extended_agent_card(request, call)
        upstreams = self._backend.upstreams
        if upstreams and (verify := pick(upstreams, tenant).verify):
            card = codec.decode(verify(codec.encode(card)), t.AgentCard(), exact=False)
        return self._published(card, tenant, call.origin)

    async def card(self, tenant: str, origin: str = "") -> t.AgentCard:
        return self._published(await pick(self._backend.cards, tenant)(), tenant, origin)

    def _published(self, card: t.AgentCard, tenant: str, origin: str) -> t.AgentCard:
        settings = self._settings
        scheme = "https" if settings.tls_cert else "http"
        if self._sign:
            origin = ""  # It comes from the Host header, and a caller must not choose the address that we sign.
            if not (settings.public_url or self.http_address):
                raise InternalError("a mounted app needs public_url to sign its card")
        origin = settings.public_url or origin or f"{scheme}://{reachable(self.http_address, socket.gethostname())}"
        name = tenant if tenant in self._backend.cards else ""
        # Remembered, because some signatures differ each time, and the ETag must not.
        return t.AgentCard.FromString(
            self._render(card.SerializeToString(deterministic=True), name, origin.rstrip("/"))
        )

    def _rewrite(self, source: bytes, name: str, origin: str) -> bytes:
        card = t.AgentCard.FromString(source)
        complete_card(card)
        for field in ("supported_interfaces", "signatures"):
            card.ClearField(field)
        host = host_name(origin.partition("://")[2].partition("/")[0])
        grpc = self._public_grpc or (self.grpc_address and reachable(self.grpc_address, host))
        http = f"{origin}/{name}".rstrip("/")
        for url, binding, version, tenant in (
            (grpc, "GRPC", "1.0", name),
            (f"{http}/", "JSONRPC", "1.0", ""),
            (http, "HTTP+JSON", "1.0", ""),
            (f"{http}/", "JSONRPC", "0.3", ""),
            (not name and grpc, "GRPC", "0.3", ""),  # 0.3 has no tenant to choose an agent with.
        ):
            if url:
                card.supported_interfaces.add(
                    url=url, protocol_binding=binding, protocol_version=version, tenant=tenant
                )
        backend = self._backend
        card.capabilities.streaming |= bool(backend.upstreams)
        card.capabilities.push_notifications = (
            card.capabilities.push_notifications if backend.push is None else backend.push
        )
        self._declare_security(card, name)
        if self._sign:
            self._sign(card)
        return card.SerializeToString()

    def _declare_security(self, card: t.AgentCard, name: str) -> None:
        """The card's own schemes stay only if something enforces them: the user's hook, or the upstream."""
        upstream = self._backend.upstreams.get(name)
        own = self._settings.agents.get(name, self._settings)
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

    async def page(self, exchange: Exchange, tenant: str) -> None:
        if tenant not in self._backend.cards:
            raise MethodNotFoundError(f"there is no agent at this address; see {INDEX_PATH}")
        document = codec.encode(await self.card(tenant, exchange.origin))
        document = document if exchange.version.startswith("1.") else card_down(document)
        body = orjson.dumps(document, option=orjson.OPT_SORT_KEYS)
        etag = f'"{digest(body)}"'
        headers = [
            (b"etag", etag.encode()),
            (b"last-modified", self._first_served(etag).encode()),
            (b"cache-control", b"max-age=%d" % _MAX_AGE),
            (b"vary", b"A2A-Version"),
        ]
        unchanged = etag in exchange.headers.get("if-none-match", "")
        await exchange.respond(304 if unchanged else 200, b"" if unchanged else body, b"application/json", headers)

    async def index(self, exchange: Exchange, _: str) -> None:
        """Lists the cards that are known, and never waits for an agent."""
        origin = (self._settings.public_url or exchange.origin).rstrip("/")
        agents = []
        for name in self._backend.cards:
            upstream = self._backend.upstreams.get(name)
            url = f"{origin}/{name}".rstrip("/") + CARD_PATHS[0]
            agents.append({"name": name, "ready": not upstream or upstream.ready, "cardUrl": url})
            if not upstream or upstream.found:
                agents[-1]["card"] = codec.encode(await self.card(name, origin))
        await exchange.respond(200, orjson.dumps({"agents": agents}), b"application/json")

"""Finds out how to call an agent, with nothing but reads of a task that does not exist."""

import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import grpc
from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.generations import GENERATIONS, Generation
from a2a_grpc.limits import Limits
from a2a_grpc.transport.client import GrpcClient, parse_address
from a2a_grpc.transport.v03 import FileBytes
from a2a_grpc.values import new_id
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.dialects import JSONRPC
from a2a_grpc_bridge.hosts import is_loopback
from a2a_grpc_bridge.remote.bindings import JsonRpcClient, RestClient
from a2a_grpc_bridge.remote.card_reading import fetch_card, read_card
from a2a_grpc_bridge.remote.habits import Habits
from a2a_grpc_bridge.remote.http import HttpPeer

# Each dialect's binding and generation, in the order in which a binding's dialects are tried.
DIALECTS = {
    **{name: ("JSONRPC", dialect.version) for name, dialect in JSONRPC.items()},
    "http+json": ("HTTP+JSON", "1.0"),
    "grpc": ("GRPC", "1.0"),
    "grpc-0.3": ("GRPC", "0.3"),
}
PROBE_SECONDS = 10.0
_REFUSED = (e.UnauthenticatedError, e.PermissionDeniedError)


@dataclass(frozen=True, kw_only=True)
class Target:
    """An agent's address, and what its user has said about reaching it."""

    url: str
    dialect: str | None = None
    card: t.AgentCard | None = None
    follow: bool = False
    """Call other hosts if the card or a redirect names them."""
    prefer: tuple[str, ...] = ("JSONRPC", "HTTP+JSON", "GRPC")
    """The bindings that may be used, best first."""
    file_bytes: FileBytes = "base64"
    tls: ssl.SSLContext | None = None
    grpc_tls: grpc.ChannelCredentials | None = None
    verify: Callable[[codec.Json], codec.Json] | None = None
    """Returns as much of a card's JSON as is signed, or raises."""

    def __post_init__(self) -> None:
        with suppress(ValueError):
            url = URL(self.url)
            if url.scheme in ("http", "https", "grpc", "grpcs") and url.host:
                if url.user or url.password:
                    raise e.SetupError("an agent's address cannot hold credentials; send them as a header")
                if self.dialect not in (None, *DIALECTS):
                    raise e.SetupError(f"unknown dialect {self.dialect!r}; choose from {', '.join(DIALECTS)}")
                return
        raise e.SetupError(f"{self.url!r} is not an agent's address; use http(s)://HOST:PORT or grpc(s)://HOST:PORT")


@dataclass
class Found:
    card: t.AgentCard
    dialect: str
    address: str
    tenant: str
    client: s.A2AService
    habits: Habits
    confirmed: bool
    """The agent answered a probe. If it refused them all, the card was taken at its word."""
    problems: list[str] = field(default_factory=list)
    document: codec.Json | None = None
    """The card as the agent served it."""

    @property
    def binding(self) -> str:
        return DIALECTS[self.dialect][0]

    @property
    def generation(self) -> Generation:
        return GENERATIONS[DIALECTS[self.dialect][1]]


class Discovery:
    """Owns the connections to one agent."""

    def __init__(self, target: Target, limits: Limits) -> None:
        self._target = target
        self._url = URL(target.url)
        self._limit = limits.max_message_size
        self._peer = HttpPeer(self._limit, target.tls, target.follow)
        self._channels: dict[tuple[str, str], GrpcClient] = {}

    async def close(self) -> None:
        await self._peer.close()
        for channel in self._channels.values():
            await channel.close()

    async def find(self, call: s.Call) -> Found:
        call = replace(call, deadline=time.monotonic() + PROBE_SECONDS, extensions=())
        problems: list[str] = []
        card, document = await self._card(call, problems)
        failure: e.A2AError = e.InvalidAgentResponseError("the card lists no interface that can be called")
        for binding, address, interface in self._interfaces(card, problems):
            try:
                dialect, refusal = await self._dialect(binding, address, interface, call)
            except e.A2AError as error:
                failure = error
                problems.append(f"its {binding} interface does not answer: {error}")
                continue
            version = DIALECTS[dialect][1]
            if interface.protocol_version not in ("", version):
                problems.append(f"it claims version {interface.protocol_version[:20]}, but the agent speaks {dialect}")
            habits = Habits(
                trusted=version == "1.0" and isinstance(refusal, e.TaskNotFoundError) and refusal.typed,
                streams=card.capabilities.streaming,
                names_tasks=version == "0.1",
                stream_only=dialect == "python-a2a" and card.capabilities.streaming,
            )
            client, confirmed = self._client(dialect, address), not isinstance(refusal, _REFUSED)
            return Found(card, dialect, address, interface.tenant, client, habits, confirmed, problems, document)
        raise failure

    async def _card(self, call: s.Call, problems: list[str]) -> tuple[t.AgentCard, codec.Json | None]:
        target, document = self._target, None
        if target.card:
            return target.card, None
        if self._url.scheme.startswith("http"):
            place, document = await fetch_card(self._peer, self._url, call)
            if place.path.endswith("/agent.json") and place != self._url:
                problems.append("it is only at the old path, /.well-known/agent.json")
        else:
            for dialect in ("grpc", "grpc-0.3"):
                with suppress(e.A2AError):
                    # Without credentials, so that a card meant for one caller is not shown to all.
                    client, plain = self._client(dialect, target.url), s.Call(deadline=call.deadline)
                    document = codec.encode(
                        await client.get_extended_agent_card(t.GetExtendedAgentCardRequest(), plain)
                    )
                    break
        if target.verify:
            document = target.verify(document or {})
        if document is None:
            problems.append("the agent offers none over gRPC, so one is made up; give the real one with --card")
            return read_card({"name": self._url.host, "capabilities": {"streaming": True}}, []), None
        return read_card(document, problems), document

    def _interfaces(self, card: t.AgentCard, problems: list[str]) -> list[tuple[str, str, t.AgentInterface]]:
        target, given = self._target, self._url
        bindings = (DIALECTS[target.dialect][0],) if target.dialect else target.prefer
        if given.scheme.startswith("grpc"):
            tenant = next((i.tenant for i in card.supported_interfaces if i.protocol_binding == "GRPC"), "")
            return [("GRPC", target.url, t.AgentInterface(tenant=tenant))]
        listed = [i for i in card.supported_interfaces if i.protocol_binding.upper() in bindings]
        listed.sort(
            key=lambda i: (
                not i.protocol_version.startswith("1."),
                bindings.index(i.protocol_binding.upper()),
            )
        )
        found: dict[tuple[str, str], t.AgentInterface] = {}
        for interface in listed:
            binding = interface.protocol_binding.upper()
            try:
                found.setdefault((binding, self._address(binding, interface.url, problems)), interface)
            except ValueError as error:
                problems.append(f"its {binding} address is not used: {error}")
        # Cards are often wrong about the path, so the address that we were given is the last resort.
        base = given.with_path(given.raw_path.partition("/.well-known/")[0], encoded=True, keep_query=True)
        for binding in set(bindings) & {"JSONRPC", "HTTP+JSON" if target.dialect else "JSONRPC"}:
            alike = next((i for i in listed if i.protocol_binding.upper() == binding), t.AgentInterface())
            found.setdefault((binding, str(base if base.raw_path != "/" else base.with_path("/"))), alike)
        return [(binding, address, interface) for (binding, address), interface in found.items()]

    def _address(self, binding: str, named: str, problems: list[str]) -> str:
        given = self._url
        if binding == "GRPC":
            address, secure = parse_address(named)
            url = URL(f"{'grpcs' if secure or given.scheme == 'https' else 'grpc'}://{address}")
            if url.host in ("0.0.0.0", "::") or all(is_loopback(u.host or "") for u in (url, given)):
                return str(url.with_host(given.host or ""))
            if url.host != given.host and not self._target.follow:
                raise ValueError(f"it is on another host, {url.host}; allow that with --follow")
            return str(url)
        url = given.join(URL(named))
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("it is not an HTTP URL")
        if url.origin() != given.origin() and not self._target.follow:
            problems.append(f"it names {url.origin()}; {given.origin()} is called instead, unless you pass --follow")
            url = given.origin().with_path(url.raw_path, encoded=True).with_query(url.query)
        return str(url)

    def _client(self, dialect: str, address: str) -> s.A2AService:
        binding, version = DIALECTS[dialect]
        if binding == "JSONRPC":
            return JsonRpcClient(self._peer, URL(address), JSONRPC[dialect])
        if binding == "HTTP+JSON":
            return RestClient(self._peer, URL(address))
        if (address, version) not in self._channels:
            target, secure = parse_address(address)
            self._channels[address, version] = GrpcClient(
                target,
                (self._target.grpc_tls or grpc.ssl_channel_credentials()) if secure else None,
                version=version,
                max_message_size=self._limit,
                file_bytes=self._target.file_bytes,
            )
        return self._channels[address, version]

    async def _dialect(
        self, binding: str, address: str, interface: t.AgentInterface, call: s.Call
    ) -> tuple[str, e.A2AError | None]:
        """The dialect, and how the agent refused to find the unknown task."""
        id, tenant, claimed = new_id(), interface.tenant, interface.protocol_version[:3]
        if binding != "GRPC":
            # A server that crashes on a probe drops the connection, which must not then carry a real call.
            call = replace(call, headers={**call.headers, "connection": "close"})

        async def probe(dialect: str, operation: s.AnyOperation = s.GET) -> e.A2AError | None:
            request = operation.request(tenant=tenant, id=id, **({} if operation is s.GET else {"task_id": id}))
            try:
                await operation.on(self._client(dialect, address), request, call)
            except (e.UnavailableError, e.DeadlineExceededError):
                raise
            except e.A2AError as error:
                return error
            return None

        names = [name for name, row in DIALECTS.items() if row[0] == binding]
        if self._target.dialect in names:
            return self._target.dialect, await probe(self._target.dialect)
        errors = {}
        for name in (name for name in names if name not in ("0.2", "0.1")):
            error = errors[name] = await probe(name)
            if isinstance(error, _REFUSED):
                old = "0.1" if binding == "JSONRPC" and interface.url and not claimed else names[0]
                return next((name for name in names if DIALECTS[name][1] == claimed), old), error
            if isinstance(error, e.TaskNotFoundError):
                break
        else:
            # An agent with its own idea of "not found" has still told us which method names it knows.
            unknown = (
                e.MethodNotFoundError,
                e.InvalidRequestError,
                e.VersionNotSupportedError,
                e.InvalidAgentResponseError,
            )
            answered = [name for name, error in errors.items() if not isinstance(error, unknown)]
            if not answered:
                raise e.InvalidAgentResponseError(f"it answers no probe as an A2A agent would: {errors[names[0]]}")
            name = next(
                (name for name in answered if DIALECTS[name][1] == claimed),
                "0.3" if "0.3" in answered else answered[0],
            )
        if name == "0.3" and claimed != "0.3":
            # `tasks/get` is the same from 0.1 to 0.3. Only 0.1 lacks this method.
            known = (e.TaskNotFoundError, e.PushNotificationNotSupportedError, e.UnsupportedOperationError)
            newer = claimed == "0.2" or isinstance(await probe("0.2", s.GET_PUSH), known)
            return "0.2" if newer else "0.1", errors[name]
        return name, errors[name]

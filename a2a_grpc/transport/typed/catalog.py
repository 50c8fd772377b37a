"""The typed services of the agents here, kept in step with their cards."""

import logging
from collections.abc import Awaitable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from a2a_grpc import types as t
from a2a_grpc.errors import InvalidParamsError, MethodNotFoundError, UnavailableError
from a2a_grpc.service import Call
from a2a_grpc.skills.extensions import HINTS_URI, SCHEMAS_URI, has_typed_skills
from a2a_grpc.skills.protobuf import proto_file
from a2a_grpc.skills.protobuf.contract import Method, contract_of
from a2a_grpc.transport.wire import Shape

logger = logging.getLogger("a2a_grpc")
TENANT = "a2a-tenant"
_LONE = ""


class Agents(Protocol):
    """What is asked of the server that has the agents. A lone agent's name is empty."""

    def find(self, name: str, call: Call) -> Awaitable[None]:
        """Looks for an agent whose card is not known, and raises if it cannot be had."""

    def glance(self, names: Collection[str], call: Call) -> Awaitable[None]:
        """The same for many, for a moment only, and with no error."""

    def readable(self, names: Collection[str], named: bool, call: Call) -> Awaitable[Collection[str]]:
        """Those whose cards a caller, who has not been identified, could find and read.

        Its credentials may go to an agent only if it has `named` that one.
        """


class TypedService:
    def __init__(self, card: t.AgentCard) -> None:
        self.card = card
        self.contract = contract_of(card)
        declared = {extension.uri for extension in card.capabilities.extensions}
        self.extensions = tuple(uri for uri in (SCHEMAS_URI, HINTS_URI) if uri in declared)
        self.routes: dict[str, Route] = {}
        """By path."""
        for method in self.contract.methods:
            for name, shape in ((method.name, Shape.UNARY), (method.stream_name, Shape.STREAM)):
                self.routes[f"/{self.contract.full_name}/{name}"] = Route(self, method, shape)

    @cached_property
    def classes(self) -> dict[str, Any]:
        return proto_file.classes(self.contract)

    @cached_property
    def file(self) -> bytes:
        """Its serialized FileDescriptorProto."""
        return proto_file.descriptor(self.contract).SerializeToString()

    @cached_property
    def symbols(self) -> frozenset[str]:
        """The full names by which reflection may ask for the file."""
        contract = self.contract
        names = [contract.service, *contract.messages, *contract.enums]
        names += [f"{contract.service}.{path.rpartition('/')[2]}" for path in self.routes]
        for message in contract.messages.values():
            names += [f"{message.name}.{field.name}" for field in message.fields]
        return frozenset(f"{contract.package}.{name}" for name in names)


class Route(NamedTuple):
    service: TypedService
    method: Method
    shape: Shape


@dataclass(frozen=True)
class _Entry:
    card: t.AgentCard | None
    """None until the agent has been found."""
    service: TypedService | None


class Catalog:
    def __init__(self) -> None:
        self.agents: Agents | None = None
        self._entries: dict[str, _Entry] = {}
        self._owners: dict[str, list[str]] = {}
        """The agents that have a service, by its full name."""
        self._unfound: set[str] = set()

    def update(self, cards: Mapping[str, t.AgentCard | None]) -> None:
        """Takes all the agents, by name. Calls under way keep the service that they began with."""
        self._entries = {name: self._entry(name, card) for name, card in cards.items()}
        self._unfound = {name for name, card in cards.items() if card is None}
        self._owners = {}
        for name, entry in self._entries.items():
            if entry.service:
                self._owners.setdefault(entry.service.contract.full_name, []).append(name)

    def _entry(self, name: str, card: t.AgentCard | None) -> _Entry:
        old = self._entries.get(name)
        if card is None or not has_typed_skills(card):
            return _Entry(card, None)
        if old and (old.card is card or old.card == card):
            return _Entry(card, old.service)
        service = TypedService(card)
        for problem in service.contract.problems:
            logger.warning("%s: %s", name or repr(card.name[:100]), problem)
        return _Entry(card, service if service.routes else None)

    def may_have(self, service: str) -> bool:
        return service in self._owners or bool(self._unfound)

    def agent_for(self, service: str, tenant: str) -> str | None:
        """The name of the agent that a call is for, if that is plain."""
        if _LONE in self._entries:
            return _LONE
        if tenant:
            return tenant if tenant in self._entries else None
        owners = self._owners.get(service, ())
        return owners[0] if len(owners) == 1 else None

    async def route(self, service: str, path: str, tenant: str, call: Call) -> tuple[str, Route]:
        """The agent's name, and its method."""
        name = self.agent_for(service, tenant)
        if self.agents and name in self._unfound:
            await self.agents.find(name, call)
        elif self.agents and name is None and not tenant and service not in self._owners:
            await self.agents.glance(self._unfound, Call())  # Credentials go only to an agent that is named.
        name = self.agent_for(service, tenant)
        found = None if name is None else self._entries[name].service
        if name is not None and found and path in found.routes:
            return name, found.routes[path]
        if name is None and tenant:
            raise InvalidParamsError.at(TENANT, "must name one of the agents here")
        if name is None and service in self._owners:
            raise InvalidParamsError.at(TENANT, f"is required, since several agents here have the service {service}")
        if name is None and self._unfound:
            raise UnavailableError(f"no agent that can be reached has the service {service}")
        raise MethodNotFoundError(f"there is no method {path}")

    async def reflected(self, tenant: str, call: Call) -> list[TypedService]:
        """What reflection shows a caller. Without a tenant, it leaves out different services of one package."""
        if self.agents is None:
            return []
        named = self.agent_for("", tenant)
        is_named = bool(tenant) or named is not None
        if named is not None and named in self._unfound:
            await self.agents.glance([named], call)
        elif self._unfound and not is_named:
            await self.agents.glance(self._unfound, Call())
        services = {name: entry.service for name, entry in self._entries.items() if entry.service}
        if is_named:
            services = {name: service for name, service in services.items() if name == named}
        by_package: dict[str, list[TypedService]] = {}
        for name in await self.agents.readable(services, is_named, call) if services else ():
            by_package.setdefault(services[name].contract.package, []).append(services[name])
        return [first for first, *others in by_package.values() if all(first.file == each.file for each in others)]

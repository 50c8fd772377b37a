"""Keeps the typed services in step with the agents here."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from a2a_grpc import types as t
from a2a_grpc.errors import A2AError
from a2a_grpc.service import Call
from a2a_grpc.transport.typed.catalog import Catalog
from a2a_grpc_bridge.roster import Member, Roster
from a2a_grpc_bridge.security.access import Access

# Enough for a bridge that has just started. An agent that hangs must not hold up calls that may be for another.
_PATIENCE = 2.0


async def follow_roster(catalog: Catalog, roster: Roster, access: Access) -> None:
    served = {name: await member.card() for name, member in roster.items() if member.upstream is None}

    def update() -> None:
        catalog.update({name: served.get(name) or _known_card(member) for name, member in roster.items()})

    catalog.agents = _Agents(roster, access)
    roster.watch(update)
    update()


def _known_card(member: Member) -> t.AgentCard | None:
    found = member.upstream and member.upstream.found
    return found.card if found else None


class _Agents:
    def __init__(self, roster: Roster, access: Access) -> None:
        self._roster = roster
        self._access = access

    async def find(self, name: str, call: Call) -> None:
        await self._roster.upstreams[name].locator.known(call)

    async def find_all(self) -> None:
        unfound = [upstream for upstream in self._roster.upstreams.values() if not upstream.found]
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                await asyncio.gather(*(upstream.find() for upstream in unfound), return_exceptions=True)

    async def readable(self, names: Collection[str], named: bool, call: Call) -> list[str]:
        listed = [member for member in await self._access.listed_for(call) if member.name in names]
        return [member.name for member in listed if await _shows_card(member, call if named else Call())]


async def _shows_card(member: Member, call: Call) -> bool:
    try:
        if member.upstream:
            await member.upstream.locator.check_reader(call)
    except A2AError:
        return False
    return True

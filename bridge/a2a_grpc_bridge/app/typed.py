"""Keeps the typed services, and the checks of input against a card from an operator, in step with the agents here."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from a2a_grpc import types as t
from a2a_grpc.errors import A2AError
from a2a_grpc.service import Call
from a2a_grpc.transport.typed.catalog import Catalog
from a2a_grpc_bridge.proxy.input_checks import InputChecks
from a2a_grpc_bridge.remote.cards.file import is_whole
from a2a_grpc_bridge.remote.upstream import Upstream
from a2a_grpc_bridge.roster import Member, Roster
from a2a_grpc_bridge.security.access import Access

# Enough for a bridge that has just started. An agent that hangs must not hold up calls that may be for another.
_PATIENCE = 2.0


async def follow_roster(catalog: Catalog, checks: InputChecks, roster: Roster, access: Access) -> None:
    served = {name: await member.card() for name, member in roster.items() if member.upstream is None}

    def update() -> None:
        catalog.update({name: served.get(name) or _known_card(each.upstream) for name, each in roster.items()})
        given = {name: each.given_card for name, each in roster.upstreams.items() if each.given_card}
        checks.update(given | {name: card for name, card in served.items() if roster[name].options.card})

    catalog.agents = _Agents(roster, access)
    roster.watch(update)
    update()


def _known_card(upstream: Upstream | None) -> t.AgentCard | None:
    if upstream is None:
        return None
    if upstream.found:
        return upstream.found.card
    return upstream.given_card if is_whole(upstream.given_card) else None


class _Agents:
    def __init__(self, roster: Roster, access: Access) -> None:
        self._roster = roster
        self._access = access

    async def find(self, name: str, call: Call) -> None:
        await self._roster.upstreams[name].locator.known(call)

    async def glance(self, names: Collection[str], call: Call) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                await asyncio.gather(*(self.find(name, call) for name in names), return_exceptions=True)

    async def readable(self, names: Collection[str], named: bool, call: Call) -> list[str]:
        listed = [member for member in await self._access.listed_for(call) if member.name in names]
        return [member.name for member in listed if await _shows_card(member, call if named else Call())]


async def _shows_card(member: Member, call: Call) -> bool:
    try:
        if member.upstream and not is_whole(member.upstream.given_card):
            await member.upstream.locator.check_reader(call)
    except A2AError:
        return False
    return True

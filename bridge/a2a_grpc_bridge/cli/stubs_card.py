"""Reads the card for `a2a-grpc stubs`, as the calling commands reach it."""

import asyncio
from pathlib import Path

from a2a_grpc import types as t
from a2a_grpc.errors import A2AError, SetupError
from a2a_grpc_bridge.cli.calling.failures import Failure
from a2a_grpc_bridge.cli.calling.options import Options
from a2a_grpc_bridge.cli.calling.reaching import connected, locate, place_of, read_card_file
from a2a_grpc_bridge.remote.cards.reading import read_card


def find_card(options: Options) -> t.AgentCard:
    try:
        return asyncio.run(_find(options))
    except Failure as failure:
        hint = f"; {failure.hint}" if failure.hint else ""
        raise SetupError(options.redact(failure.message + hint)) from None
    except A2AError as error:
        raise type(error)(options.redact(error.message)) from None


async def _find(options: Options) -> t.AgentCard:
    place = place_of(options.agent_card.strip())
    if isinstance(place, Path) and not options.trusted_key:
        return _from_file(place)  # It need not say where its agent is.
    located = await locate(options)
    if located.target.card:
        return located.target.card
    async with connected(options, located) as client:
        return client.card


def _from_file(path: Path) -> t.AgentCard:
    document = read_card_file(path)
    if not document.get("name"):
        raise SetupError(f"{path}: name: is required, as the typed service is named for it")
    return read_card(document, [])

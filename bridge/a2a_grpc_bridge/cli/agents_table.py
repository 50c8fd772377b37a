"""Fetches a bridge's registry, and prints it."""

import json
import shutil
import sys
import time
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.service import Call
from a2a_grpc_bridge.cli.calling.failures import Failure, note
from a2a_grpc_bridge.cli.calling.options import Options
from a2a_grpc_bridge.cli.calling.output import Output, readable
from a2a_grpc_bridge.cli.calling.reaching import credentials, place_of, trust
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.proxy.search import Search
from a2a_grpc_bridge.remote.cards.fetching import INDEX_PATH
from a2a_grpc_bridge.remote.cards.reading import read_card
from a2a_grpc_bridge.remote.http.peer import HttpPeer

Filters = dict[str, list[str]]
_SECONDS = 30
_WIDEST_CELL = 40
_NARROWEST_DESCRIPTION = 20


class _Row(NamedTuple):
    name: str
    ready: str
    title: str
    skills: str
    description: str


async def show_agents(out: Output, filters: Filters) -> None:
    search = Search.of(**filters)
    index = await _fetch(out.options, filters)
    # Once more here, since an older bridge takes no notice of the filters.
    found = [entry for entry in index["agents"] if search.finds(str(entry.get("name", "")), _card(entry))]
    if out.as_json:
        print(json.dumps(index | {"agents": found}, indent=2))
    elif found:
        _print_table([_row(entry) for entry in found])
    else:
        note("note", "no agent was found; those whose scopes you lack are not listed")


def _index_url(reference: str) -> URL:
    place = place_of(reference.strip().removesuffix(INDEX_PATH))
    try:
        url = URL(str(place))
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise e.SetupError("give the bridge's HTTP address, as in http://127.0.0.1:8000")
    return url.with_path(url.raw_path.rstrip("/") + INDEX_PATH, encoded=True).with_query(url.query)


async def _fetch(options: Options, filters: Filters) -> Json:
    url = _index_url(options.agent_card)
    headers, _ = credentials(options, t.AgentCard())
    if headers:
        headers["prefer"] = "handling=strict"  # Or a mistyped key would only make the list shorter.
    tls, _ = trust(options)
    peer = HttpPeer(options.max_message_size, tls, options.follow)
    call = Call(deadline=time.monotonic() + (options.timeout or _SECONDS))
    absent = Failure("A2ACLI_ERR_CARD_NOT_FOUND", f"there is no list of agents at {url.origin()}{url.path}")
    try:
        index = await peer.fetch("GET", url.update_query(filters), headers, None, call)
    except (e.InvalidAgentResponseError, e.MethodNotFoundError):
        raise absent from None
    finally:
        await peer.close()
    entries = index.get("agents") if isinstance(index, dict) else None
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise absent
    return dict(index)


def _card(entry: Json) -> t.AgentCard:
    document = entry.get("card")
    return read_card(document, []) if isinstance(document, dict) else t.AgentCard()


def _one_line(text: str) -> str:
    return readable(" ".join(text.split())) or "-"


def _cut(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 3) + "..."


def _row(entry: Json) -> _Row:
    card = _card(entry)
    return _Row(
        name=_one_line(str(entry.get("name", ""))),
        ready="yes" if entry.get("ready") else "no",
        title=_cut(_one_line(card.name), _WIDEST_CELL),
        skills=_cut(_one_line(",".join(skill.id for skill in card.skills)), _WIDEST_CELL),
        description=_one_line(card.description),
    )


def _print_table(rows: list[_Row]) -> None:
    rows = [_Row(*(name.upper() for name in _Row._fields)), *rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        start = "".join(set_cell_size(cell, width + 2) for cell, width in zip(row[:-1], widths, strict=False))
        description = row.description
        if sys.stdout.isatty():
            room = shutil.get_terminal_size().columns - cell_len(start)
            description = _cut(description, max(room, _NARROWEST_DESCRIPTION))
        print(start + description)

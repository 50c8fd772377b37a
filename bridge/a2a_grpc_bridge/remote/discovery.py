"""Finds out how to call an agent, with nothing but its card and reads of a task that does not exist."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.limits import Limits
from a2a_grpc.skills.extensions import has_typed_skills
from a2a_grpc.transport.file_form import FileForm
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.remote.bindings import grpc
from a2a_grpc_bridge.remote.bindings.base import Endpoint, Link
from a2a_grpc_bridge.remote.cards.fetching import CardFetcher, NoCardError
from a2a_grpc_bridge.remote.cards.file import is_whole, with_addition
from a2a_grpc_bridge.remote.cards.reading import read_card
from a2a_grpc_bridge.remote.commons import commons_of
from a2a_grpc_bridge.remote.finding.addresses import Site, sites_of
from a2a_grpc_bridge.remote.finding.choosing import Choice, choose
from a2a_grpc_bridge.remote.finding.found import Found, is_trusted
from a2a_grpc_bridge.remote.finding.probing import Probed, Prober, Standing
from a2a_grpc_bridge.remote.finding.target import Target
from a2a_grpc_bridge.remote.forms.client import FormClient
from a2a_grpc_bridge.remote.forms.contexts import Contexts
from a2a_grpc_bridge.remote.forms.plain_input import PlainInputClient
from a2a_grpc_bridge.remote.http.peer import HttpPeer
from a2a_grpc_bridge.remote.urls import exact_url

__all__ = ["PROBE_SECONDS", "Discovery", "Found", "Target"]

logger = logging.getLogger("a2a_grpc")
PROBE_SECONDS = 10.0


@dataclass(frozen=True)
class _Card:
    card: t.AgentCard
    document: codec.Json | None = None
    url: URL | None = None
    version: str = ""
    """What is claimed for addresses that the card does not list."""


class Discovery:
    """Owns the connections to one agent, and what has been learned of it."""

    def __init__(self, target: Target, limits: Limits) -> None:
        self._target = target
        self._url = exact_url(target.url)
        self._link = Link(
            peer=HttpPeer(limits.max_message_size, target.tls, target.follow),
            max_message_size=limits.max_message_size,
            grpc_tls=target.grpc_tls,
            files=FileForm(target.file_bytes),
        )
        self._fetcher = CardFetcher(self._link.peer, self._url)
        self.contexts = Contexts(commons_of(limits).shelf)
        self._last: Found | None = None

    async def close(self) -> None:
        await self._link.close()

    async def find(self, call: s.Call) -> Found:
        """An agent that has not changed keeps its client. Calls with different credentials may overlap."""
        call = replace(call, deadline=time.monotonic() + PROBE_SECONDS, extensions=())
        problems: list[str] = []
        try:
            read = await self._card(call, problems)
        except NoCardError:
            found = await self._find_without_card(call)
            if found is None:
                raise
            return found
        return self._remember(await self._probe(read, call, problems))

    async def _find_without_card(self, call: s.Call) -> Found | None:
        """With no card to say that this is an agent, only a clear answer to a probe will do."""
        if self._target.verify:
            return None
        problems = ["none was found, so one is made up; give the real one with --card"]
        try:
            found = await self._probe(self._made_up_card(), call, problems)
        except e.A2AError:
            return None
        return self._remember(found) if found.confirmed else None

    def _made_up_card(self) -> _Card:
        return _Card(read_card({"name": self._url.host, "capabilities": {"streaming": True}}, []))

    def _remember(self, found: Found) -> Found:
        self._last = found
        return found

    async def _probe(self, read: _Card, call: s.Call, problems: list[str]) -> Found:
        given = self._target.card
        if given and not is_whole(given):
            read = replace(read, card=with_addition(read.card, given))
        sites = sites_of(self._target, read.card, read.url, read.version, problems)
        prober = Prober(self._link, self._target.dialect, read.document, call)
        choice = await self._choose(sites, prober, call, problems)
        last = self._last
        if last and (_is_unchanged(last, read.card, choice) or _was_missed(last, read.card, choice, prober)):
            found = Found(read.card, last.client, last.probed, self._link, problems, read.document)
        else:
            found = Found(read.card, self._client(choice, read.card), choice.best, self._link, problems, read.document)
        found.probe_error = choice.best.answer.error
        site = choice.best.site
        if found.confirmed and site.version and site.claimed is not found.generation:
            problems.append(f"it claims version {site.version[:20]}, but the agent speaks {found.dialect}")
        return found

    async def _choose(self, sites: list[Site], prober: Prober, call: s.Call, problems: list[str]) -> Choice:
        """With no earlier finding to fall back on, lost probes are sent once more, since the agent is up by then."""
        unanswered: list[str] = []
        choice = await choose(sites, prober, call, unanswered)
        if self._last is None and _may_be_second_best(choice, prober):
            still_unanswered: list[str] = []
            with suppress(e.A2AError):
                second = await choose(sites, prober, call, still_unanswered)
                if second.best.standing is Standing.CONFIRMED:
                    problems += still_unanswered
                    return second
        problems += unanswered
        return choice

    def _client(self, choice: Choice, card: t.AgentCard) -> FormClient:
        best = choice.best
        files = self._link.files
        files.start_over(best.answer.file_guess)
        if files.is_guess and best.forms[0].dialect.guesses_files:
            logger.info("%s", files.caveat)
        kind = partial(PlainInputClient, card) if self._target.card and has_typed_skills(card) else FormClient
        client = kind(choice.forms, self.contexts, self._link.noticed, rival=best.rival, exact=is_trusted(best))
        if best.answer.needs_context:
            client.needs_context()
        return client

    async def _card(self, call: s.Call, problems: list[str]) -> _Card:
        target = self._target
        if is_whole(target.card):
            return _Card(target.card)
        url = None
        if target.is_grpc:
            document, version = await self._card_over_grpc(call)
        else:
            url, document = await self._fetcher.fetch(call)
            version = str(document.get("protocolVersion") or document.get("protocol_version") or "")
            if url.path.endswith("/agent.json") and url != self._url:
                problems.append("it is only at the old path, /.well-known/agent.json")
        if target.verify:
            document = target.verify(document or {})
        if document is None:
            problems.append("the agent offers none over gRPC, so one is made up; give the real one with --card")
            return self._made_up_card()
        return _Card(read_card(document, problems), document, url, version)

    async def _card_over_grpc(self, call: s.Call) -> tuple[codec.Json | None, str]:
        """The card, and the version of the service that gave it."""
        # Without credentials, so that a card meant for one caller is not shown to all.
        anonymous = s.Call(deadline=call.deadline)
        endpoint = Endpoint(self._url, grpc.BINDING.dialects)
        for dialect in endpoint.dialects:
            with suppress(e.A2AError):
                wire = grpc.BINDING.connect(self._link, endpoint, dialect)
                card = await wire.get_extended_agent_card(t.GetExtendedAgentCardRequest(), anonymous)
                return codec.encode(card), dialect.generation.version
        return None, ""


def _is_unchanged(last: Found, card: t.AgentCard, choice: Choice) -> bool:
    if last.client.outdated or (last.card.name, last.card.version) != (card.name, card.version):
        return False
    if choice.best.standing is Standing.CONFIRMED:
        return _verdict(last.probed) == _verdict(choice.best)
    if last.probed.standing is Standing.CONFIRMED and choice.best.lacks_reads:
        return False
    # A look that shows less, as it does without credentials, is no sign of a change.
    shows_more = last.probed.standing is Standing.TURNED_AWAY and choice.best.standing is not Standing.TURNED_AWAY
    return last.client.form in choice.forms and (last.confirmed or not shows_more)


def _may_be_second_best(choice: Choice, prober: Prober) -> bool:
    """Whether a guessed path or an older dialect may have won only because a probe was lost."""
    best = choice.best
    if best.standing is not Standing.CONFIRMED:
        return False
    return best.site in prober.interrupted or (not best.site.listed and any(site.listed for site in prober.interrupted))


def _was_missed(last: Found, card: t.AgentCard, choice: Choice, prober: Prober) -> bool:
    """A probe that a restart cuts off must not move us to a guessed path or an older dialect, away from our tasks."""
    site = last.probed.site
    if site not in prober.interrupted or last.client.outdated or last.card != card:
        return False
    is_another_interface = choice.best.site.listed and choice.best.site != site
    return last.probed.standing is Standing.CONFIRMED and not is_another_interface


def _verdict(probed: Probed) -> tuple[object, ...]:
    return probed.standing, probed.forms[0], is_trusted(probed), probed.answer.file_guess

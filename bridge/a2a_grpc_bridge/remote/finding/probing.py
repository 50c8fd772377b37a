"""Probes one site, and ranks the forms that the agent might take there."""

from dataclasses import dataclass, field
from enum import Enum, auto

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.generations import V0_1, V0_2, V1_0, Generation
from a2a_grpc_bridge.codec import Json
from a2a_grpc_bridge.remote.bindings.base import Endpoint, Link
from a2a_grpc_bridge.remote.finding.addresses import Site
from a2a_grpc_bridge.remote.finding.answers import Answer, Shows, ask
from a2a_grpc_bridge.remote.forms.form import Form

_REQUIRED_IN_01 = frozenset({"name", "url", "version", "capabilities", "skills"})
_REQUIRED_SINCE_02 = frozenset({"description", "defaultInputModes", "defaultOutputModes"})
_DENIALS = (Shows.LACKS, Shows.NO_ROUTE)


class Standing(Enum):
    CONFIRMED = auto()
    """It answered a read as an A2A agent does."""
    TURNED_AWAY = auto()
    ALIVE = auto()
    """It takes calls, though not our read."""
    POSSIBLE = auto()
    """Nothing speaks for it. An agent that only takes sends looks like this."""


@dataclass
class Probed:
    """What probes showed of one endpoint."""

    site: Site
    standing: Standing
    forms: list[Form]
    """Likeliest first."""
    answer: Answer
    """To the first form."""
    lacks_reads: bool = False
    guesses: list[str] = field(default_factory=list)
    rival: Form | None = None


class Prober:
    """For one look at an agent, with one caller's credentials."""

    def __init__(self, link: Link, forced: str | None, document: Json | None, call: s.Call) -> None:
        self._link = link
        self._forced = forced
        self._document = document
        self._call = call
        self.interrupted: set[Site] = set()
        """Where a probe got no answer, so that what the others showed is not the whole story."""

    def unprobed(self, site: Site) -> list[Form]:
        endpoints = site.binding.endpoints(site.url, site.claimed)
        return [form for endpoint in endpoints for form in self._by_claim(self._forms(site, endpoint), site)]

    async def probe(self, site: Site) -> list[Probed]:
        """The endpoints where the agent may be. Raises if it is at none."""
        found: list[Probed] = []
        failure: e.A2AError | None = None
        for endpoint in site.binding.endpoints(site.url, site.claimed):
            forms = self._forms(site, endpoint)
            if not forms:
                continue
            try:
                probed = await self._probe(site, forms)
            except e.InvalidAgentResponseError as error:
                failure = failure or error
                continue
            if probed.standing is Standing.TURNED_AWAY:  # That may come from a gateway, for any URL.
                probed.forms += [form for form in self.unprobed(site) if form not in probed.forms]
            if probed.standing is not Standing.POSSIBLE:
                return [probed]
            found.append(probed)
        # Where the address itself gives a web page, a 404 below it says nothing for the agent.
        if failure:
            raise failure
        return found

    def _forms(self, site: Site, endpoint: Endpoint) -> list[Form]:
        dialects = [dialect for dialect in endpoint.dialects if self._forced in (None, dialect.name)]
        connect = site.binding.connect
        return [Form(endpoint, dialect, site.tenant, connect(self._link, endpoint, dialect)) for dialect in dialects]

    async def _probe(self, site: Site, forms: list[Form]) -> Probed:
        answers: dict[object, Answer] = {}
        for form in forms:
            if form.route(s.GET) not in answers:
                answer = answers[form.route(s.GET)] = await self._read(site, form)
                if answer.shows in (Shows.KNOWN, Shows.TURNED_AWAY):
                    break
        shown = [answer.shows for answer in answers.values()]
        if Shows.TURNED_AWAY in shown:
            ranked = self._by_claim(forms, site)
            return Probed(site, Standing.TURNED_AWAY, ranked, answer)
        # An agent with its own idea of "not found" has still shown which method names it knows.
        telling = Shows.KNOWN if Shows.KNOWN in shown else Shows.ODD
        if telling is Shows.KNOWN or (Shows.ODD in shown and Shows.LACKS in shown):
            route, answer = next(item for item in answers.items() if item[1].shows is telling)
            alike = self._by_claim([form for form in forms if form.route(s.GET) == route], site)
            probed = Probed(site, Standing.CONFIRMED, alike, answer)
            await self._tell_apart(probed)
            probed.forms += [form for form in forms if form not in alike]
            return probed
        return self._unconfirmed(site, forms, list(answers.values()))

    async def _read(self, site: Site, form: Form) -> Answer:
        try:
            answer = await ask(form, s.GET, self._call)
        except (e.UnavailableError, e.DeadlineExceededError):
            self.interrupted.add(site)
            raise
        if isinstance(answer.error, e.UnavailableError):
            self.interrupted.add(site)
        return answer

    def _unconfirmed(self, site: Site, forms: list[Form], answers: list[Answer]) -> Probed:
        first = answers[0]
        if first.error and all(isinstance(answer.error, e.UnavailableError) for answer in answers):
            raise first.error
        if all(answer.shows is Shows.NONSENSE for answer in answers) and not self._forced:
            raise e.InvalidAgentResponseError(f"it answers no probe as an A2A agent would: {first.error}")
        takes_calls = any(
            answer.shows is Shows.LACKS or (answer.shows is Shows.ODD and answer.error) for answer in answers
        )
        standing = Standing.ALIVE if takes_calls else Standing.POSSIBLE
        lacks_reads = all(answer.shows in _DENIALS for answer in answers)
        return Probed(site, standing, self._by_claim(forms, site), first, lacks_reads)

    def _by_claim(self, forms: list[Form], site: Site) -> list[Form]:
        """The card's word first. The oldest generation needs evidence, so without any it comes last."""
        wanted = site.claimed or self._implied(site)

        def rank(form: Form) -> tuple[bool, ...]:
            generation = form.dialect.generation
            return (
                not form.dialect.stream_only,
                generation is not wanted,
                generation.caller_names_tasks,
                generation.lists_interfaces != wanted.lists_interfaces,
            )

        return sorted(forms, key=rank)

    def _implied(self, site: Site) -> Generation:
        """For a card with no version, which 0.2.5 began to require."""
        document = self._document or {}
        if "supportedInterfaces" in document or not site.binding.over_http:
            return V1_0
        fits_only_01 = document.keys() >= _REQUIRED_IN_01 and not document.keys() >= _REQUIRED_SINCE_02
        return V0_1 if fits_only_01 or "authentication" in document else V0_2

    async def _tell_apart(self, probed: Probed) -> None:
        """A read is the same from 0.1 to 0.3. Of the harmless methods, only those for webhooks differ."""
        forms = probed.forms
        newer = next((form for form in forms if not form.dialect.generation.caller_names_tasks), None)
        oldest = next((form for form in forms if form.dialect.generation.caller_names_tasks), None)
        if not (newer and oldest):
            return
        if probed.site.claimed or forms[0].dialect.stream_only:
            source = "the card's word" if forms[0].dialect.generation is probed.site.claimed else "a guess"
            probed.guesses.append(f"the dialect is {source}: a read is the same from 0.1 to 0.3")
            return
        shown = []
        for form in (newer, oldest):
            shown.append((await ask(form, s.GET_PUSH, self._call)).shows)
            if shown[-1] is Shows.KNOWN:
                forms.sort(key=lambda other: other != form)
                return
        probed.guesses.append("the dialect is a guess: the card states no version, and no probe tells 0.1 from 0.2")
        if Shows.UNCLEAR in shown:
            # It crashes on methods that it lacks, so a wrong guess costs a call. With no card of the agent's own
            # to go by, that it knows no later method is the only evidence there is.
            if self._document is None:
                forms.sort(key=lambda other: other != oldest)
            probed.rival = newer if forms[0] == oldest else oldest

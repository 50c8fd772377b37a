"""Finds an agent's card over HTTP, from the agent's address or the card's own."""

from http import HTTPStatus

from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc.generations import V1_0
from a2a_grpc.service import Call
from a2a_grpc.values import digest
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.remote.forms.refusals import TURNED_AWAY
from a2a_grpc_bridge.remote.http.peer import HttpPeer, Tagged

WELL_KNOWN = "/.well-known/"
INDEX_PATH = "/.well-known/agents.json"
"""Where a bridge lists its agents."""
CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
# Where HTTP+JSON 0.3 has it, below the address of the agent or of a host that mounts it.
REST_CARD_PATH = "/v1/card"
USUAL_MOUNT = "/a2a"
# A host of many agents may have one path for all their cards, and choose by one of these. The address ends in the name.
_SELECTORS = ("assistant_id",)
_VERSION = "a2a-version"
_CARD_KEYS = ("skills", "capabilities", "url", "supportedInterfaces", "supported_interfaces")


class NoCardError(e.InvalidAgentResponseError):
    """The host answers, but with no card."""


def card_places(url: URL) -> list[URL]:
    """The likeliest first. All but the last resorts have the address's query."""
    own = url.raw_path
    base = own.rstrip("/")
    if base.endswith(".json"):
        return [url]
    paths = [own] if base.endswith("card") or WELL_KNOWN in own else []
    paths += [base + path for path in CARD_PATHS]
    if base:
        paths.append(own)
        paths.append(base.removesuffix("/v1") + REST_CARD_PATH)
    paths += CARD_PATHS
    if not base.endswith((USUAL_MOUNT, REST_CARD_PATH, "/v1")):
        paths += [base + REST_CARD_PATH, base + USUAL_MOUNT + REST_CARD_PATH]
    paths.append(own)
    places = [url.with_path(path, encoded=True, keep_query=True) for path in dict.fromkeys(paths)]
    name = URL.build(path=base, encoded=True).name
    if name:
        places += [url.with_path(CARD_PATHS[0]).with_query({selector: name}) for selector in _SELECTORS]
    return places


class CardFetcher:
    """Remembers the last card, so that one that has not changed is not sent again."""

    def __init__(self, peer: HttpPeer, url: URL) -> None:
        self._peer = peer
        self._places = card_places(url)
        self._held: dict[str, Tagged] = {}
        """By a digest of the whole request, so that a card is given only for the credentials that got it."""

    async def fetch(self, call: Call) -> tuple[URL, codec.Json]:
        """Returns where the card was found, and its JSON, which must not be changed."""
        refusal: e.A2AError | None = None
        for place in self._places:
            try:
                document = await self._at(place, call)
            except TURNED_AWAY as error:  # A card may be behind it, so it is raised if no other place has one.
                if error.symptom is e.Symptom.BUSY:
                    raise
                refusal = refusal or error
                continue
            if document is not None:
                return place, document
        tried = ", ".join(dict.fromkeys(place.raw_path for place in self._places))
        message = f"the agent has no card at {tried}; give its card's URL, or --card"
        raise refusal or NoCardError(message)

    async def _at(self, place: URL, call: Call) -> codec.Json | None:
        """Asks as 1.0 first, since an agent with several generations gives an older card to a request with none."""
        plain = {name: value for name, value in call.headers.items() if name != _VERSION}
        plain["accept"] = "application/json"
        for headers in (plain | {_VERSION: call.headers.get(_VERSION) or V1_0.version}, plain):
            try:
                return await self._get(place, headers, call)
            except (e.UnavailableError, e.DeadlineExceededError, *TURNED_AWAY):
                raise
            except e.A2AError as error:
                if error.metadata.get(e.HTTP_STATUS) == str(HTTPStatus.NOT_FOUND.value):
                    break
        return None

    async def _get(self, place: URL, headers: dict[str, str], call: Call) -> codec.Json | None:
        key = digest(str(place), *(text for header in sorted(headers.items()) for text in header))
        reply = await self._peer.get(place, headers, call, self._held.get(key))
        document = reply.document
        if type(document) is not dict or document.keys().isdisjoint(_CARD_KEYS):
            return None
        self._held = {key: reply} if reply.etag else {}
        return document

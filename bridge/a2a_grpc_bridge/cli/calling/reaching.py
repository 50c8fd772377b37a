"""From `--agent-card` and the other flags to a connected client."""

import logging
import os
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.request import url2pathname

import grpc
from yarl import URL

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.generations import GENERATIONS, V0_3, V1_0, Generation
from a2a_grpc.limits import Limits
from a2a_grpc.service import Call
from a2a_grpc.transport.client import parse_address
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.cli.calling.failures import Failure, note
from a2a_grpc_bridge.cli.calling.options import Options
from a2a_grpc_bridge.client.connect import TRANSPORTS, Client, card_problems, open_client, transport_names
from a2a_grpc_bridge.files import read_text
from a2a_grpc_bridge.hosts import host_name, is_loopback
from a2a_grpc_bridge.remote.cards.fetching import CardFetcher
from a2a_grpc_bridge.remote.cards.reading import read_card
from a2a_grpc_bridge.remote.discovery import Target
from a2a_grpc_bridge.remote.http.peer import HttpPeer
from a2a_grpc_bridge.remote.urls import exact_url
from a2a_grpc_bridge.security.tls import client_tls

logger = logging.getLogger("a2a_grpc")
_CARD_SECONDS = 30
_NEWEST_FIRST = list(GENERATIONS)
# Any other is JSON-RPC, whose dialects are named for their versions.
_OLDER_DIALECTS = {("GRPC", V0_3): "grpc-0.3", ("HTTP+JSON", V0_3): "http+json-0.3"}


@dataclass
class Located:
    target: Target
    """It has the card, unless the agent was named by its gRPC address."""
    document: codec.Json | None = None
    problems: list[str] = field(default_factory=list)


def place_of(reference: str) -> Path | str:
    if reference.startswith("file:"):
        return Path(url2pathname(URL(reference).raw_path))
    if "://" in reference:
        return reference
    if reference.endswith(".json") or reference.startswith(("/", ".", "~")) or os.path.isfile(reference):
        return Path(os.path.expanduser(reference))
    return f"{'http' if is_loopback(host_name(reference.partition('/')[0])) else 'https'}://{reference}"


def credentials(options: Options, card: t.AgentCard) -> tuple[dict[str, str], dict[str, str]]:
    """The headers and the query parameters to send."""
    headers = options.headers()
    query = {}
    if options.bearer:
        headers["authorization"] = f"Bearer {options.bearer.strip().removeprefix('Bearer ')}"
    key = (options.api_key or "").strip()
    if key:
        schemes = (card.security_schemes[name].api_key_security_scheme for name in sorted(card.security_schemes))
        scheme = next((s for s in schemes if s.name), t.APIKeySecurityScheme(name="x-api-key"))
        if scheme.location == "query":
            query[scheme.name] = key
        elif scheme.location == "cookie":
            headers["cookie"] = "; ".join(filter(None, (headers.get("cookie"), f"{scheme.name}={key}")))
        else:
            headers[scheme.name.lower()] = key
    if not all(text.isascii() and text.isprintable() for text in (options.bearer or "", key)):
        raise e.SetupError("--bearer and --api-key must be printable ASCII")
    return headers, query


async def _fetch(target: Target, options: Options) -> codec.Json:
    peer = HttpPeer(options.max_message_size, target.tls, target.follow)
    plain = options.headers()
    full, _ = credentials(options, t.AgentCard())
    stated = {"a2a-version": options.a2a_version} if options.a2a_version else {}

    async def fetch(headers: dict[str, str]) -> codec.Json:
        call = Call(headers=stated | headers, deadline=time.monotonic() + _CARD_SECONDS)
        return (await CardFetcher(peer, exact_url(target.url)).fetch(call))[1]

    try:
        try:
            return await fetch(plain)
        except (e.UnauthenticatedError, e.PermissionDeniedError):
            if full == plain:
                raise
        return await fetch(full)  # Credentials go to a card's address only if it asks for them.
    except e.InvalidAgentResponseError as error:
        raise Failure("A2ACLI_ERR_CARD_NOT_FOUND", error.message.partition(";")[0], "give the card's own URL") from None
    except e.DeadlineExceededError:
        raise e.UnavailableError(f"the agent did not send its card in {_CARD_SECONDS} s") from None
    finally:
        await peer.close()


def read_card_file(path: Path) -> codec.Json:
    if not os.path.exists(path):
        raise Failure("A2ACLI_ERR_CARD_NOT_FOUND", f"there is no card at {path}")
    try:
        document = codec.loads(read_text(path, "the card").encode())
    except e.SetupError as error:
        raise Failure("A2ACLI_ERR_CARD_INVALID", str(error)) from None
    except ValueError as error:
        raise Failure("A2ACLI_ERR_CARD_INVALID", f"{path} is not JSON: {error}") from None
    if type(document) is not dict:
        raise Failure("A2ACLI_ERR_CARD_INVALID", f"{path} is not a JSON object")
    return document


def _address_in(card: t.AgentCard) -> str:
    """Where a card from a file says that its agent is."""
    for interface in sorted(card.supported_interfaces, key=lambda i: i.protocol_binding.upper() == "GRPC"):
        with suppress(ValueError, e.SetupError):
            if interface.protocol_binding.upper() != "GRPC":
                return Target(url=interface.url).url
            address, secure = parse_address(interface.url)
            return f"{'grpcs' if secure else 'grpc'}://{address}"
    raise Failure("A2ACLI_ERR_CARD_INVALID", "the card gives no address for its agent")


def trust(options: Options) -> tuple[ssl.SSLContext | None, grpc.ChannelCredentials | None]:
    """The TLS settings for HTTP and for gRPC."""
    tls, grpc_tls = client_tls(options.ca, options.cert, options.key)
    if options.insecure:
        exposed = ", so your credentials could be stolen" if options.bearer or options.api_key else ""
        note("warning", f"--insecure: HTTPS certificates are NOT verified{exposed}")
        tls = tls or ssl.create_default_context()
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls, grpc_tls


async def locate(options: Options) -> Located:
    """Finds and reads the card."""
    tls, grpc_tls = trust(options)
    verify = None
    if options.trusted_key:
        from a2a_grpc_bridge.security.signing import TrustedKeys

        verify = TrustedKeys(options.trusted_key).verify
    place = place_of(options.agent_card.strip())

    def at(url: str, follow: bool) -> Target:
        return Target(url=url, follow=follow, tls=tls, grpc_tls=grpc_tls, verify=verify)

    if isinstance(place, str) and place.startswith("grpc"):
        return Located(at(place, False))
    document = read_card_file(place) if isinstance(place, Path) else await _fetch(at(place, options.follow), options)
    try:
        document = verify(document) if verify else document
    except e.InvalidAgentResponseError as error:
        raise Failure("A2ACLI_ERR_CARD_INVALID", error.message) from None
    problems: list[str] = []
    card = read_card(document, problems)
    # A file is the user's own word on where the agent is.
    target = at(_address_in(card), True) if isinstance(place, Path) else at(place, options.follow)
    return Located(replace(target, card=card), document, problems)


def _generation(version: str) -> Generation | None:
    return GENERATIONS.get(".".join(version.strip().split(".")[:2]))


def _demanded(options: Options) -> Generation | None:
    """The generation that the user insists on, if any."""
    if not options.a2a_version:
        return None
    generation = _generation(options.a2a_version)
    if generation is None:
        raise e.VersionNotSupportedError(f"--a2a-version must be one of {', '.join(GENERATIONS)}")
    return generation


def _speaks_newer(client: Client, than: Generation) -> bool:
    return _NEWEST_FIRST.index(client.version) < _NEWEST_FIRST.index(than.version)


def _narrowed(target: Target, generation: Generation, asked: tuple[str, ...], query: dict[str, str]) -> Target:
    """The user's transports and then the card's, among the interfaces for one generation if it has any."""
    if not target.card:
        return target
    card = t.AgentCard.FromString(target.card.SerializeToString())
    listed = target.card.supported_interfaces
    del card.supported_interfaces[:]
    card.supported_interfaces.extend([i for i in listed if _generation(i.protocol_version) is generation] or listed)
    offered = [interface.protocol_binding.upper() for interface in card.supported_interfaces]
    prefer = [name for name in dict.fromkeys((*asked, *offered, *TRANSPORTS)) if name in TRANSPORTS]
    prefer.sort(key=lambda name: name not in offered)
    if query:
        prefer.remove("GRPC")
        target = replace(target, url=str(URL(target.url).update_query(query)))
        for interface in card.supported_interfaces:
            with suppress(ValueError):
                interface.url = str(URL(interface.url).update_query(query))
    return replace(target, card=card, prefer=tuple(prefer))


@asynccontextmanager
async def connected(options: Options, located: Located | None = None) -> AsyncIterator[Client]:
    demanded = _demanded(options)
    asked = transport_names(options.transport or ())
    target = (located or await locate(options)).target
    headers, query = credentials(options, target.card or t.AgentCard())
    target = _narrowed(target, demanded or V1_0, asked, query)
    limits = Limits(max_message_size=options.max_message_size)
    more = {"tenant": options.tenant or "", "extensions": options.extension or ()}
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(open_client(target, lambda: headers, limits, **more))
        if demanded and _speaks_newer(client, demanded):  # Discovery finds the newest that an address speaks.
            older = replace(target, dialect=_OLDER_DIALECTS.get((client.transport, demanded), demanded.version))
            client = await stack.enter_async_context(open_client(older, lambda: headers, limits, **more))
        logger.info("using A2A %s over %s", client.version, client.transport)
        for problem in card_problems(client):
            logger.info("about the card: %s", problem)
        if demanded and _generation(client.version) is not demanded:
            message = f"the agent speaks A2A {client.version}, not {demanded.version}"
            hint = f"pass --a2a-version {client.version}"
            raise Failure("VersionNotSupportedError", message, hint, e.VersionNotSupportedError.code)
        if asked and client.transport not in asked:
            note("warning", f"{' or '.join(asked)} is not available, so {client.transport} is used")
        yield client

"""Where an agent may be: the interfaces that its card lists, and then the likely mistakes in that list."""

from dataclasses import dataclass, replace
from urllib.parse import unquote

from yarl import URL

from a2a_grpc import types as t
from a2a_grpc.generations import GENERATIONS, V1_0, Generation
from a2a_grpc.transport.client import parse_address
from a2a_grpc_bridge.hosts import is_loopback
from a2a_grpc_bridge.remote.bindings import BINDINGS, DIALECTS
from a2a_grpc_bridge.remote.bindings.base import Binding
from a2a_grpc_bridge.remote.cards.fetching import REST_CARD_PATH, USUAL_MOUNT, WELL_KNOWN
from a2a_grpc_bridge.remote.finding.target import Target
from a2a_grpc_bridge.remote.urls import exact_url

# A card may be anyone's, and each address costs probes.
MAX_INTERFACES = 16


@dataclass(frozen=True)
class Site:
    """A binding at an address."""

    binding: Binding
    url: URL
    version: str
    """As the card claims it."""
    tenant: str
    listed: bool
    """The card or the user named it. Otherwise it is our guess."""

    @property
    def claimed(self) -> Generation | None:
        major, _, rest = self.version.removeprefix("v").partition(".")
        return V1_0 if major == "1" else GENERATIONS.get(f"{major}.{rest.partition('.')[0]}")


def sites_of(target: Target, card: t.AgentCard, card_url: URL | None, version: str, problems: list[str]) -> list[Site]:
    """Likeliest first. `version` is what is claimed for an address that the card does not list."""
    given = exact_url(target.url)
    if target.is_grpc:
        binding = next(binding for binding in BINDINGS.values() if not binding.over_http)
        tenants = (i.tenant for i in card.supported_interfaces if i.protocol_binding.upper() == binding.name)
        return [Site(binding, given, version, next(tenants, ""), listed=True)]
    allowed = (DIALECTS[target.dialect].binding,) if target.dialect else target.prefer or tuple(BINDINGS)
    home = _above_card(card_url or given)
    if home.raw_path == given.raw_path.rstrip("/"):
        home = given
    sites: dict[tuple[str, str], Site] = {}

    def add(site: Site) -> None:
        key = (site.binding.name, str(site.url))
        if site.binding.name in allowed and not _is_covered(site, sites.get(key)):
            sites[key] = site

    for interface in _in_order(card, target.prefer)[:MAX_INTERFACES]:
        binding = BINDINGS[interface.protocol_binding.upper()]
        if binding.name not in allowed and not binding.over_http:
            continue
        try:
            urls = _addresses(binding, interface.url, home, target.follow, problems)
        except ValueError as error:
            problems.append(f"its {binding.name} address is not used: {error}")
            continue
        for url in urls:
            if binding.name in allowed:
                add(Site(binding, url, interface.protocol_version, interface.tenant, listed=True))
            elif target.dialect:  # The user knows the binding better than the card does.
                add(Site(BINDINGS[allowed[0]], url, "", interface.tenant, listed=False))
    # Cards are often wrong about the path, and one from before 1.0 that names no transport claims JSON-RPC.
    listed = [site for site in sites.values() if site.binding.over_http]
    for binding in (binding for binding in BINDINGS.values() if binding.over_http):
        alike = next((site for site in listed if site.binding is binding), None)
        for url in (_above_card(given), home, *(site.url for site in listed)):
            add(Site(binding, url, alike.version if alike else version, alike.tenant if alike else "", listed=False))
    # A card may name only the host, though its agent is mounted below that.
    for site in [site for site in sites.values() if site.binding.over_http and site.url.raw_path == "/"]:
        add(replace(site, url=site.url.with_path(USUAL_MOUNT, keep_query=True), listed=False))
    return list(sites.values())


def _is_covered(site: Site, earlier: Site | None) -> bool:
    """An address that is listed for several versions is used with the newest, and so with that one's tenant."""
    if earlier is None:
        return False
    return not site.listed or site.claimed is not V1_0 or earlier.claimed is V1_0


def _in_order(card: t.AgentCard, prefer: tuple[str, ...] | None) -> list[t.AgentInterface]:
    known = [interface for interface in card.supported_interfaces if interface.protocol_binding.upper() in BINDINGS]
    if not prefer:
        return known
    ranks = {name: rank for rank, name in enumerate(prefer)}

    def rank(interface: t.AgentInterface) -> tuple[bool, int]:
        is_current = interface.protocol_version.partition(".")[0] == "1"
        return not is_current, ranks.get(interface.protocol_binding.upper(), len(ranks))

    return sorted(known, key=rank)


def _above_card(url: URL) -> URL:
    """The agent's own URL, if this one is its card's."""
    path = url.raw_path
    if WELL_KNOWN in path:
        path = path.partition(WELL_KNOWN)[0]
    elif path.endswith(".json"):
        path = path.rpartition("/")[0]
    return url.with_path(path.removesuffix(REST_CARD_PATH) or "/", encoded=True, keep_query=True)


def _addresses(binding: Binding, named: str, home: URL, follow: bool, problems: list[str]) -> list[URL]:
    if not binding.over_http:
        return [_grpc_address(named, home, follow)]
    url = home.join(exact_url(named))
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("it is not an HTTP URL")
    is_elsewhere = url.origin() != home.origin()
    if is_elsewhere and follow:
        return [url]
    if is_elsewhere:
        problems.append(f"it names {url.origin()}; {home.origin()} is called instead, unless you pass --follow")
    path = home.raw_path if unquote(url.raw_path) == unquote(home.raw_path) else url.raw_path
    here = URL(f"{home.origin()}{path}{_merged_query(url, home)}", encoded=True)
    # Behind a gateway, an agent knows only its inner path, and that path may be another agent's out here.
    is_inner = is_elsewhere and not path.startswith(home.raw_path.rstrip("/"))
    return [home, here] if is_inner else [here]


def _merged_query(named: URL, given: URL) -> str:
    """The query that the user gave, and then whatever else the card's address has."""
    pairs = given.raw_query_string.split("&") if given.raw_query_string else []
    names = {pair.partition("=")[0] for pair in pairs}
    if named.raw_query_string:
        pairs += [pair for pair in named.raw_query_string.split("&") if pair.partition("=")[0] not in names]
    return "?" + "&".join(pairs) if pairs else ""


def _grpc_address(named: str, home: URL, follow: bool) -> URL:
    address, secure = parse_address(named)
    scheme = "grpcs" if secure or home.scheme == "https" else "grpc"
    url = URL(f"{scheme}://{address}")
    if url.host in ("0.0.0.0", "::") or (is_loopback(url.host or "") and is_loopback(home.host or "")):
        return url.with_host(home.host or "")
    if url.host != home.host and not follow:
        raise ValueError(f"it is on another host, {url.host}; allow that with --follow")
    return url

"""Chooses among an agent's sites: the first that answers, without waiting for ever on one that stays silent."""

import asyncio
from dataclasses import dataclass

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc_bridge.remote.finding.addresses import Site
from a2a_grpc_bridge.remote.finding.probing import Probed, Prober, Standing
from a2a_grpc_bridge.remote.forms.form import Form

# How long a site has to itself, before the next is probed beside it.
HEAD_START_SECONDS = 3.0
_Probe = asyncio.Task[list[Probed]]


@dataclass(frozen=True)
class Choice:
    best: Probed
    forms: list[Form]
    """All that are still plausible, likeliest first."""


async def choose(sites: list[Site], prober: Prober, call: s.Call, problems: list[str]) -> Choice:
    """Raises the first site's failure if the agent is at none."""
    probes: dict[Site, _Probe] = {}
    try:
        for site in sites:
            if _settled(probes) or (not site.listed and any(_has(probe, Standing.ALIVE) for probe in probes.values())):
                break
            probe = probes[site] = asyncio.create_task(prober.probe(site))
            await _wait(probes, probe, min(HEAD_START_SECONDS, (call.remaining() or 0) / 2))
        for probe in probes.values():
            await _wait(probes, probe, None)
        return _choice(sites, probes, prober, problems)
    finally:
        for probe in probes.values():
            if not probe.cancel() and not probe.cancelled():
                probe.exception()  # Those that were passed over have failed unseen.


async def _wait(probes: dict[Site, _Probe], wanted: _Probe, seconds: float | None) -> None:
    """Until this probe ends, or any settles the matter. Each probe ends by its call's deadline."""
    try:
        async with asyncio.timeout(seconds):
            while not (wanted.done() or _settled(probes)):
                running = [probe for probe in probes.values() if not probe.done()]
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
    except TimeoutError:
        return


def _results(probe: _Probe) -> list[Probed]:
    return probe.result() if probe.done() and not probe.exception() else []


def _has(probe: _Probe, standing: Standing) -> bool:
    return any(probed.standing is standing for probed in _results(probe))


def _settled(probes: dict[Site, _Probe]) -> Probed | None:
    """A slow site gives way to one that the card lists too, and not to a guess or a refusal."""
    waiting = False
    for site, probe in probes.items():
        if _has(probe, Standing.CONFIRMED) and (site.listed or not waiting):
            return probe.result()[0]
        if _has(probe, Standing.TURNED_AWAY) and not waiting:
            return probe.result()[0]
        waiting = waiting or not probe.done()
    return None


def _choice(sites: list[Site], probes: dict[Site, _Probe], prober: Prober, problems: list[str]) -> Choice:
    settled = _settled(probes)
    failures = []
    for site, probe in probes.items():
        if settled and site == settled.site:
            break
        error = probe.exception() if probe.done() else e.DeadlineExceededError("it stays silent")
        if error and not isinstance(error, e.A2AError):
            raise error
        if error:
            failures.append(error)
        if site.listed and (error or settled):
            why = error or "it does not take a read of a task"
            problems.append(f"its {site.binding.name} interface does not answer: {why}")
    if settled and settled.standing is Standing.CONFIRMED:
        return Choice(settled, settled.forms)
    found = [probed for probe in probes.values() for probed in _results(probe)]
    found.sort(key=lambda probed: (probed.standing is Standing.POSSIBLE, not probed.site.listed))
    # A guess that nothing speaks for must not hide that the agent is down, or is no agent.
    if not found or (failures and found[0].standing is Standing.POSSIBLE and not found[0].site.listed):
        raise failures[0] if failures else e.InvalidAgentResponseError("the card lists no interface that can be called")
    forms = [form for probed in found for form in probed.forms]
    forms += [form for site in sites if site not in probes for form in prober.unprobed(site)]
    return Choice(found[0], forms)

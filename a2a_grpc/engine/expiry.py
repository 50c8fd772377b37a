"""Deletes finished tasks after `retention`, and fails waiting ones after `waiting_timeout`, by each agent's rules."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from a2a_grpc.engine.agent import Agent
from a2a_grpc.engine.logs.registry import Logs
from a2a_grpc.engine.logs.task_log import TaskLog
from a2a_grpc.engine.rules import Rules
from a2a_grpc.errors import InternalError
from a2a_grpc.store.base import ALL_AGENTS, NEVER, Agents, Key
from a2a_grpc.task.states import WAITING

_FULL_SWEEP_SECONDS = 600
_SWEEP_OVERLAP = 60_000_000
"""Microseconds. A task is stored a little after its timestamp."""
_UNANSWERED_AT_ONCE = 1000
_LONGEST_PAUSE = 60
_LOOKS_IN_A_TIMEOUT = 20


def _ago(seconds: float) -> int:
    return int(max(time.time() - seconds, 0) * 1e6)


class Expiry:
    def __init__(self, agent: Agent, logs: Logs, give_up: Callable[[TaskLog, float], Awaitable[None]]) -> None:
        """`give_up` ends a task that has waited for so many seconds."""
        self._agent = agent
        self._logs = logs
        self._give_up = give_up
        self.set_rules(Rules(), {})

    def set_rules(self, server: Rules, agents: Mapping[str, Rules]) -> None:
        self._server = server
        self._agents = dict(agents)
        self._swept: dict[Agents, int] = {}
        """How far each group's tasks have been deleted."""
        self._last_full_sweep = time.monotonic()
        self._next_look: dict[float, float] = {}
        """For each waiting timeout."""

    def _retentions(self) -> dict[Agents, float]:
        groups: defaultdict[float | None, set[str]] = defaultdict(set)
        for name, rules in self._agents.items():
            if rules.retention != self._server.retention:
                groups[rules.retention].add(name)
        retentions = {Agents(frozenset(names), only=True): seconds for seconds, names in groups.items()}
        the_rest = Agents(frozenset().union(*groups.values()), only=False)
        retentions[the_rest] = self._server.retention
        return {agents: seconds for agents, seconds in retentions.items() if seconds}

    async def purge(self) -> None:
        """A sweep for some agents passes over the others' tasks, so most go on from where the last one ended."""
        if time.monotonic() - self._last_full_sweep > _FULL_SWEEP_SECONDS:
            self._last_full_sweep = time.monotonic()
            self._swept.clear()  # Tasks that webhooks had kept may be free to go.
        for agents, seconds in self._retentions().items():
            before = _ago(seconds)
            await self._logs.purge(before, agents, since=self._swept.get(agents, -NEVER))
            if agents != ALL_AGENTS:
                self._swept[agents] = before - _SWEEP_OVERLAP

    def _waiting_timeouts(self) -> dict[float, Agents]:
        """The tasks of an agent that only other replicas have are left to them."""
        groups: defaultdict[float, set[str]] = defaultdict(set)
        for name in {"", *self._agent.names()}:
            seconds = self._agents.get(name, self._server).waiting_timeout or self._agent.waiting_timeout
            if seconds:
                groups[seconds].add(name)
        return {seconds: Agents(frozenset(names), only=True) for seconds, names in groups.items()}

    async def end_unanswered(self) -> None:
        for seconds, agents in self._waiting_timeouts().items():
            if time.monotonic() < self._next_look.get(seconds, 0):
                continue
            overdue = dict(await self._logs.store.unanswered(_ago(seconds), agents, _UNANSWERED_AT_ONCE))
            await self._logs.in_batches(partial(self._end, seconds), overdue)
            if len(overdue) < _UNANSWERED_AT_ONCE:
                self._next_look[seconds] = time.monotonic() + min(seconds / _LOOKS_IN_A_TIMEOUT, _LONGEST_PAUSE)

    async def _end(self, seconds: float, key: Key, version: int) -> None:
        try:
            log = await self._logs.find(key)
        except InternalError:
            return  # It is damaged, and is left as it is.
        if log.version == version and log.fold.state in WAITING:
            await self._give_up(log, seconds)

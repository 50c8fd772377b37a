"""Takes on the running tasks that nothing runs any more: resumes each if its agent can, and else fails it."""

import time
from typing import NamedTuple

from google.protobuf.message import DecodeError

from a2a_grpc import types as t
from a2a_grpc.engine.agent import Agent
from a2a_grpc.engine.logs.reading import Reader
from a2a_grpc.engine.logs.registry import Logs
from a2a_grpc.engine.logs.task_log import TaskLog
from a2a_grpc.engine.running.resuming import MAX_TRIES, TRIES, Beginning, read_beginning
from a2a_grpc.engine.running.run import Run
from a2a_grpc.engine.running.runner import Runner
from a2a_grpc.engine.turn import Turn
from a2a_grpc.errors import InternalError
from a2a_grpc.guard import account_of
from a2a_grpc.service import Call, Caller
from a2a_grpc.store.base import Entry, Key
from a2a_grpc.task.failures import Failure
from a2a_grpc.task.states import RUNNING


def owners_call(log: TaskLog, agent: str) -> Call:
    """For what the server does in the name of a task's owner. It has no credentials."""
    origin = log.origin
    if origin and origin.caller_name:
        caller = Caller(origin.caller_name, frozenset(origin.caller_scopes.split()), origin.caller_scheme)
        return Call(caller=caller, agent=agent)
    return Call(agent=agent)


class _Stranger(NamedTuple):
    """An orphan whose agent we do not have."""

    tenant: str
    version: int
    since: float


class Adoption:
    def __init__(self, agent: Agent, logs: Logs, runner: Runner, reader: Reader) -> None:
        self._agent = agent
        self._logs = logs
        self._runner = runner
        self._reader = reader
        self._strangers: dict[Key, _Stranger] = {}
        """They wait for a process that has their agent, for as long as a turn may take."""

    async def adopt_orphans(self, *, recheck: bool) -> None:
        orphans = await self._logs.orphans(recheck=recheck, with_strangers=bool(self._strangers))
        for key, stranger in list(self._strangers.items()):
            is_gone = recheck and key not in orphans
            if is_gone or orphans.get(key, stranger.version) != stranger.version:
                del self._strangers[key]
        due = {key: version for key, version in orphans.items() if not self._is_left_to_others(key)}
        try:
            await self._logs.in_batches(self._adopt, due)
        except Exception:
            self._logs.note_stranded()
            raise

    def _is_left_to_others(self, key: Key) -> bool:
        stranger = self._strangers.get(key)
        if stranger is None or self._knows(stranger.tenant):
            return False
        return time.monotonic() - stranger.since < self._runner.turn_timeout

    def _knows(self, tenant: str) -> bool:
        return self._agent.name_for(tenant) in self._agent.names()

    async def _adopt(self, key: Key, version: int) -> None:
        try:
            log = await self._logs.find(key)
        except InternalError:
            return  # It is damaged, and is left as it is.
        beginning = await self._beginning(log)
        if log.error or log.version != version or log.fold.state not in RUNNING:
            return
        if self._knows(log.tenant):
            self._strangers.pop(key, None)
            self._resume_or_fail(log, beginning)
        elif self._strangers.pop(key, None):
            self._runner.fail(log, Failure.UNKNOWN_AGENT)
        else:
            self._strangers[key] = _Stranger(log.tenant, version, time.monotonic())

    async def _beginning(self, log: TaskLog) -> Beginning | None:
        """None if it was not stored whole."""
        task = log.fold.task
        if not self._agent.resume:
            # A relay picks the work up where it goes on, and needs no message.
            message = t.Message(task_id=task.id, context_id=task.context_id)
            request = t.SendMessageRequest(tenant=log.tenant, message=message)
            return Beginning(request, owners_call(log, self._agent.name_for(log.tenant)))
        try:
            return read_beginning(await log.load_entry(Entry.REQUEST), task)
        except (ValueError, LookupError, DecodeError):
            return None

    def _resume_or_fail(self, log: TaskLog, beginning: Beginning | None) -> None:
        executor = self._agent.resumer(log.notes)
        if not (executor and beginning):
            self._runner.fail(log, Failure.RESTART)
        elif int(log.notes.get(TRIES, 0)) >= MAX_TRIES:
            self._runner.fail(log, Failure.TOO_MANY_TRIES, MAX_TRIES)
        else:
            log.mark()  # The replica that wins this write has the lease.
            log.fold.answered = beginning.answering
            account = account_of(beginning.call) or f"resumed {log.key[0]}"
            run = Run(self._reader, log, account, self._agent.name_for(log.tenant))
            run.resumed = True
            turn = Turn(run, beginning.request, beginning.call)
            self._runner.start(turn, executor, contested=True, weight=beginning.request.ByteSize())

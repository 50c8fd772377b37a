"""Reads the configuration again, and brings in all of it or none."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.app.changes import contents, hold_back
from a2a_grpc_bridge.app.listening import Listening, check_listeners
from a2a_grpc_bridge.app.plan import Plan, make_plan
from a2a_grpc_bridge.observe.logs import set_log_level
from a2a_grpc_bridge.security.tls import ServerTls
from a2a_grpc_bridge.settings import Settings, misspelled_variables

logger = logging.getLogger("a2a_grpc")


@dataclass(frozen=True)
class _Reading:
    plan: Plan
    tls: ServerTls | None
    held_back: list[str]


def _agents_changed(before: Plan, after: Plan) -> str:
    old = before.settings.agents
    new = after.settings.agents
    kept = [name for name in new if name in old]
    changes = {
        "added": [name for name in new if name not in old],
        "changed": [name for name in kept if new[name] != old[name] or after.routes[name] is not before.routes[name]],
        "removed": [name for name in old if name not in new],
    }
    return "".join(f"; {verb} {', '.join(names)}" for verb, names in changes.items() if names)


class Reloader:
    def __init__(self, listening: Listening, read_settings: Callable[[], Settings]) -> None:
        """`read_settings` merges the file with the variables and flags that the server started with."""
        self._listening = listening
        self._parts = listening.parts
        self._read_settings = read_settings
        self._card = contents(self._parts.plan.settings.card)

    async def keep_reloading(self, wanted: asyncio.Event) -> None:
        """However often it is asked for during a reload, one more follows."""
        while await wanted.wait():
            wanted.clear()
            try:
                await self.reload()
            except Exception:
                logger.exception("the reload failed part of the way through")  # A later one must still be heard.

    async def reload(self) -> None:
        before = self._parts.plan
        try:
            reading = await asyncio.to_thread(self._read, before)  # Calls go on meanwhile.
            self._parts.backend.audit.open(reading.plan.settings.audit_log)
        except Exception as error:
            unexpected = None if isinstance(error, SetupError) else error
            logger.error("the reload failed, and nothing has changed: %s", error, exc_info=unexpected)
            with suppress(SetupError):  # The signal may have come from logrotate.
                self._parts.backend.audit.open(before.settings.audit_log)
            return
        plan = reading.plan
        self._parts.take_up(plan)
        if self._listening.tls and reading.tls:
            self._listening.tls.current = reading.tls
        if plan.settings.log_level != before.settings.log_level:
            set_log_level(plan.settings.log_level)
        for option in reading.held_back:
            logger.warning("%s has changed, which needs a restart; until then it stays as it was", option)
        for doubt in (*plan.doubts, *misspelled_variables(plan.settings)):
            logger.warning("%s", doubt)
        logger.info("reloaded the configuration%s", _agents_changed(before, plan))

    def _read(self, before: Plan) -> _Reading:
        bridging = before.agent is None
        settings, held_back = hold_back(before.settings, self._read_settings(), bridging)
        plan = make_plan(before.agent, settings, before)
        if not bridging and "card" not in held_back and contents(settings.card) != self._card:
            held_back.append("card")
        return _Reading(plan, check_listeners(plan), held_back)

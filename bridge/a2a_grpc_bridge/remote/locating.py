"""Keeps track of where an agent is and what it speaks, and looks again when there is doubt."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.service import Call
from a2a_grpc.skills.extensions import HINTS_URI, SCHEMAS_URI
from a2a_grpc_bridge.remote.credentials.rules import HeaderRules, OwnRefusedError
from a2a_grpc_bridge.remote.discovery import Discovery, Found
from a2a_grpc_bridge.remote.finding.probing import Standing
from a2a_grpc_bridge.remote.forms.refusals import SHUT_OUT

logger = logging.getLogger("a2a_grpc")
_SHOWN_OF_A_PRIVATE_CARD = ("capabilities", "security_schemes", "security_requirements")
_STALE = "the agent refuses the bridge's own credentials; see upstream_headers and upstream_token_url"
_WARNING_SECONDS = 60


class Locator:
    """A look with our own credentials is shared by all who wait for it, and gives the card that all may see.

    A look with a caller's credentials is that caller's alone, and so is its refusal and the card that it reads.
    """

    def __init__(self, discovery: Discovery, headers: HeaderRules, on_card_fetch: Callable[[float], None]) -> None:
        self.found: Found | None = None
        self.doubt = asyncio.Event()
        """Set while the agent may be down, or may have come back as something else."""
        self.on_look: Callable[[bool, str], None] = lambda ready, why: None
        self._discovery = discovery
        self._headers = headers
        self._on_card_fetch = on_card_fetch
        self._public_card: t.AgentCard | None = None
        self._finding: asyncio.Task[Found] | None = None
        self._unproven = True
        """No probe has got through since the last doubt."""
        self._tried_in_vain = ""
        self._warn_after = -math.inf

    def doubt_it(self) -> None:
        self.doubt.set()
        self._unproven = True
        self._tried_in_vain = ""

    async def note_locked_out(self) -> None:
        """A call was refused for our own credentials. Only a look decides readiness, so that no caller can."""
        if self.doubt.is_set():
            return
        with suppress(e.A2AError):
            await self.find()
        if not self.doubt.is_set() and time.monotonic() >= self._warn_after:
            self._warn_after = time.monotonic() + _WARNING_SECONDS
            logger.warning("%s", _STALE)

    async def find(self) -> Found:
        """Reads the card and probes the agent."""
        if self._finding is None or self._finding.done():
            self._finding = asyncio.create_task(self._find())
            self._finding.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._finding)

    async def _find(self) -> Found:
        own = None
        try:
            own = await self._headers.own()
            found = await self._look_as_ourselves(own)
        except e.A2AError as error:
            if self._headers.stands_between and self._is_our_fault(error):
                self._report(False, _STALE)
                raise OwnRefusedError from None
            if own is not None and isinstance(error, SHUT_OUT):
                self._public_card = None
                self._report(True, "the agent shows its card only to callers with credentials")
                raise
            self._report(False, str(error))
            if isinstance(error, e.DeadlineExceededError):
                raise e.UnavailableError(error.message) from None
            raise
        self._public_card = found.card
        return self._adopt(found, is_locked_out=self._is_our_fault(found.probe_error))

    def _is_our_fault(self, error: e.A2AError | None) -> bool:
        # An agent that is told who calls may refuse every request that names nobody, as ours here do.
        has_got_in = self.found is not None and self.found.probed.standing is not Standing.TURNED_AWAY
        if self._headers.names_callers and not has_got_in:
            return False
        return self._headers.are_own_refused(error, Call())

    async def _look_as_ourselves(self, own: Mapping[str, str]) -> Found:
        """Looks once more if our token is refused and a new one can be had."""
        try:
            found = await self._look(own)
            self._headers.learn(found.card)
            if not (self._is_our_fault(found.probe_error) and self._headers.renew(own)):
                return found
        except e.UnauthenticatedError as error:
            if not (self._is_our_fault(error) and self._headers.renew(own)):
                raise
        return await self._look(await self._headers.own())

    async def _look(self, headers: Mapping[str, str]) -> Found:
        began = time.monotonic()
        found = await self._discovery.find(Call(headers=headers))
        self._on_card_fetch(time.monotonic() - began)
        return found

    def _adopt(self, found: Found, is_locked_out: bool = False) -> Found:
        self._headers.learn(found.card)
        self._unproven = not found.confirmed
        self.found = found
        if is_locked_out:
            self._report(False, _STALE)
        else:
            self._report(True, f"the agent {found.card.name!r} speaks {found.dialect}")
        return found

    def _report(self, ready: bool, why: str) -> None:
        if ready:
            self.doubt.clear()
        else:
            self.doubt_it()
        self.on_look(ready, why)

    async def known(self, call: Call) -> Found:
        """The agent as last found. If there is doubt, it is looked for now."""
        if self.found and not self._unproven:
            return self.found
        try:
            await self._look_again(call)
        except (e.UnavailableError, *SHUT_OUT):
            if self.found is None:
                raise
        assert self.found
        return self.found

    async def _look_again(self, call: Call) -> None:
        try:
            if self.found is None or self.doubt.is_set():
                await self.find()
        except SHUT_OUT:
            if not self._headers.callers(call):
                raise
        fingerprint = self._headers.fingerprint(call)
        if fingerprint and self._unproven and fingerprint != self._tried_in_vain:
            try:
                self._adopt(await self._look(self._headers.callers(call) | await self._headers.own()))
            except e.DeadlineExceededError as error:
                raise e.UnavailableError(error.message) from None
            self._tried_in_vain = fingerprint

    async def card(self) -> t.AgentCard:
        """What anyone may see. Of a card that needs credentials, that is only how to present them."""
        found = self.found or await self.find()
        if self._public_card is not None:
            return self._public_card
        shown = t.AgentCard(**{name: getattr(found.card, name) for name in _SHOWN_OF_A_PRIVATE_CARD})
        for extension in shown.capabilities.extensions:
            if extension.uri in (SCHEMAS_URI, HINTS_URI):
                extension.ClearField("params")  # They describe its skills.
        return shown

    async def check_reader(self, call: Call) -> None:
        """Raises unless the card is public, or the agent shows it to this caller."""
        if self._public_card is not None:
            return
        credentials = self._headers.callers(call)
        if not credentials:
            raise e.UnauthenticatedError("the agent shows its card only to callers with credentials")
        await self._look(credentials | await self._headers.own())

    def stop(self) -> None:
        if self._finding:
            self._finding.cancel()

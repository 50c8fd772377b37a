"""One remote agent as an `A2AService`: found when it comes up, repaired, and watched."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import aclosing, suppress
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.limits import Limits
from a2a_grpc.task.states import State
from a2a_grpc.values import digest
from a2a_grpc_bridge.remote.discovery import Discovery, Found, Target
from a2a_grpc_bridge.remote.repairs.service import Repaired

logger = logging.getLogger("a2a_grpc")
Credentials = Callable[[], Mapping[str, str] | Awaitable[Mapping[str, str]]]
"""Returns the headers for one call, on any transport."""
_ALWAYS_PASSED = (
    "traceparent",
    "tracestate",
    "baggage",
    "x-trace-id",
    "x-task-id",
    "x-request-id",
    "idempotency-key",
)
_USUAL_CREDENTIALS = ("authorization", "x-api-key")
_NEVER_PASSED = {
    "host",
    "content-length",
    "content-type",
    "content-encoding",
    "transfer-encoding",
    "connection",
}


def _header_of(scheme: t.SecurityScheme) -> str:
    """The header that meets a scheme. A client certificate or a query parameter cannot be passed on."""
    if scheme.HasField("api_key_security_scheme"):
        key = scheme.api_key_security_scheme
        return {"header": key.name.lower(), "cookie": "cookie"}.get(key.location, "")
    return "" if scheme.HasField("mtls_security_scheme") else "authorization"


class Upstream(s.Dispatcher):
    def __init__(
        self,
        target: Target,
        limits: Limits,
        *,
        credentials: Credentials | None = None,
        forward: Collection[str] = (),
        pass_credentials: bool = True,
        on_outcome: Callable[[State, float | None], None] = lambda state, seconds: None,
        on_card_fetch: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        """Of a call's headers, only those for tracing, its credentials and those in `forward` are passed on."""
        self.found: Found | None = None
        self.ready = False
        self.on_ready: Callable[[], object] = lambda: None
        """Called when `ready` changes."""
        self.verify = target.verify
        self._discovery = Discovery(target, limits)
        self._limits = limits
        self._credentials = credentials
        self._pass_credentials = pass_credentials
        self._secrets = sorted({*(_USUAL_CREDENTIALS if pass_credentials else ()), *map(str.lower, forward)})
        self._card_is_private = False
        self._said = ""
        self._supplied: Collection[str] = ()
        self._on_outcome = on_outcome
        self._on_card_fetch = on_card_fetch
        self._services: list[Repaired] = []
        self._finding: asyncio.Task[Found] | None = None
        self._watching: asyncio.Task[None] | None = None
        self._doubt = asyncio.Event()

    async def find(self, headers: Mapping[str, str] | None = None) -> Found:
        """Reads the card and probes the agent. Calls that arrive meanwhile share the one attempt."""
        if self._finding is None or self._finding.done():
            self._finding = asyncio.create_task(self._find(headers or {}))
            self._finding.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._finding)

    async def _find(self, headers: Mapping[str, str]) -> Found:
        began = asyncio.get_running_loop().time()
        try:
            own = await self._own_headers()
        except e.A2AError as error:
            self._set_ready(False, str(error))
            raise
        try:
            found = await self._discovery.find(s.Call(headers={**headers, **own}))
        except (e.UnauthenticatedError, e.PermissionDeniedError):
            self._card_is_private = True
            self._set_ready(True, "the agent shows its card only to callers with credentials")
            raise
        except e.A2AError as error:
            self._set_ready(False, str(error))
            raise (e.UnavailableError(error.message) if isinstance(error, e.DeadlineExceededError) else error) from None
        self._on_card_fetch(asyncio.get_running_loop().time() - began)
        self._card_is_private &= bool(headers)
        old = self.found
        if old and old.confirmed and not found.confirmed:
            old.card, found = found.card, old  # A caller's credentials showed more than our probes can.
        elif not old or (old.dialect, old.address, old.habits) != (
            found.dialect,
            found.address,
            found.habits,
        ):
            self._services.append(Repaired(found.client, found.habits, self._limits, self._on_outcome))
        if self._pass_credentials:
            declared = filter(None, map(_header_of, found.card.security_schemes.values()))
            self._secrets = sorted({*self._secrets, *declared} - _NEVER_PASSED)
        self.found = found
        self._set_ready(True, f"the agent {found.card.name!r} speaks {found.dialect}")
        return found

    def _set_ready(self, ready: bool, why: str) -> None:
        if self._watching and why != self._said:
            self._said = why
            logger.log(logging.INFO if ready else logging.WARNING, "%s", why)
        if ready:
            self._doubt.clear()
        else:
            self._doubt.set()
        changed, self.ready = ready != self.ready, ready
        if changed:
            self.on_ready()

    def watch(self, interval: float) -> None:
        """Keeps the card and `ready` fresh in the background."""

        async def run() -> None:
            pause = 0.1
            while True:
                with suppress(e.A2AError):
                    await self.find()
                pause = 0.1 if self.ready else min(pause * 2, 2, interval)
                await asyncio.sleep(pause)
                with suppress(TimeoutError):
                    async with asyncio.timeout(interval):
                        await self._doubt.wait()

        self._watching = asyncio.create_task(run())

    async def card(self) -> t.AgentCard:
        """What anyone may see. Of a card that needs credentials, that is only how to present them."""
        card = (self.found or await self.find()).card
        if self._card_is_private:
            shown = ("capabilities", "security_schemes", "security_requirements")
            return t.AgentCard(**{name: getattr(card, name) for name in shown})
        return card

    async def _own_headers(self) -> Mapping[str, str]:
        headers = self._credentials() if self._credentials else {}
        headers = await headers if inspect.isawaitable(headers) else headers
        self._supplied = lowered = {name.lower(): value for name, value in headers.items()}
        return lowered

    def passes(self, scheme: t.SecurityScheme) -> bool:
        """Whether it is a caller's own credentials that meet this scheme of the agent's."""
        return (header := _header_of(scheme)) in self._secrets and header not in self._supplied

    async def known(self, call: s.Call) -> Found:
        """The agent as last found. If there is doubt, it is looked for now, with this caller's credentials."""
        found = self.found
        if not found or not found.confirmed or self._doubt.is_set():
            try:
                found = await self.find({name: call.headers[name] for name in self._secrets if name in call.headers})
            except e.UnavailableError:
                if not found:
                    raise
        return found

    def fingerprint(self, call: s.Call) -> str:
        """Names the credentials that a call passes upstream, without holding them."""
        given = [text for name in self._secrets if name in call.headers for text in (name, call.headers[name])]
        return f"forwarded:{digest(*given)}" if given else ""

    async def _prepare(self, operation: s.AnyOperation, request: Any, call: s.Call) -> tuple[Repaired, s.Call]:
        given, found = call.headers, await self.known(call)
        headers = {name: given[name] for name in (*_ALWAYS_PASSED, *self._secrets) if name in given}
        if self._credentials:
            headers |= await self._own_headers()
        capabilities = found.card.capabilities
        if not capabilities.push_notifications and (
            operation in s.PUSH_OPERATIONS
            or (
                operation.request is t.SendMessageRequest
                and request.configuration.HasField("task_push_notification_config")
            )
        ):
            raise e.PushNotificationNotSupportedError("the agent sends no webhooks; a bridge with --store does")
        if operation is s.EXTENDED_CARD and not capabilities.extended_agent_card:
            raise e.UnsupportedOperationError("the agent has no extended card")
        if request.tenant and not found.generation.has_tenants:
            raise e.InvalidParamsError.at("tenant", "cannot be passed to an agent older than A2A 1.0")
        request.tenant = found.tenant or request.tenant
        name = self.fingerprint(call)
        caller = s.Caller(name) if name else call.caller
        return self._services[-1], s.Call(
            headers=headers,
            deadline=call.deadline,
            extensions=call.extensions,
            caller=caller,
            new_task_id=call.new_task_id,
        )

    def _explain(self, operation: s.AnyOperation, error: e.A2AError) -> e.A2AError:
        if isinstance(error, e.UnavailableError | e.MethodNotFoundError | e.VersionNotSupportedError):
            self._doubt.set()  # It may be down, or have come back as something else.
        if isinstance(error, e.MethodNotFoundError):
            kind = (
                e.PushNotificationNotSupportedError if operation in s.PUSH_OPERATIONS else e.UnsupportedOperationError
            )
            return kind(f"the agent does not have {operation.name}")
        return error

    async def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        service, passed = await self._prepare(operation, request, call)
        try:
            response = await service.unary(operation, request, passed)
        except e.A2AError as error:
            raise self._explain(operation, error) from None
        call.activated = passed.activated
        return response

    async def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        service, passed = await self._prepare(operation, request, call)
        try:
            async with aclosing(service.stream(operation, request, passed)) as events:
                async for event in events:
                    call.activated = passed.activated
                    yield event
        except e.A2AError as error:
            raise self._explain(operation, error) from None

    async def close(self, grace: float = 0) -> None:
        for task in filter(None, (self._watching, self._finding)):
            task.cancel()
        for service in self._services:
            await service.close(grace)
        await self._discovery.close()

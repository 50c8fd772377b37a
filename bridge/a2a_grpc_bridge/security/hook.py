"""The user's own check of a caller."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import fields

from a2a_grpc.service import Call, Caller

Hook = Callable[[Call], Caller | Awaitable[Caller | None] | None]
"""None means that the call has no credentials that it accepts.

Its attribute `scheme`, if it has one, is the `SecurityScheme` that the card declares for it.
"""
_KNOWN_EARLY = tuple(field.name for field in fields(Call) if field.name != "agent")


class AgentNotKnown(BaseException):
    """The hook has read `call.agent` too early. Like a cancellation, it passes the hook's own `except Exception`."""


class _EarlyCall(Call):
    """A call whose agent is named in a body that has not been read."""

    was_stopped = False
    whole: Call | None = None
    """Set once the hook has returned, for a hook that keeps the call."""

    @property
    def agent(self) -> str:
        if self.whole:
            return self.whole.agent
        self.was_stopped = True
        raise AgentNotKnown

    @agent.setter
    def agent(self, name: str) -> None:
        pass


async def ask(hook: Hook, call: Call) -> Caller | None:
    answer = hook(call)
    caller = await answer if inspect.isawaitable(answer) else answer
    if caller and not isinstance(caller, Caller):
        raise TypeError(f"the authenticate hook must return a Caller or None, not {type(caller).__name__}")
    return caller


async def ask_early(hook: Hook, call: Call) -> Caller | None:
    """Raises `AgentNotKnown` if the hook looks at the agent, which stops it at that moment.

    So a hook never sees a wrong name, and whatever it can decide without one is decided before the body is read.
    """
    early = _EarlyCall(**{name: getattr(call, name) for name in _KNOWN_EARLY})
    try:
        caller = await ask(hook, early)
    finally:
        early.whole = call
        if early.was_stopped:  # Even if it caught that: what it decided next was not about the right agent.
            raise AgentNotKnown
    for name in _KNOWN_EARLY:  # A hook may change the call that it is given.
        setattr(call, name, getattr(early, name))
    return caller

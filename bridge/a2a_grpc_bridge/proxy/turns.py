"""An agent's own limits on turns, in a bridge that has no engine to keep them."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.engine.running.slots import Place, Slots
from a2a_grpc.errors import A2AError
from a2a_grpc.guard import account_of
from a2a_grpc.limits import Limits
from a2a_grpc.task.states import RUNNING, STOPPED, State

_Key = tuple[str, str]
"""An account, and the id of a task."""


@dataclass(slots=True, eq=False)
class _Turn:
    place: Place | None
    """None once it has been given back."""
    call: s.Call
    """The latest send that the agent took. Its credentials can follow the task."""
    task_id: str = ""
    """Set while the task is known to be running."""


class _Followed(NamedTuple):
    turn: _Turn
    following: asyncio.Task[None]


def _state_in(event: t.StreamResponse) -> State:
    return event.status_update.status.state or event.task.status.state


class OwnTurns(s.Dispatcher):
    """A turn keeps its place until its task stops. So one that outlives its send is followed to its end."""

    def __init__(self, service: s.A2AService, limits: Limits) -> None:
        self.service = service
        self._limits = limits
        self._slots = Slots(limits)
        self._followed: dict[_Key, _Followed] = {}

    def set_limits(self, limits: Limits) -> None:
        self._limits = limits
        self._slots.set_limits(limits)

    def stop_following(self) -> None:
        for key in list(self._followed):
            self._release(self._unfollow(key))

    def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        if operation is s.SEND:
            return self._send(request, call)
        if operation is s.STREAM:
            return self._stream(request, call)
        if operation in (s.GET, s.CANCEL) and self._followed:
            return self._read(operation, request, call)
        return operation.on(self.service, request, call)

    stream = unary

    async def _begin(self, request: t.SendMessageRequest, call: s.Call) -> _Turn:
        account = account_of(call)
        answered = account, request.message.task_id
        if answered in self._followed:  # It takes over the place, since only the agent knows if that turn is over.
            return self._unfollow(answered)
        self._slots.check_room(account)
        place = self._slots.enter(account)
        if place.called:
            try:
                await place.called
            except asyncio.CancelledError:
                self._slots.leave(place)
                raise
        return _Turn(place, call)

    def _release(self, turn: _Turn) -> None:
        if turn.place:
            self._slots.leave(turn.place)
            turn.place = None

    async def _send(self, request: t.SendMessageRequest, call: s.Call) -> t.SendMessageResponse:
        turn = await self._begin(request, call)
        try:
            response = await self.service.send_message(request, call)
            turn.call = call
            turn.task_id = response.task.id if response.task.status.state in RUNNING else ""
            return response
        finally:
            self._after_send(turn)

    async def _stream(self, request: t.SendMessageRequest, call: s.Call) -> s.Stream:
        turn = await self._begin(request, call)
        try:
            async with aclosing(self.service.send_streaming_message(request, call)) as events:
                async for event in events:
                    if _state_in(event) in STOPPED or event.HasField("message"):
                        self._release(turn)  # Before its caller hears of it, and sends the next.
                    elif event.HasField("task"):
                        turn.call = call
                        turn.task_id = event.task.id
                    yield event
        finally:
            self._after_send(turn)

    def _after_send(self, turn: _Turn) -> None:
        key = account_of(turn.call), turn.task_id
        if turn.place and turn.task_id and key not in self._followed:
            self._followed[key] = _Followed(turn, asyncio.create_task(self._follow(key, turn)))
        else:
            self._release(turn)

    async def _follow(self, key: _Key, turn: _Turn) -> None:
        request = t.SubscribeToTaskRequest(id=turn.task_id)
        lasting = replace(turn.call, deadline=None, new_task_id="")
        try:
            with suppress(A2AError, TimeoutError):
                events = self.service.subscribe_to_task(request, lasting)
                async with asyncio.timeout(self._limits.turn_timeout), aclosing(events):
                    async for event in events:
                        if _state_in(event) in STOPPED:
                            break
        finally:
            if key in self._followed and self._followed[key].following is asyncio.current_task():
                del self._followed[key]
                self._release(turn)

    def _unfollow(self, key: _Key) -> _Turn:
        followed = self._followed.pop(key)
        followed.following.cancel()
        return followed.turn

    async def _read(self, operation: s.AnyOperation, request: Any, call: s.Call) -> t.Task:
        task: t.Task = await operation.on(self.service, request, call)
        key = account_of(call), task.id
        if task.status.state in STOPPED and key in self._followed:
            self._release(self._unfollow(key))
        return task

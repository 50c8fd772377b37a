"""Sends one message, once, by whichever of the agent's methods suits."""

from contextlib import aclosing, suppress
from dataclasses import replace

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.task.states import RUNNING, WAITING, check_answerable, check_context
from a2a_grpc.values import new_id
from a2a_grpc_bridge.remote.bindings.json_wire import follows_events
from a2a_grpc_bridge.remote.following.follower import Follower
from a2a_grpc_bridge.remote.following.policy import Policy
from a2a_grpc_bridge.remote.forms.contexts import SESSION_PREFIX
from a2a_grpc_bridge.remote.repairs.errand import Errand
from a2a_grpc_bridge.remote.repairs.flights import Flight
from a2a_grpc_bridge.remote.tracebacks import without_frames


def _shows_no_streaming(error: e.A2AError) -> bool:
    """Only a refusal that shows that nothing ran allows another way of sending."""
    if follows_events(error):
        return False
    unsupported = isinstance(error, e.UnsupportedOperationError) and "stream" in error.message.lower()
    return unsupported or isinstance(error, e.MethodNotFoundError)


class Sending:
    """It is the `Send` that a follower starts from. With `live`, events are wanted as they happen."""

    def __init__(self, errand: Errand, request: t.SendMessageRequest, *, live: bool) -> None:
        self.message = request.message
        self.before: t.Task | None = None
        self.live = live
        self.response: t.SendMessageResponse | None = None
        """Set if the message has been sent already."""
        self._errand = errand
        self._request = request
        self._call = errand.call
        self._wants_events = live
        self._is_immediate = request.configuration.return_immediately

    @property
    def task_id(self) -> str:
        # An agent that blocks may be one that wants its tasks named, and has yet to show it by answering.
        may_have_our_name = self._errand.habits.names_tasks or (self._wants_events and not self.live)
        return self.message.task_id or (self._call.new_task_id if may_have_our_name else "")

    async def prepare(self, policy: Policy) -> None:
        errand = self._errand
        habits = errand.habits
        message = self.message
        # A snapshot read after the send could already hold what the stream is about to bring.
        unsure = self.live and habits.streams and not errand.shared.answers_begin_with_task
        if message.task_id and (policy.thorough or unsure or not habits.trusted):
            await self._read_first()
        if habits.names_tasks and not message.task_id:
            message.context_id = message.context_id or SESSION_PREFIX + new_id()
        if not habits.trusted:
            # Only this send may show that the agent wants its tasks named.
            self._call = replace(self._call, new_task_id=self._call.new_task_id or new_id())
            self._request.configuration.ClearField("history_length")
        habits = errand.habits
        # Where callers name tasks, a stream on an existing name may only attach to it and run nothing.
        would_attach = habits.names_tasks and bool(message.task_id)
        self.live = habits.stream_only or (self.live and habits.streams and not would_attach)

    async def _read_first(self) -> None:
        """Reads the task that is being answered, to tell its old question from a new one."""
        errand = self._errand
        task_id = self.message.task_id
        ending = errand.shared.recall.get(errand.key(task_id))
        before = None
        if errand.habits.reads:
            with suppress(e.MethodNotFoundError):
                before = await errand.current(task_id)
        if before is None and ending:
            before = t.Task(id=task_id, context_id=ending.context_id, status=ending.status)
        self.before = before
        if before is None or errand.habits.trusted:
            return
        if before.status.state in RUNNING and not errand.flight(task_id):
            # Its store may lag behind the question, so the agent itself is left to judge.
            errand.habits.noticed.add("its stored task said that it was working, and the answer was passed on anyway")
            check_context(before, self.message)
            if ending and ending.status.state in WAITING:
                before.status.CopyFrom(ending.status)
        else:
            check_answerable(before, self.message)
        self.message.context_id = before.context_id

    def follower(self, policy: Policy, *, deadline: float | None = None, known: t.Task | None = None) -> Follower:
        limit = self._errand.shared.limits.max_task_size
        return Follower(self._errand, policy, self, limit=limit, deadline=deadline, known=known)

    def launch(self, policy: Policy) -> Flight:
        errand = self._errand
        follower = self.follower(policy)
        if self.live:
            self._call = replace(self._call, deadline=None)
        flight = errand.shared.flights.launch(follower, self._request, errand.key, self._outlives_caller)
        errand.own_flight = flight.running
        return flight

    def _outlives_caller(self) -> bool:
        """A plain send that its caller waits for ends with that caller."""
        return self.live or self._wants_events or self._is_immediate

    def follow(self, policy: Policy) -> s.Stream:
        """The turn's events. Only an agent that is not trusted needs a flight."""
        deadline = self._errand.call.deadline
        if self._errand.habits.trusted:
            return self.follower(policy, deadline=deadline).events()
        return self.launch(policy).read(deadline)

    async def events(self) -> s.Stream:
        missing = None
        if not self.live:
            try:
                event = await self._send_plainly()
            except e.MethodNotFoundError as error:
                missing = without_frames(error)
                self.live = True
                self._errand.habits.noticed.add("it has no plain send, so its stream was used")
            else:
                yield event
                return
        self._request.configuration.return_immediately = False
        async with aclosing(self._errand.line.stream(s.STREAM, self._request, self._call)) as events:
            try:
                first = await anext(events, None)
            except e.A2AError as error:
                if not _shows_no_streaming(error):
                    raise
                if missing:
                    raise missing from None
                self.live = False
                self._errand.line.do_without(s.STREAM)
                self._errand.habits.noticed.add("it does not stream, so a plain send was used")
                first = await self._send_plainly()
            if first is None:
                return
            self._note_first(first)
            yield first
            del first
            async for event in events:
                yield event

    def _note_first(self, event: t.StreamResponse) -> None:
        errand = self._errand
        errand.call.activated = self._call.activated
        if self.message.task_id:
            errand.shared.recall.forget(errand.key(self.message.task_id))
            errand.shared.answers_begin_with_task |= self.live and event.HasField("task")

    async def _send_plainly(self) -> t.StreamResponse:
        errand = self._errand
        response = self.response
        if response is None:
            if self._wants_events and not self._is_immediate:
                # Progress can then be read. With no way to read it, only a send that blocks has the answer.
                self._request.configuration.return_immediately = errand.habits.reads
            response = await errand.line.unary(s.SEND, self._request, self._call)
        self.response = None
        asked_context = self.message.context_id
        elsewhere = asked_context and response.task.context_id not in ("", asked_context)
        if response.HasField("message"):
            check_reply(errand, response.message)
            event = t.StreamResponse(message=response.message)
        elif elsewhere and errand.habits.names_tasks:
            # It took our message for a repeat of someone else's.
            raise e.InvalidAgentResponseError("the agent answered with a task from another context")
        else:
            event = t.StreamResponse(task=response.task)
        self._note_first(event)
        return event


def check_reply(errand: Errand, reply: t.Message) -> None:
    """An agent that answers in many Messages may give a plain send only the first, which is empty."""
    if not reply.parts and errand.habits.streams:
        errand.line.do_without(s.SEND)
        raise e.InvalidAgentResponseError("the agent answered with an empty Message; its stream is used from now on")

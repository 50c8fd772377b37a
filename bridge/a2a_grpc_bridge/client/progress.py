"""Folds a followed task's events into a `Result`, and shows each of them as an `Update`."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.task.events import REPLY_KEY
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.states import state_name
from a2a_grpc_bridge.client.results import Result, Update, reply_in
from a2a_grpc_bridge.remote.capabilities import for_caller
from a2a_grpc_bridge.remote.following.catching_up import missed_chunks
from a2a_grpc_bridge.remote.following.ledger import Ledger
from a2a_grpc_bridge.remote.following.policy import Policy, within
from a2a_grpc_bridge.remote.repairs.errand import Errands
from a2a_grpc_bridge.remote.repairs.sending import Sending


class Progress:
    def __init__(self, errands: Errands, policy: Policy, call: s.Call) -> None:
        self.current = Result()
        self._errands = errands
        self._policy = policy
        self._call = call
        self._fold = Fold(t.Task())
        self._before: t.Task | None = None
        self._is_send = False

    def send(self, request: t.SendMessageRequest) -> AsyncGenerator[Update, None]:
        self._is_send = True
        return self._updates(self._sent(request), request.message.task_id)

    def join(self, request: t.SubscribeToTaskRequest) -> AsyncGenerator[Update, None]:
        return self._updates(self._joined(request), request.id)

    async def _sent(self, request: t.SendMessageRequest) -> s.Stream:
        deadline = self._call.deadline
        request.configuration.return_immediately = False
        errand = await within(deadline, self._errands.begin(s.STREAM, request, self._call))
        sending = Sending(errand, request, live=True)
        await within(deadline, sending.prepare(self._policy))
        self._before = sending.before
        async with aclosing(sending.follow(self._policy)) as events:
            async for event in events:
                yield event

    async def _joined(self, request: t.SubscribeToTaskRequest) -> s.Stream:
        errand = await within(self._call.deadline, self._errands.begin(s.SUBSCRIBE, request, self._call))
        async with aclosing(errand.join(request.id, self._policy).events()) as events:
            async for event in events:
                yield event

    async def _updates(self, source: s.Stream, task_id: str) -> AsyncGenerator[Update, None]:
        try:
            async with aclosing(source):
                async for event in source:
                    yield self._update(event)
        except e.A2AError as error:
            shown = for_caller(error)
            task_id = self._fold.task_id or task_id
            if task_id:
                shown.metadata.setdefault("taskId", task_id)
            raise shown from None

    def _update(self, event: t.StreamResponse) -> Update:
        kind = event.WhichOneof("payload")
        if kind == "message":
            self.current = Result(message=event.message)
            return Update(event, self.current.state, (), event.message.parts)
        self._fold.apply(event)
        state = state_name(self._fold.state)
        if kind == "artifact_update":
            return Update(event, state, [event.artifact_update.artifact])
        self.current = self._late_reply() or Result(self._fold.task)
        return Update(event, state, self._new_in(event.task), reply_in(self.current))

    def _late_reply(self) -> Result | None:
        """A stream names a task as soon as the agent first waits, even if a plain Message is then all its answer."""
        task = self._fold.task
        if not (self._is_send and self._fold.state == t.TASK_STATE_COMPLETED and REPLY_KEY in task.metadata):
            return None
        message = t.Message()
        message.CopyFrom(task.status.message)
        message.task_id = ""
        return Result(message=message)

    def _new_in(self, task: t.Task) -> Sequence[t.Artifact]:
        """A stream's opening task may hold earlier turns' output, which is no news."""
        if self._before is None or not task.artifacts:
            return list(task.artifacts)
        return [artifact for artifact, _ in missed_chunks(Ledger.of(self._before), task)]

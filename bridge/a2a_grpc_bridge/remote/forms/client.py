"""An agent as an `A2AService`, addressed in whichever form it turns out to take."""

import time
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.values import new_id
from a2a_grpc_bridge.remote.bindings.base import Edit
from a2a_grpc_bridge.remote.bindings.json_wire import bare_status
from a2a_grpc_bridge.remote.forms.contexts import SESSION_PREFIX, Contexts
from a2a_grpc_bridge.remote.forms.form import Form
from a2a_grpc_bridge.remote.forms.rewrites import ABOUT_A_TASK, WITH_CONTEXT, has_file
from a2a_grpc_bridge.remote.forms.search import Known, Search, Way
from a2a_grpc_bridge.remote.habits import Noticed
from a2a_grpc_bridge.remote.tracebacks import without_frames

# After every form has lacked an operation, only the likeliest is asked for so long.
SEARCH_PAUSE_SECONDS = 60.0


class FormClient(s.Dispatcher):
    """Remembers, for each operation, the way that last worked, since agents mix generations between methods too."""

    def __init__(
        self,
        forms: Sequence[Form],
        contexts: Contexts,
        noticed: Noticed,
        *,
        rival: Form | None = None,
        exact: bool = False,
    ) -> None:
        """`forms` are the plausible ones, likeliest first. No probe could tell the first from its `rival`.

        An agent that is `exact` answered a probe as 1.0 says, so it is not watched for whether it reads 1.0's files.
        """
        self.form = forms[0]
        """The form that takes the agent's sends, or is expected to."""
        self.contexts = contexts
        self.outdated = False
        """An operation that used to work is gone from every form, so this is another agent."""
        self._forms = forms
        self._rival = rival
        self._watches_files = not exact
        self._takes_files = False
        self._noticed = noticed
        self._ways: dict[s.AnyOperation, Way] = {}
        self._worked: set[s.AnyOperation] = set()
        self._searched: dict[s.AnyOperation, float] = {}

    def has_worked(self, *operations: s.AnyOperation) -> bool:
        """Whether the agent has answered one of these."""
        return not self._worked.isdisjoint(operations)

    def proven_name(self, operation: s.AnyOperation) -> str | None:
        """The method or route by which the agent has taken an operation."""
        return self._way(operation).form.wire.name_of(operation) if operation in self._worked else None

    def needs_context(self) -> None:
        self.contexts.are_needed()
        self._noticed.add(WITH_CONTEXT.notice)
        for operation in ABOUT_A_TASK:
            self._ways.setdefault(operation, Way(self.form, WITH_CONTEXT))

    async def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        way = self._way(operation)
        search = None
        while True:
            sent, passed, edit = self._prepare(way, operation, request, call)
            try:
                response = await way.form.wire.unary(operation, sent, passed, edit)
            except e.A2AError as error:
                search = search or self._search(operation, request)
                way = self._next(search, way, operation, request, error)
                continue
            if search or operation not in self._worked:
                self._learn(operation, way)
            if self._watches_files:
                self._note_files(operation, request)
            if sent is not request and operation is s.SEND:
                _check_session(sent, response)
            call.activated = passed.activated
            self.contexts.note(response)
            return response

    async def stream(self, operation: s.AnyOperation, request: Any, call: s.Call) -> s.Stream:
        way = self._way(operation)
        search = None
        while True:
            sent, passed, edit = self._prepare(way, operation, request, call)
            async with aclosing(way.form.wire.stream(operation, sent, passed, edit)) as events:
                try:
                    event = await anext(events, None)
                except e.A2AError as error:
                    search = search or self._search(operation, request)
                    way = self._next(search, way, operation, request, error)
                    continue
                if event is None:
                    return
                if search or operation not in self._worked:
                    self._learn(operation, way)
                if self._watches_files:
                    self._note_files(operation, request)
                call.activated = passed.activated
                noted = self.contexts.note(event)
                yield event
                async for event in events:
                    noted = noted or self.contexts.note(event)
                    yield event
                return

    def _way(self, operation: s.AnyOperation) -> Way:
        return self._ways.get(operation) or Way(self.form)

    def _prepare(
        self, way: Way, operation: s.AnyOperation, request: Any, call: s.Call
    ) -> tuple[Any, s.Call, Edit | None]:
        """Adds what the caller could not know that this way needs. The caller's own objects stay as they are."""
        form = way.form
        if form is self.form and way.rewrite is None and not form.dialect.generation.caller_names_tasks:
            return request, call, None
        if form.tenant != self.form.tenant and request.tenant == self.form.tenant:
            request = _copy(request)
            request.tenant = form.tenant
        if form.dialect.generation.caller_names_tasks and operation in s.SENDS and not request.message.task_id:
            if not call.new_task_id:
                call = replace(call, new_task_id=new_id())
            if not request.message.context_id:
                request = _copy(request)
                request.message.context_id = SESSION_PREFIX + new_id()
        if way.rewrite is None:
            return request, call, None
        return request, call, partial(_edit, way, request, self._context_of(operation, request))

    def _context_of(self, operation: s.AnyOperation, request: Any) -> str:
        return self.contexts.of(request.id) if operation in ABOUT_A_TASK else ""

    def _search(self, operation: s.AnyOperation, request: Any) -> Search:
        forms = [self.form, *self._forms]
        if self.has_worked(*s.SENDS):
            forms = [form for form in forms if form.endpoint == self.form.endpoint]
        if request.tenant not in ("", self.form.tenant):  # Another generation would drop the caller's tenant.
            forms = [form for form in forms if form.dialect.generation.has_tenants]
        if time.monotonic() < self._searched.get(operation, 0):
            forms = []
        known = Known(
            works=self.has_worked(*s.SENDS) if operation in s.SENDS else self.has_worked(operation),
            takes_files=self._takes_files,
            context_id=self._context_of(operation, request),
        )
        return Search(operation, request, forms, known)

    def _next(self, search: Search, way: Way, operation: s.AnyOperation, request: Any, error: e.A2AError) -> Way:
        if operation in ABOUT_A_TASK:
            self._check_task_is_known(way, operation, request, error)
        if self._rival and operation in s.SENDS and bare_status(error) == "500" and not self.has_worked(*s.SENDS):
            # This agent crashes on a method that it lacks. The send may have run, so only the next one changes.
            self.form, self._rival = self._rival, self.form
        try:
            return search.after(way, without_frames(error))
        finally:
            if search.exhausted:
                self.outdated |= operation in self._worked
                if time.monotonic() >= self._searched.get(operation, 0):
                    self._searched[operation] = time.monotonic() + SEARCH_PAUSE_SECONDS

    def _check_task_is_known(self, way: Way, operation: s.AnyOperation, request: Any, error: e.A2AError) -> None:
        """Some refusals are about the task, and say nothing of the form."""
        is_new_to_us = not self.contexts.of(request.id)
        if is_new_to_us and not isinstance(error, e.TaskNotFoundError) and WITH_CONTEXT.is_called_for(error):
            why = "the agent finds a task only with its contextId, and none is remembered for this one"
            raise e.TaskNotFoundError(f"task {request.id!r} was not found: {why}", metadata={"taskId": request.id})
        id_is_in_path = "{id}" in str(way.form.wire.name_of(operation))
        is_bare_404 = bare_status(error) == "404" and not isinstance(error, e.TaskNotFoundError)
        route_exists = operation in self._worked or (is_new_to_us and self.has_worked(*s.SENDS))
        if id_is_in_path and is_bare_404 and route_exists:
            raise e.TaskNotFoundError.of(request.id)

    def _note_files(self, operation: s.AnyOperation, request: Any) -> None:
        """Once a file has got through, a refusal of another is about that file, and not about its shape."""
        if operation in s.SENDS and has_file(request):
            self._takes_files = True
            self._watches_files = False

    def _learn(self, operation: s.AnyOperation, way: Way) -> None:
        form = way.form
        if form != self._way(operation).form:
            self._noticed.add(f"{operation.name} is sent as {form.wire.name_of(operation)}, the form that it takes")
        if operation is s.SEND or (operation is s.STREAM and s.SEND not in self._worked):
            self.form = form
        self._worked.add(operation)
        self._searched.pop(operation, None)
        self._ways[operation] = way
        if way.rewrite is WITH_CONTEXT:
            self.needs_context()
        elif way.rewrite:
            self._noticed.add(way.rewrite.notice)
            for other in s.SENDS:
                if self._way(other).form == form:
                    self._ways[other] = way


def _check_session(sent: t.SendMessageRequest, response: t.SendMessageResponse) -> None:
    """Only we know a session that we made up, so only we can see that the agent took the send for someone else's."""
    if sent.message.context_id and response.task.context_id not in ("", sent.message.context_id):
        raise e.InvalidAgentResponseError("the agent answered with a task from another context")


def _edit(way: Way, request: Any, context_id: str, params: Any) -> Any:
    return way.rewrite.apply(params, request, context_id) if way.rewrite else params


def _copy(request: Any) -> Any:
    copy = type(request)()
    copy.CopyFrom(request)
    return copy

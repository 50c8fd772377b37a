"""Runs one typed call: its request becomes a send, and the task that follows becomes its reply."""

import asyncio
import re
from contextlib import aclosing, suppress
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote, unquote

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.budget import SMALL, Stage
from a2a_grpc.generations import V1_0
from a2a_grpc.limits import MAX_ID_BYTES
from a2a_grpc.models import path_of
from a2a_grpc.skills.protobuf.converting import Reader, TooLargeError
from a2a_grpc.skills.protobuf.shapes import WRAPPED
from a2a_grpc.task.fold import Fold
from a2a_grpc.task.states import STOPPED
from a2a_grpc.transport.handler import Site, read_request
from a2a_grpc.transport.typed.catalog import TENANT, Catalog, Route
from a2a_grpc.transport.typed.endings import name_task, rebase_fields, result_of
from a2a_grpc.transport.typed.progress import CURSOR, Cursor, Reporter
from a2a_grpc.transport.wire import Procedure, Shape, Wire
from a2a_grpc.validation import too_many_values
from a2a_grpc.values import FieldError, fill_value, new_id
from a2a_grpc.weight import weigh

TASK_ID = "a2a-task-id"
CONTEXT_ID = "a2a-context-id"
_PATH = re.compile(r"/([a-z0-9_]{1,100}\.v1\.[A-Z][A-Za-z0-9]{0,100})/[A-Z][A-Za-z0-9]{0,120}")
_UNESCAPED = bytes(range(0x21, 0x7F)).replace(b"%", b"")
# The typed service can read a result from these too.
_OTHER_OUTPUTS = ("application/json", "text/plain")
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0


class TypedMethods:
    def __init__(self, site: Site, catalog: Catalog) -> None:
        self._site = site
        self._catalog = catalog
        self._procedure = lru_cache(maxsize=1024)(self._new_procedure)

    def find(self, path: str) -> Procedure | None:
        """Whose method it is, and so its shape, may depend on the call's metadata."""
        named = _PATH.fullmatch(path)
        return self._procedure(named[1], path) if named and self._catalog.may_have(named[1]) else None

    def _new_procedure(self, service: str, path: str) -> Procedure:
        return Procedure(Shape.UNSETTLED, partial(self._run, service, path))

    async def _run(self, service: str, path: str, wire: Wire) -> bytes | None:
        site = self._site
        call = wire.call
        in_header = call.headers.get(TENANT, "")
        tenant = wire.tenant or in_header
        call.operation = s.SEND.name
        identifying = site.greet(call, self._catalog.agent_for(service, tenant) or tenant)
        if identifying:
            await identifying
        try:
            if in_header not in ("", tenant):
                raise e.InvalidParamsError.at(TENANT, "differs from the one in the path")
            name, route = await self._catalog.route(service, path, tenant, call)
            wire.settle(route.shape)
            typed = _TypedCall(site, wire, route, name or tenant)
            await typed.receive()
        except e.A2AError as error:
            site.on_unread(call, error)
            raise
        with site.as_one(typed.operation(), call):
            return await typed.answer()


class _TypedCall:
    def __init__(self, site: Site, wire: Wire, route: Route, tenant: str) -> None:
        self._site = site
        self._wire = wire
        self._route = route
        self._tenant = tenant
        self._call = wire.call
        self._cursor = Cursor(wire.call.headers.get(CURSOR, ""))
        self._request: t.SendMessageRequest | None = None
        """None when the call only waits for a task that exists."""
        self._task = t.Task()
        """As far as it is known."""
        self._announced = False

    def operation(self) -> s.AnyOperation:
        """What the call amounts to, once it has been received."""
        is_stream = self._route.shape is Shape.STREAM
        if self._request is None:
            return s.SUBSCRIBE if is_stream else s.GET
        return s.STREAM if is_stream else s.SEND

    async def receive(self) -> None:
        call = self._call
        service, method, shape = self._route
        if shape is Shape.STREAM:
            call.operation = s.STREAM.name
        call.extensions = tuple(dict.fromkeys((*call.extensions, *service.extensions)))
        kind = service.classes[method.input]
        given = self._wire.codec.parse(await read_request(self._wire, kind, self._site.limits), kind)
        if call.headers.get(TASK_ID):
            return
        request = t.SendMessageRequest(tenant=self._tenant)
        message = request.message
        message.message_id = new_id()
        message.role = t.ROLE_USER
        message.context_id = unquote(call.headers.get(CONTEXT_ID, ""))
        self._fill_input(message.parts.add(media_type=method.skill.input_type), given)
        if method.skill.output_type:
            request.configuration.accepted_output_modes.extend((method.skill.output_type, *_OTHER_OUTPUTS))
        # It has grown by its properties' names.
        weight = weigh(request.SerializeToString(), t.SendMessageRequest)
        if weight >= SMALL:
            hold = self._wire.hold(Stage.REQUEST)
            more = max(weight - hold.size, 0)
            await hold.reserve(more, in_memory=more)
        self._request = request

    def _fill_input(self, part: t.Part, given: Any) -> None:
        limits = self._site.limits
        reader = Reader(limits.max_values, limits.max_message_size)
        try:
            value = reader.read(given, self._route.method.input_shape)
            if reader.violations:
                listed = reader.violations[: e.MAX_FIELD_ERRORS + 1]
                raise e.invalid_fields([(path_of(each.steps), each.message) for each in listed])
            fill_value(part.data, value, exact=True)
        except TooLargeError:
            raise too_many_values(limits) from None
        except FieldError as error:
            raise e.InvalidParamsError.at(error.path, error.problem) from None

    async def answer(self) -> bytes | None:
        try:
            if self._route.shape is Shape.UNARY:
                return await self._unary()
            await self._stream()
            return None
        except e.A2AError as error:
            if self._task.status.state:
                name_task(error, self._task)
            elif isinstance(error, e.InvalidParamsError):
                rebase_fields(error, WRAPPED if self._route.method.input_shape.wraps else "")
            raise

    async def _unary(self) -> bytes:
        await self._begin()
        await self._announce()
        if self._task.status.state not in STOPPED:
            await self._follow(self._later_events(), None)
        return await self._encoded(result_of(self._route, self._task, self._site.limits))

    async def _stream(self) -> None:
        service, method, _ = self._route
        kind = service.classes[method.event]
        await self._follow(self._all_events(), Reporter(kind, method.skill.output_type, self._cursor))
        await self._announce()
        result = result_of(self._route, self._task, self._site.limits)
        await self._wire.write(await self._encoded(kind(result=result)))

    def _take_request(self) -> t.SendMessageRequest:
        """So that it is freed when the service has done with it."""
        request = self._request
        assert request
        self._request = None
        return request

    async def _begin(self) -> None:
        """Sends with one reply, or reads the task that the caller named."""
        if self._request is None:
            self._task = await self._get(unquote(self._call.headers[TASK_ID]))
            return
        self._request.configuration.return_immediately = self._route.shape is Shape.STREAM
        response = await self._site.service.send_message(self._take_request(), self._call)
        self._task = _as_task(response.message) if response.HasField("message") else response.task

    async def _get(self, task_id: str) -> t.Task:
        request = t.GetTaskRequest(tenant=self._tenant, id=task_id)
        return await self._site.service.get_task(request, self._call)

    async def _all_events(self) -> s.Stream:
        if self._request is not None and self._route.service.card.capabilities.streaming:
            async with aclosing(self._site.service.send_streaming_message(self._take_request(), self._call)) as events:
                async for event in events:
                    yield event
        else:
            await self._begin()
            if not self._task.id:
                return
            yield t.StreamResponse(task=self._task)
        if not self._task.id:
            raise e.InvalidAgentResponseError("the agent's stream ended with no task or message")
        async with aclosing(self._later_events()) as events:
            async for event in events:
                yield event

    async def _later_events(self) -> s.Stream:
        """Those of a task that is running. Whoever reads them stops when it does."""
        task_id = self._task.id
        with suppress(e.UnsupportedOperationError):  # It has finished meanwhile, or the agent does not stream.
            request = t.SubscribeToTaskRequest(tenant=self._tenant, id=task_id)
            async with aclosing(self._site.service.subscribe_to_task(request, self._call)) as events:
                async for event in events:
                    yield event
        pause = _FIRST_PAUSE
        while True:
            yield t.StreamResponse(task=await self._get(task_id))
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _follow(self, events: s.Stream, reporter: Reporter | None) -> None:
        """Folds events into the task until it stops."""
        fold = Fold(t.Task())
        size = 0
        async with aclosing(events):
            async for event in events:
                if event.HasField("message"):
                    if fold.task_id:
                        continue  # The caller's own answer, or a word in passing.
                    self._task = _as_task(event.message)
                    return
                if reporter:
                    reporter.before(fold, event)
                if event.HasField("task"):  # A message gives back no memory until it is dropped.
                    fold = Fold(t.Task())
                    size = 0
                size += event.ByteSize()
                fold.apply(event)
                self._task = fold.task
                await self._announce()
                await self._hold_task(size)
                for news in reporter.after(fold, event) if reporter else ():
                    await self._wire.write(self._wire.codec.serialize(news))
                if fold.state in STOPPED:
                    return

    async def _hold_task(self, size: int) -> None:
        if size < SMALL:
            return
        limits = self._site.limits
        if size > limits.max_task_size:
            raise e.ResourceExhaustedError.past("max_task_size", limits.max_task_size, "the task is too large")
        hold = self._wire.hold(Stage.TASK)
        if size > hold.size:
            await hold.reserve(size - hold.size, in_memory=size - hold.size)

    async def _announce(self) -> None:
        if self._announced:
            return
        self._announced = True
        ids = {TASK_ID: self._task.id, CONTEXT_ID: self._task.context_id}
        headers = {name: quote(id, safe=_UNESCAPED) for name, id in ids.items() if 0 < len(id) <= MAX_ID_BYTES}
        if self._call.activated:
            headers[V1_0.extension_header] = ",".join(self._call.activated)
        await self._wire.announce(headers)

    async def _encoded(self, message: Any) -> bytes:
        data = self._wire.codec.serialize(message)
        if len(data) >= SMALL:
            self._wire.hold(Stage.REPLY).add(2 * len(data))  # It is owed, and the listener has a copy.
        return data


def _as_task(message: t.Message) -> t.Task:
    task = t.Task(context_id=message.context_id)
    task.status.state = t.TASK_STATE_COMPLETED
    task.status.message.CopyFrom(message)
    return task

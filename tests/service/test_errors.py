"""Every error on every transport, directly and through a bridge."""

import asyncio
import subprocess
import sys
from contextlib import AsyncExitStack

import grpc
import pytest
from google.protobuf import any_pb2
from google.rpc import error_details_pb2, status_pb2

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc.testing import LocalAgent
from a2a_grpc.transport.status import DETAILS_KEY
from tests.support.calls import CURRENT, OLDER, client, collect, request, running
from tests.support.wire import http, rpc

KINDS = [kind for kind in vars(e).values() if isinstance(kind, type) and issubclass(kind, e.A2AError)]


@pytest.fixture
def fail_with(monkeypatch):
    """Makes every engine in this process answer sends with an error."""

    def arrange(make):
        async def prepare(*_):
            raise make()

        monkeypatch.setattr("a2a_grpc.engine.intake.Intake.prepare", prepare)

    return arrange


@pytest.fixture(
    scope="module",
    params=[
        *((dialect, None) for dialect in (*CURRENT, *OLDER)),
        *(("grpc", upstream) for upstream in ("1.0", "http+json", "0.3", "grpc", "grpc-0.3")),
        ("1.0", "grpc"),
        ("http+json", "1.0"),
    ],
    ids=lambda pairing: "-to-".join(filter(None, pairing)),
)
async def calls(request):
    dialect, upstream = request.param
    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(running(demo))
        if upstream:
            server = await stack.enter_async_context(running(server.url, dialect=upstream))
        calls = await stack.enter_async_context(client(server, dialect))
        calls.upstream = upstream
        yield calls


async def failures(calls):
    found = []
    for attempt in (lambda: calls.send("hi"), lambda: collect(calls.stream("hi"))):
        with pytest.raises(e.A2AError) as raised:
            await attempt()
        found.append(raised.value)
    return found


async def test_each_error_keeps_its_kind_message_and_details(calls, fail_with):
    details = [
        {"@type": e.TYPE_PREFIX + "google.rpc.RetryInfo", "retryDelay": "2s"},
        {"@type": "example.com/Seats", "left": 0, "rows": [None, {}]},
    ]
    metadata = {"taskId": "t", e.CHALLENGE: 'Basic realm="seats"'}
    # A bridge says of an agent which lacks a method that the operation is unsupported.
    for kind in (kind for kind in KINDS if not (calls.upstream and kind is e.MethodNotFoundError)):
        fail_with(lambda kind=kind: kind("é 100%\n\0", metadata=metadata, details=details))
        for error in await failures(calls):
            assert (type(error), error.message) == (kind, "é 100%\n\0")
            assert (error.metadata, error.details) == (metadata, details)


@pytest.mark.parametrize("letter", ["x", "€", "%"])
async def test_a_long_error_is_cut_to_fit_and_keeps_its_code_and_reason(calls, fail_with, letter):
    text = letter * 30_000
    many = [{"@type": "example.com/Note", "text": text[:size]} for size in (30_000, *[300] * 50)]
    fail_with(lambda: e.TaskNotCancelableError(text, metadata={"why": text}, details=many))
    for error in await failures(calls):
        assert (type(error), error.message[:300]) == (e.TaskNotCancelableError, text[:300])
    fail_with(lambda: e.restore(text, [e.A2AError(metadata={"why": text}).wire_details()[0]], code=-32050))
    assert [error.code for error in await failures(calls)] == [-32050] * 2


@pytest.mark.parametrize("letter", ["x", "€", "%"])
async def test_a_plain_grpc_client_with_room_for_8_kb_reads_the_status_and_its_error_info(served, fail_with, letter):
    text = letter * 30_000
    notes = [{"@type": "example.com/Note", "text": text[:50]}] * 50
    fail_with(lambda: e.TaskNotCancelableError(text, metadata={"why": text[:400]}, details=notes))
    options = [("grpc.max_metadata_size", 8192), ("grpc.absolute_max_metadata_size", 8192)]
    async with grpc.aio.insecure_channel(served.grpc, options) as channel:
        with pytest.raises(grpc.aio.AioRpcError) as raised:
            await channel.unary_unary("/lf.a2a.v1.A2AService/SendMessage")(request("hi").SerializeToString())
    status, info = (
        status_pb2.Status.FromString(raised.value.trailing_metadata()[DETAILS_KEY]),
        error_details_pb2.ErrorInfo(),
    )
    assert status.details[0].Unpack(info)
    assert (raised.value.code(), raised.value.details()) == (grpc.StatusCode.FAILED_PRECONDITION, status.message)
    assert (info.reason, info.domain, status.message[-1]) == ("TASK_NOT_CANCELABLE", "a2a-protocol.org", "…")


async def test_a_fault_of_our_own_is_internal_and_shows_nothing(calls, fail_with):
    fail_with(lambda: KeyError("secret"))
    assert [(type(error), "secret" in error.message) for error in await failures(calls)] == [
        (e.InternalError, False)
    ] * 2


async def test_an_error_before_the_first_event_sets_the_http_status(served):
    assert (await http(served, "/tasks/nobody:subscribe", b"")).status == 404
    assert (await http(served, "/tasks/nobody:subscribe")).status == 404
    reply = await rpc(served, "SubscribeToTask", {"id": "nobody"})
    assert (reply.headers["content-type"], reply.json["error"]["code"]) == ("application/json", -32001)


@pytest.fixture
async def scripted_grpc():
    """A gRPC 1.0 agent whose sends run `answer(context)`, and a bridge to it."""

    class Script:
        answer = None

    async def send(_, context):
        return await Script.answer(context)

    async def get(_, context):
        await context.abort(grpc.StatusCode.NOT_FOUND)

    server = grpc.aio.server()
    methods = {"SendMessage": send, "GetTask": get}
    handlers = {name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("lf.a2a.v1.A2AService", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    async with running(f"grpc://127.0.0.1:{port}", max_message_size=100_000) as Script.bridge:
        yield Script
    await server.stop(0)


def finished(**fields):
    task = t.Task(**{"id": "t", "status": {"state": t.TASK_STATE_COMPLETED}} | fields)
    return t.SendMessageResponse(task=task).SerializeToString()


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b"\xff\xff", e.InvalidAgentResponseError),
        (b"", e.InvalidAgentResponseError),
        (
            finished(status={"state": t.TASK_STATE_COMPLETED, "timestamp": {"seconds": 2**50}}),
            e.InvalidAgentResponseError,
        ),
        (finished(context_id="c" * 100_000), e.ResourceExhaustedError),
    ],
    ids=["garbage", "empty", "time", "large"],
)
async def test_a_grpc_agents_broken_reply_is_a_typed_error(scripted_grpc, data, kind):
    scripted_grpc.answer = lambda _: asyncio.sleep(0, data)
    async with client(scripted_grpc.bridge, "1.0") as calls:
        with pytest.raises(kind):
            await calls.send("hi")


async def test_a_grpc_agents_number_that_json_lacks_becomes_its_name(scripted_grpc):
    scripted_grpc.answer = lambda _: asyncio.sleep(0, finished(metadata={"a": float("nan"), "b": float("-inf")}))
    async with client(scripted_grpc.bridge, "1.0") as calls:
        assert dict((await calls.send("hi")).metadata) == {"a": "NaN", "b": "-Infinity"}


async def test_a_grpc_agents_long_error_and_a_detail_of_its_own_type_reach_the_caller(scripted_grpc):
    own = any_pb2.Any(type_url="example.com/Seats", value=b"\x08\x02")
    trailer = status_pb2.Status(code=3, details=[own]).SerializeToString()
    scripted_grpc.answer = lambda call: call.abort(
        grpc.StatusCode.INVALID_ARGUMENT, "x" * 30_000, ((DETAILS_KEY, trailer),)
    )
    async with grpc.aio.insecure_channel(scripted_grpc.bridge.grpc) as channel:
        with pytest.raises(grpc.aio.AioRpcError) as raised:
            await channel.unary_unary("/lf.a2a.v1.A2AService/SendMessage")(request("hi").SerializeToString())
    assert (raised.value.code(), raised.value.details()[:3]) == (grpc.StatusCode.INVALID_ARGUMENT, "xxx")
    assert status_pb2.Status.FromString(raised.value.trailing_metadata()[DETAILS_KEY]).details[1] == own


def test_details_have_their_own_types_in_a_process_that_imports_nothing_else():
    program = (
        "from a2a_grpc import errors, transport; import a2a_grpc.transport.status;"
        "print(transport.status.to_status(errors.InvalidParamsError.at('a', 'b'))[2][0][1].hex())"
    )
    status = status_pb2.Status.FromString(
        bytes.fromhex(subprocess.check_output([sys.executable, "-c", program], text=True))
    )
    assert [detail.TypeName() for detail in status.details] == ["google.rpc.ErrorInfo", "google.rpc.BadRequest"]


async def test_an_executors_own_kind_of_error_may_take_any_arguments():
    class SoldOutError(e.InvalidParamsError):
        def __init__(self, city, *, seats):
            super().__init__(f"{city} has no {seats} seats")

    async def executor(turn):
        raise SoldOutError("Oslo", seats=2)

    async with LocalAgent(agent()(executor)) as local:
        with pytest.raises(SoldOutError, match=r"^Oslo has no 2 seats$"):
            await local.send("book")

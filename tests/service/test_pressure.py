"""Over gRPC, large work stays inside the budget, gives it all back, and holds up only its own caller."""

import asyncio
import gc
import resource
import sys
import weakref
from contextlib import AsyncExitStack

import grpc
import pytest

from a2a_grpc import budget
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.limits import MAX_METADATA_SIZE, MIB, Limits
from a2a_grpc.open_files import raise_open_files
from a2a_grpc.service import Call
from a2a_grpc.testing import LocalAgent
from a2a_grpc.transport.handler import Handler
from a2a_grpc.types import v03
from tests.support.calls import client, collect, eventually, request, running, state, texts
from tests.support.pressure import SERVICE, Growth, budgeted, channel, heavy, sized
from tests.support.processes import ROOT, Served

MB = 1_000_000
FILE = t.Part(raw=bytes(MIB))
linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def stall(connection, task_id, who="anyone"):
    """Subscribes, and reads nothing."""
    asked = t.SubscribeToTaskRequest(id=task_id).SerializeToString()
    return connection.unary_stream(SERVICE + "SubscribeToTask")(asked, metadata=(("who", who),))


async def with_artifact(calls, words):
    task = await calls.start(words)

    async def is_made():
        return (await calls.get(task.id)).artifacts

    await eventually(is_made)
    return task


async def test_every_operation_works_on_a_task_far_larger_than_the_budget():
    async with budgeted(max_buffered_bytes=MIB // 4) as server, client(server) as calls:
        task = await calls.send("echo ask", FILE)
        watching = calls.subscribe(task.id)
        assert (await anext(watching)).task == task == await calls.get(task.id)
        assert (await calls.list(include_artifacts=True)).tasks == [task]
        watched = asyncio.create_task(collect(watching))
        events = await collect(calls.stream(f"make:{MIB} make:{MIB} ask", task=task))
        assert [*events[1].artifact_update.artifact.parts] == [FILE]
        assert len((await calls.cancel(task.id)).artifacts) == 3
        assert state((await watched)[-1]) == t.TASK_STATE_CANCELED
        await eventually(lambda: server.budget.held == 0)


@pytest.mark.parametrize("max_turns", [1, 100])
async def test_large_requests_at_once_are_answered_or_told_when_to_retry(max_turns):
    async def send():
        try:
            return state(await calls.send("sleep:0.01 echo", FILE))
        except e.ResourceExhaustedError as refusal:
            return refusal.metadata["limit"], e.retry_after(refusal)

    async with budgeted(max_buffered_bytes=16 * MIB, max_turns=max_turns) as server, client(server) as calls:
        outcomes = await asyncio.gather(*(send() for _ in range(20)))
        assert outcomes.count(t.TASK_STATE_COMPLETED) >= 3
        assert set(outcomes) <= {t.TASK_STATE_COMPLETED, ("max_buffered_bytes", 1)}
        await eventually(lambda: server.budget.held == 0)


async def test_queued_turns_count_with_all_of_their_requests(monkeypatch):
    monkeypatch.setattr(budget, "WAIT_SECONDS", 0.01)
    asked = request("sleep:100", return_immediately=True)
    asked.metadata["padding"] = "x" * MIB
    async with budgeted(max_buffered_bytes=8 * MIB, max_turns=1) as server, client(server) as calls:
        tasks = [(await calls.service.send_message(asked, Call())).task for _ in range(4)]
        with pytest.raises(e.ResourceExhaustedError, match="max_buffered_bytes"):
            await calls.service.send_message(asked, Call())
        await calls.service.send_message(asked, Call(headers={"who": "another"}))
        await calls.cancel(tasks[-1].id)
        await eventually(lambda: server.budget.held < 5 * MIB)
        await calls.service.send_message(asked, Call())


async def test_readers_who_stall_hold_up_only_their_own_caller(monkeypatch):
    async with budgeted(max_buffered_bytes=16 * MIB) as server, client(server) as calls:
        task = await with_artifact(calls, f"make:{MIB} sleep:100")
        async with channel(server) as connection, client(server, headers={"who": "quiet"}) as quiet:
            stalled = [stall(connection, task.id) for _ in range(30)]
            await eventually(lambda: server.budget.held > 8 * MIB)
            assert [*(await quiet.send("echo", FILE)).artifacts[0].parts] == [FILE]
            assert state(await calls.send("small")) == t.TASK_STATE_COMPLETED
            await eventually(lambda: server.budget.held < 13 * MIB)
            assert all(len(data) > MIB for data in await asyncio.gather(*(call.read() for call in stalled)))
        await calls.cancel(task.id)
        await eventually(lambda: server.budget.held == 0)


async def test_stalled_readers_who_leave_give_back_their_bytes_and_log_nothing(caplog):
    async with budgeted() as server, client(server) as calls:
        task = await with_artifact(calls, f"make:{MIB} sleep:100")
        async with channel(server) as connection:
            stalled = [stall(connection, task.id) for _ in range(10)]
            for call in stalled:
                await call.initial_metadata()
            for call in stalled:
                call.cancel()
        await calls.cancel(task.id)
        await eventually(lambda: server.budget.held == 0)
    assert "Traceback" not in caplog.text


async def test_idle_subscribers_cannot_keep_any_number_of_tasks_in_memory(monkeypatch):
    monkeypatch.setattr(budget, "WAIT_SECONDS", 0.01)
    async with budgeted(max_buffered_bytes=8 * MIB) as server, client(server) as calls:
        streams = [calls.subscribe((await calls.send(f"make:{MIB} ask")).id) for _ in range(3)]
        await anext(streams[0])
        await anext(streams[1])
        with pytest.raises(e.ResourceExhaustedError, match="max_buffered_bytes"):
            await anext(streams[2])
        for stream in streams:
            await stream.aclose()
        await eventually(lambda: server.budget.held == 0)


async def test_a_turn_reads_no_more_of_other_tasks_than_its_share():
    async with budgeted(max_buffered_bytes=7 * MIB) as server, client(server) as calls:
        earlier = [(await calls.send(f"make:{MIB}", context_id="c")).id for _ in range(5)]
        asked = request("read", context_id="c")
        asked.message.reference_task_ids.extend(earlier[:2])
        assert texts((await calls.service.send_message(asked, Call())).task) == ["(3, 2)"]
        asked.message.reference_task_ids.extend(earlier)
        with pytest.raises(e.ResourceExhaustedError, match="referenced tasks are too large"):
            await calls.service.send_message(asked, Call())
        await eventually(lambda: server.budget.held == 0)


@pytest.mark.parametrize("streams", [False, True])
async def test_a_canceled_call_needs_no_garbage_collector_to_free_its_request(streams):
    begun = asyncio.Event()

    async def endless(turn):
        begun.set()
        await asyncio.Event().wait()

    async def read(local):
        async for _ in local.stream("go"):
            pass

    async with LocalAgent(endless) as local:
        gc.disable()
        try:
            call = asyncio.create_task(read(local) if streams else local.send("go"))
            await begun.wait()
            call.cancel()
            await asyncio.wait([call])
            kept = weakref.ref(call)
            del call
            await eventually(lambda: kept() is None, 10)
        finally:
            gc.enable()


async def test_a_refused_call_needs_no_garbage_collector_to_free_its_request():
    async with budgeted() as server, client(server) as calls:
        gc.collect()
        gc.disable()
        try:
            for _ in range(5):
                with pytest.raises(e.TaskNotFoundError):
                    await calls.send("small", task=t.Task(id="none"))
            frames = [item for item in gc.get_objects() if type(item).__name__ == "frame"]
        finally:
            gc.enable()
        assert not [frame for frame in frames if isinstance(frame.f_locals.get("self"), Handler)]


async def test_a_page_fits_a_stock_grpc_client_unless_it_holds_one_task(front):
    async with front() as server, client(server) as calls, grpc.aio.insecure_channel(server.grpc) as stock:
        ids = {(await calls.send("x" * 450_000)).id for _ in range(6)}  # Each holds its text twice.
        pages = []
        asked = t.ListTasksRequest(include_artifacts=True)
        while asked.page_token or not pages:
            data = await stock.unary_unary(SERVICE + "ListTasks")(asked.SerializeToString())
            pages.append(t.ListTasksResponse.FromString(data))
            asked.page_token = pages[-1].next_page_token
        assert [(len(page.tasks), page.page_size) for page in pages] == [(4, 50), (2, 50)]
        assert {task.id for page in pages for task in page.tasks} == ids
        large = await calls.send("x" * 3 * MIB)
        assert (await calls.list(include_artifacts=True)).tasks == [large]


@pytest.mark.parametrize(
    ("option", "header", "raw"),
    [(None, None, True), (None, "base64", False), ("base64", None, False), ("base64", "raw", True)],
)
async def test_a_node_caller_of_0_3_holds_a_files_own_bytes_unless_told_otherwise(option, header, raw):
    content = b"hello world" if raw else b"aGVsbG8gd29ybGQ="
    parts = [v03.Part(text="echo"), v03.Part(file=v03.FilePart(file_with_bytes=content))]
    asked = v03.SendMessageRequest(request=v03.Message(message_id="m", role=v03.ROLE_USER, content=parts))
    node = [("grpc.primary_user_agent", "grpc-node-js/1.14.0")]
    async with running(heavy, file_bytes=option) as server, grpc.aio.insecure_channel(server.grpc, node) as connection:
        send = connection.unary_unary("/a2a.v1.A2AService/SendMessage")
        data = await send(asked.SerializeToString(), metadata=[("a2a-file-bytes", header)] if header else [])
        task = v03.SendMessageResponse.FromString(data).task
        assert task.artifacts[0].parts[0].file.file_with_bytes == content
        async with client(server) as calls:
            assert (await calls.get(task.id)).artifacts[0].parts[0].raw == b"hello world"


async def test_metadata_just_past_its_limit_is_always_refused():
    async with budgeted() as server:
        for size, error in ((MAX_METADATA_SIZE - 1000, e.TaskNotFoundError), (66_000, e.ResourceExhaustedError)):
            async with client(server, headers={"x": "x" * size}) as calls:
                for _ in range(4):
                    with pytest.raises(error):
                        await calls.get("none")


@pytest.mark.parametrize(
    "method",
    [
        "health.v1.Health/Check",
        "health.v1.Health/Watch",
        "reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ],
)
async def test_the_services_that_anyone_may_call_take_only_small_requests(method, caplog):
    async with budgeted() as server, channel(server) as connection:
        ask = connection.unary_stream(f"/grpc.{method}")
        assert isinstance(await ask(b"").read(), bytes)
        assert await ask(sized(1, bytes(MIB))).code() is grpc.StatusCode.RESOURCE_EXHAUSTED
        assert await ask(b"\xff").code() is grpc.StatusCode.INVALID_ARGUMENT
    assert "Traceback" not in caplog.text


async def test_one_caller_has_only_so_many_calls_waiting():
    limits = {"max_turns": 1, "max_queued_turns": 0, "max_streams": 2}
    async with budgeted(**limits) as server, client(server, headers={"idempotency-key": "same"}) as calls:
        repeats = [asyncio.create_task(calls.send("sleep:100")) for _ in range(4)]
        with pytest.raises(e.ResourceExhaustedError, match="the limit open calls is 3"):
            await next(asyncio.as_completed(repeats))
        for repeat in repeats:
            repeat.cancel()


def test_the_limit_on_open_files_is_raised_and_too_low_a_one_is_logged(caplog):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (1000, hard))
        raise_open_files(Limits(max_streams=1001))
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 1001
        assert not caplog.text
        raise_open_files(Limits(max_streams=2**40))
        assert "too few for max_streams" in caplog.text
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.fixture(scope="module")
def process():
    options = ("--max-buffered-bytes", "400MB")
    with Served("serve", "tests.support.pressure:heavy", *options, env={"PYTHONPATH": str(ROOT)}) as server:
        yield server


async def status_of(connection, data):
    call = connection.unary_unary(SERVICE + "SendMessage")(data)
    return (await call.code()).name


@linux
@pytest.mark.slow
async def test_a_large_file_costs_a_few_times_its_size_and_the_memory_comes_back(process):
    async with client(process) as calls:
        await calls.send("first")
        growth = Growth(process)
        assert (await calls.send("sleep:0.2", t.Part(raw=bytes(45 * MB)))).history[0].ByteSize() > 45 * MB
        assert growth.peak() < 4 * 45 * MB
        await eventually(lambda: growth.now() < 20 * MB)


@linux
@pytest.mark.slow
async def test_refused_calls_and_countless_parts_cost_little(process):
    unknown = request("x" * 4 * MB, task=t.Task(id="none")).SerializeToString()
    growth = Growth(process)
    async with grpc.aio.insecure_channel(process.grpc) as connection:
        assert {await status_of(connection, unknown) for _ in range(50)} == {"NOT_FOUND"}
        assert await status_of(connection, sized(2, b"\x2a\x00" * 8 * MB)) == "RESOURCE_EXHAUSTED"
    assert growth.peak() < 150 * MB


@linux
@pytest.mark.slow
async def test_a_subscriber_who_never_reads_costs_about_one_copy_of_the_task(process):
    async with client(process) as calls, AsyncExitStack() as stack:
        task = await with_artifact(calls, f"make:{5 * MB} sleep:100")
        growth = Growth(process)
        stalled = [stall(await stack.enter_async_context(channel(process)), task.id) for _ in range(30)]
        for call in stalled:
            await call.initial_metadata()
        assert growth.now() < 30 * 1.5 * 5 * MB
        await calls.cancel(task.id)


@linux
@pytest.mark.slow
async def test_what_a_caller_sends_after_its_request_is_not_buffered(process):
    async def flood(call):
        await call.write(request("sleep:1").SerializeToString())
        for _ in range(100):
            await call.write(bytes(200_000))

    growth = Growth(process)
    async with grpc.aio.insecure_channel(process.grpc) as connection:
        calls = [connection.stream_unary(SERVICE + "SendMessage")() for _ in range(20)]
        await asyncio.gather(*map(flood, calls), return_exceptions=True)
    assert growth.peak() < 60 * MB


@linux
@pytest.mark.slow
async def test_a_crowd_of_requests_that_arrive_together_is_thinned(process):
    data = request("sleep:0.2", t.Part(raw=bytes(20 * MB)), history_length=0).SerializeToString()
    growth = Growth(process)
    async with grpc.aio.insecure_channel(process.grpc) as connection:
        statuses = await asyncio.gather(*(status_of(connection, data) for _ in range(50)))
    assert set(statuses) == {"OK", "RESOURCE_EXHAUSTED"}
    assert growth.peak() < 800 * MB

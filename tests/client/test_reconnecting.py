import asyncio

import pytest
from aiohttp import web

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc.demo import demo
from a2a_grpc_bridge import connect
from tests.support.calls import chunks, client, eventually
from tests.support.cutter import behind_cutter

every_transport = pytest.mark.parametrize("transport", ["GRPC", "JSONRPC", "HTTP+JSON"])


class Puppet:
    """An agent that does what a test tells it, a step at a time."""

    def __init__(self):
        self.steps, self.heard = asyncio.Queue(), []

        @agent(name="Puppet")
        async def run(turn):
            """Obeys."""
            self.heard.append(turn.text)
            async with turn.artifact(turn.text) as out:
                while (step := await self.steps.get()) not in (".", "?"):
                    await (turn.progress(step[1:]) if step[0] == "#" else out.write(step))
            if step == "?":
                await turn.require_input("and then?")

        self.agent = run

    def do(self, *steps):
        for step in steps:
            self.steps.put_nowait(step)


async def read_until(stream, text):
    seen = ""
    while not seen.endswith(text):
        seen += (await anext(stream)).text
    return seen


async def stored(cutter, id, condition):
    async with client(cutter.server) as direct:

        async def holds():
            return condition(await direct.get(id))

        await eventually(holds)


def written(count):
    return lambda task: task.artifacts and len(task.artifacts[-1].parts) >= count


@every_transport
async def test_each_chunk_and_progress_message_arrives_once_across_a_break(transport):
    puppet = Puppet()
    async with behind_cutter(puppet.agent) as cutter, connect(cutter.url, transports=transport) as remote:
        stream = remote.stream("go")
        puppet.do("#zero", "a", "a")
        seen = await read_until(stream, "aa")
        cutter.cut(stay_down=True)
        puppet.do("#one", "#two", "a", "b")
        await stored(cutter, stream.current.task_id, written(4))
        cutter.down = False
        missed = [await anext(stream) for _ in range(3)]
        puppet.do("c", ".")
        rest = [update async for update in stream]
        assert seen + "".join(update.text for update in missed + rest) == "aaabc"
        assert [update.status_text for update in missed + rest if update.status_text] == ["one", "two"]
        assert stream.current.task == (await remote.get(stream.current.task_id)).task
    assert puppet.heard == ["go"]


@every_transport
@pytest.mark.parametrize(("ending", "state"), [(".", "completed"), ("?", "input-required")])
async def test_a_task_that_stopped_during_the_break_is_caught_up_with(transport, ending, state):
    puppet = Puppet()
    async with behind_cutter(puppet.agent) as cutter, connect(cutter.url, transports=transport) as remote:
        stream = remote.stream("go")
        puppet.do("a")
        await read_until(stream, "a")
        cutter.cut(stay_down=True)
        puppet.do("b", ending)
        await stored(cutter, stream.current.task_id, lambda task: task.status.state > 2)
        cutter.down = False
        assert [(update.text, update.state) async for update in stream] == [("b", "working"), ("", state)]
        assert (await stream.result()).text == "ab"


@every_transport
@pytest.mark.slow
async def test_connections_cut_in_the_middle_of_events_again_and_again_lose_nothing(transport):
    async with behind_cutter(demo) as cutter, connect(cutter.url, transports=transport) as remote:
        stream = remote.stream("tick 25")
        seen = (await anext(stream)).text
        cutter.budget = 2000
        assert seen + "".join([update.text async for update in stream]) == "".join(chunks(25))
        assert cutter.cuts


@every_transport
async def test_an_answer_whose_reply_is_lost_is_followed_and_not_sent_again(transport):
    puppet = Puppet()
    async with behind_cutter(puppet.agent) as cutter:
        mutes = []

        async def credentials():
            cutter.muted = bool(mutes and mutes.pop(0))
            return {}

        async with connect(cutter.url, transports=transport, credentials=credentials) as remote:
            puppet.do("a", "?", "b", "?")
            question = await remote.answer(await remote.send("one"), "two")
            mutes += [False, True]  # A read of the task comes before the send.
            stream = remote.stream("three", task_id=question.task_id)
            first = asyncio.ensure_future(anext(stream))
            await eventually(lambda: "three" in puppet.heard)
            assert not first.done()
            cutter.cut()
            puppet.do("c", ".")
            assert (await first).text + "".join([update.text async for update in stream]) == "c"
            assert (await stream.result()).text == "a\nb\nc"
    assert puppet.heard == ["one", "two", "three"]


@every_transport
async def test_a_break_before_the_task_is_named_is_an_error_and_nothing_is_resent(transport):
    puppet = Puppet()
    async with behind_cutter(puppet.agent) as cutter, connect(cutter.url, transports=transport) as remote:
        cutter.muted = True
        sending = asyncio.ensure_future(remote.send("go"))
        await eventually(lambda: puppet.heard)
        cutter.muted = False
        cutter.cut()
        with pytest.raises(e.UnavailableError):
            await sending
    assert puppet.heard == ["go"]


@every_transport
@pytest.mark.parametrize("patience", [0, 0.5])
@pytest.mark.slow
async def test_giving_up_names_the_task_so_that_it_can_be_rejoined(transport, patience):
    puppet = Puppet()
    async with behind_cutter(puppet.agent) as cutter:
        async with connect(cutter.url, transports=transport, reconnect=patience) as remote:
            stream = remote.stream("go")
            puppet.do("a")
            await read_until(stream, "a")
            cutter.cut(stay_down=True)
            for _ in range(2):  # A second look must not pass half a task off as the result.
                with pytest.raises(e.UnavailableError) as caught:
                    await stream.result()
        cutter.down = False
        puppet.do("b", ".")
        async with connect(cutter.url) as remote:
            assert (await remote.subscribe(caught.value.metadata["taskId"]).result()).text == "ab"


@pytest.fixture
async def scripted():
    """Starts an agent whose JSON-RPC methods each give their next reply: a list is a stream, and a number a status."""
    runners = []

    async def start(**replies):
        async def card(request):
            interface = {"url": str(request.url.origin()), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            return web.json_response({"capabilities": {"streaming": True}, "supportedInterfaces": [interface]})

        async def call(request):
            body = await request.json()
            if body["method"] == "GetTask" and body["params"]["id"] != "t":
                return web.json_response({"error": {"code": -32001, "data": e.TaskNotFoundError().wire_details()}})
            queue = replies[body["method"]]
            reply = queue.pop(0) if len(queue) > 1 else queue[0]
            if not isinstance(reply, list):
                return web.Response(status=reply) if isinstance(reply, int) else web.json_response({"result": reply})
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            await response.prepare(request)
            for event in reply:
                await response.write(b"data: %b\n\n" % web.json_response(event).body)
            return response

        app = web.Application()
        app.add_routes([web.get("/.well-known/agent-card.json", card), web.post("/", call)])
        runners.append(runner := web.AppRunner(app))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}"

    yield start
    for runner in runners:
        await runner.cleanup()


def task(state, texts=""):
    artifacts = [{"artifactId": "a", "parts": [{"text": text} for text in texts]}] if texts else []
    return {"id": "t", "contextId": "c", "status": {"state": f"TASK_STATE_{state}"}, "artifacts": artifacts}


def snapshot(*arguments):
    return {"result": {"task": task(*arguments)}}


def chunk(text):
    artifact = {"artifactId": "a", "parts": [{"text": text}]}
    return {"result": {"artifactUpdate": {"taskId": "t", "artifact": artifact, "append": True}}}


def failure(kind):
    return {"error": {"code": kind.code, "data": kind().wire_details()}}


DONE = {"result": {"statusUpdate": {"taskId": "t", "status": {"state": "TASK_STATE_COMPLETED"}}}}


async def test_a_snapshot_that_is_behind_the_stream_repeats_nothing(scripted):
    url = await scripted(
        SendStreamingMessage=[[snapshot("WORKING"), *map(chunk, "abc"), failure(e.UnavailableError)]],
        SubscribeToTask=[[snapshot("WORKING", "a"), *map(chunk, "bcde"), DONE]],
    )
    async with connect(url) as remote:
        assert [update.text async for update in remote.stream("go") if update.text] == list("abcde")


async def test_a_quiet_task_is_rejoined_however_often_its_stream_is_cut(scripted):
    cut = [snapshot("WORKING"), failure(e.UnavailableError)]
    url = await scripted(SendStreamingMessage=[cut], SubscribeToTask=[*[cut] * 7, [snapshot("WORKING", "a"), DONE]])
    async with connect(url, reconnect=2) as remote:
        assert (await remote.send("go")).text == "a"


async def test_where_streams_no_longer_get_through_the_task_is_polled(scripted):
    url = await scripted(
        SendStreamingMessage=[[snapshot("WORKING"), chunk("a"), failure(e.UnavailableError)]],
        SubscribeToTask=[504],
        GetTask=[429, 503, task("UNSPECIFIED", "ab"), task("COMPLETED", "abc")],
    )
    async with connect(url) as remote:
        assert [update.text async for update in remote.stream("go") if update.text] == list("abc")


async def test_a_stream_that_ends_with_its_token_is_rejoined_but_a_refusal_is_final(scripted):
    expired = [[snapshot("WORKING"), chunk("a"), failure(e.UnauthenticatedError)]]
    renewed = await scripted(SendStreamingMessage=expired, SubscribeToTask=[[snapshot("WORKING", "ab"), DONE]])
    async with connect(renewed) as remote:
        assert (await remote.send("go")).text == "ab"
    async with connect(await scripted(SendStreamingMessage=expired, SubscribeToTask=[401], GetTask=[401])) as remote:
        with pytest.raises(e.UnauthenticatedError):
            await remote.send("go")


async def test_an_answer_that_never_arrived_is_an_error_and_not_the_old_question(scripted):
    waiting = task("INPUT_REQUIRED")
    url = await scripted(SendStreamingMessage=[503], GetTask=[waiting], SubscribeToTask=[[snapshot("INPUT_REQUIRED")]])
    async with connect(url) as remote:
        with pytest.raises(e.UnavailableError, match="does not show the answer"):
            await remote.send("this", task_id="t")


async def test_pages_that_go_round_in_a_circle_are_an_error(scripted):
    async with connect(await scripted(ListTasks=[{"tasks": [task("WORKING")], "nextPageToken": "x"}])) as remote:
        with pytest.raises(e.InvalidAgentResponseError, match="circle"):
            _ = [result async for result in remote.list()]

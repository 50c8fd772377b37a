"""gRPC agents with few methods, and the two ways in which the 0.3 proto holds a file."""

import base64
from contextlib import asynccontextmanager

import grpc
import pytest

from a2a_grpc import Call
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.transport import SERVICES
from a2a_grpc.types import v03
from tests.support.calls import Calls, client, collect, request, running
from tests.support.picky import BASE, Picky, discovering, listening

BINARY = b"\xfb\xff\x00\x01"
# The bytes of this file are valid base64 too.
AMBIGUOUS = b"abcd1234"


@asynccontextmanager
async def grpc_agent(version, **methods):
    server = grpc.aio.server()
    kinds = {True: grpc.unary_stream_rpc_method_handler, False: grpc.unary_unary_rpc_method_handler}
    handlers = {name: kinds["Streaming" in name](method) for name, method in methods.items()}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICES[version], handlers)])
    address = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    try:
        yield address
    finally:
        await server.stop(0)


class Files:
    """A 0.3 agent that keeps the files that it gets, and answers with those that it is told to."""

    def __init__(self):
        self.got = []
        self.gives = []

    async def send(self, data, _):
        parts = v03.SendMessageRequest.FromString(data).request.content
        self.got += [part.file.file_with_bytes for part in parts if part.HasField("file")]
        content = [{"file": {"file_with_bytes": file}} for file in self.gives] or [{"text": "ok"}]
        return v03.SendMessageResponse(msg={"content": content}).SerializeToString()


async def files_from(service, *parts):
    return [part.raw for part in (await service.send_message(request(*parts), Call())).message.parts]


@pytest.mark.parametrize(("version", "dialect"), [("1.0", "grpc"), ("0.3", "grpc-0.3")])
async def test_an_agent_that_only_takes_sends_is_found_and_what_it_lacks_is_named(version, dialect):
    async def send(data, _):
        old = v03.SendMessageResponse(msg={"content": [{"text": "ok"}]})
        return (
            old if version == "0.3" else t.SendMessageResponse(message={"parts": [{"text": "ok"}]})
        ).SerializeToString()

    async with grpc_agent(version, SendMessage=send) as address, discovering(address) as discovery:
        found = await discovery.find(Call())
        assert (found.confirmed, found.habits.reads) == (False, False)
        assert (await found.client.send_message(request("hi"), Call())).message.parts[0].text == "ok"
        assert (found.confirmed, found.dialect) == (True, dialect)
        with pytest.raises(e.MethodNotFoundError, match=f"no method {SERVICES[version]}/GetTask"):
            await Calls(found.client).get("t1")


async def test_an_event_of_a_later_version_is_skipped_unless_it_is_all_there_is():
    unknown = b"\x7a\x00"  # An empty message in field 15.
    events = [unknown, t.StreamResponse(message={"parts": [{"text": "ok"}]}).SerializeToString()]

    async def stream(data, _):
        for event in events:
            yield event

    async with grpc_agent("1.0", SendStreamingMessage=stream) as address, discovering(address) as discovery:
        calls = Calls((await discovery.find(Call())).client)
        assert [event.message.parts[0].text for event in await collect(calls.stream("hi"))] == ["ok"]
        events.pop()
        with pytest.raises(e.InvalidAgentResponseError, match="nothing that is a task"):
            await collect(calls.stream("hi"))


async def test_base64_is_a_guess_until_a_file_proves_the_raw_form_which_is_then_kept(caplog):
    agent = Files()
    async with grpc_agent("0.3", SendMessage=agent.send) as address, discovering(address) as discovery:
        found = await discovery.find(Call())
        await files_from(found.client, t.Part(raw=b"hi"))
        assert "guess that the agent holds files as base64 text" in caplog.text
        assert any("files as base64 text are a guess" in guess for guess in found.guesses)
        agent.gives = [AMBIGUOUS, BINARY]
        assert await files_from(found.client, "hi") == [AMBIGUOUS, BINARY]
        agent.gives = [AMBIGUOUS]
        found = await discovery.find(Call())
        assert await files_from(found.client, t.Part(raw=b"hi")) == [AMBIGUOUS]
        assert (agent.got, found.guesses) == ([b"aGk=", b"hi"], [])


async def test_the_guess_is_the_raw_form_for_an_agent_that_words_its_errors_as_those_with_that_form_do():
    async def get(data, context):
        id = v03.GetTaskRequest.FromString(data).name.removeprefix("tasks/")
        await context.abort(grpc.StatusCode.NOT_FOUND, f"Task not found: {id}")

    agent = Files()
    agent.gives = [AMBIGUOUS]
    async with grpc_agent("0.3", SendMessage=agent.send, GetTask=get) as address, discovering(address) as discovery:
        found = await discovery.find(Call())
        assert (await files_from(found.client, t.Part(raw=BINARY)), agent.got) == ([AMBIGUOUS], [BINARY])
        assert any("their own bytes are a guess" in guess for guess in found.guesses)


async def test_a_form_that_was_set_is_obeyed_even_when_a_file_disproves_it(caplog):
    agent = Files()
    agent.gives = [BINARY]
    async with (
        grpc_agent("0.3", SendMessage=agent.send) as address,
        running(address, upstream_file_bytes="base64") as bridge,
        client(bridge) as calls,
    ):
        for _ in range(2):
            with pytest.raises(e.InvalidAgentResponseError, match="upstream_file_bytes"):
                await calls.send(t.Part(raw=b"hi"))
    assert (agent.got, "guess" in caplog.text) == ([b"aGk="] * 2, False)


async def test_over_http_json_03_a_file_is_in_base64_twice_until_one_comes_in_it_once():
    agent = Picky(layout="rest")
    async with listening(agent.handle) as origin, discovering(origin + BASE) as discovery:
        calls = Calls((await discovery.find(Call())).client)
        task = await calls.send(t.Part(raw=BINARY))
        assert task.artifacts[0].parts[0].raw == BINARY
        once = base64.b64encode(BINARY)
        agent.tasks[task.id]["artifacts"][0]["parts"] = [{"file": {"fileWithBytes": once.decode()}}]
        assert await calls.get(task.id) == task
        await calls.send(t.Part(raw=BINARY))
    sent = [message["content"][0]["file"]["fileWithBytes"] for message in agent.ran]
    assert sent == [base64.b64encode(once).decode(), once.decode()]

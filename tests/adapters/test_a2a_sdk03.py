"""An executor written for a2a-sdk 0.3, served from an environment that has that release beside our dependencies."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.testing import artifact_data
from tests.support.calls import client, collect, request, state, texts
from tests.support.peers import OFFLINE, python_with
from tests.support.processes import ANY_PORTS, ROOT, Process

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
KEY = {"x-api-key": "k3y"}
ENVIRONMENT = OFFLINE | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "bridge", Path(__file__).parent)))}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    keys = tmp_path_factory.mktemp("sdk03") / "keys"
    keys.write_text("ops:k3y\n")
    command = [python_with("ours_with_sdk03"), "-m", "a2a_grpc_bridge", "serve", "sdk03_executor:Sample"]
    with Process([*command, *ANY_PORTS, "--api-keys", keys], env=ENVIRONMENT) as server:
        server.grpc, server.url = server.wait_until(
            lambda: re.search(r"gRPC +(\S+)\nHTTP +(\S+)\n", server.output)
        ).groups()
        yield server


@pytest.fixture(params=["grpc", "0.3"])
async def calls(request, sample):
    async with client(sample, request.param, headers=KEY) as calls:
        yield calls


async def test_a_message_is_a_direct_reply(calls):
    (event,) = await collect(calls.stream("greet"))
    assert event.message.parts[0].text == "hello"


async def test_a_whole_task_gives_its_artifacts_and_its_ending(calls):
    task = await calls.send("whole")
    assert (state(task), texts(task)) == (t.TASK_STATE_COMPLETED, ["all at once"])


async def test_chunks_stream_and_events_with_no_parts_do_no_harm(calls):
    events = await collect(calls.stream("chunks"))
    assert texts(*events) == ["a", "b", "c"]
    assert events[-2].artifact_update.last_chunk
    task = await calls.get(events[0].task.id)
    assert (state(task), [len(artifact.parts) for artifact in task.artifacts]) == (t.TASK_STATE_COMPLETED, [3])


async def test_an_answer_finds_what_the_sdk_would_show_it(calls):
    asked = await calls.send("ask")
    assert (state(asked), asked.status.message.parts[0].text) == (t.TASK_STATE_INPUT_REQUIRED, "which?")
    answer = request("describe", task=asked)
    answer.metadata["tier"] = 2
    done = (await calls.service.send_message(answer, calls.call())).task
    seen = {"state": "input-required", "history": ["user", "agent", "user"], "user": "ops", "key": "k3y"}
    assert artifact_data(done) == [seen | {"metadata": {"tier": 2}, "day": "2030-01-02"}]


async def test_files_and_data_go_both_ways(calls):
    file = t.Part(raw=b"\xfb\xff\x00", filename="a.bin", media_type="application/octet-stream")
    others = [t.Part(url="https://files.example/a.png"), t.Part(data={"number_value": 3})]
    (artifact,) = (await calls.send("reverse", file, *others)).artifacts
    file.raw = file.raw[::-1]
    assert list(artifact.parts) == [file, *others]


async def test_an_sdk_error_keeps_its_kind_and_another_stays_in_the_log(calls):
    with pytest.raises(e.InvalidParamsError, match="not like that"):
        await calls.send("refuse")
    task = await calls.send("crash")
    assert state(task) == t.TASK_STATE_FAILED
    assert "secret" not in str(task)


async def test_a_cancel_reaches_the_executor(calls, sample):
    task = await calls.cancel((await calls.start("slow")).id)
    assert state(task) == t.TASK_STATE_CANCELED
    sample.wait_until(lambda: f"canceled {task.id}" in sample.output)


def test_serving_takes_an_instance():
    program = """
import asyncio, sdk03_executor
from a2a_grpc_bridge import connect, serving

async def main():
    async with serving(sdk03_executor.Sample(), store="memory", grpc="127.0.0.1:0", http="127.0.0.1:0") as server:
        async with connect(server.url) as client:
            print((await client.send("chunks")).text)

asyncio.run(main())
"""
    command = [python_with("ours_with_sdk03"), "-c", program]
    assert subprocess.check_output(command, env=os.environ | ENVIRONMENT, text=True, timeout=90) == "abc\n"

"""Executors written for a2a-sdk. They also run the whole contract suite, in test_contract.py."""

import json
import subprocess
import sys
from urllib.request import urlopen

import pytest
from a2a import types as sdk
from a2a.utils.errors import InvalidParamsError as SdkInvalidParams

from a2a_grpc import errors as e
from a2a_grpc import types as t
from tests.agents.sdk_demo import Demo
from tests.support.calls import client, collect, eventually, running, texts
from tests.support.processes import ROOT, Served


@pytest.mark.parametrize(
    ("attribute", "card", "name"), [("Demo", None, "Demo"), ("instance", {"name": "Mine"}, "Mine")]
)
@pytest.mark.slow
async def test_serve_takes_a_class_or_an_instance_with_or_without_a_card(attribute, card, name, tmp_path):
    (tmp_path / "card.json").write_text(json.dumps(card))
    options = ["--store", "memory", *(["--card", tmp_path / "card.json"] if card else [])]
    with Served("serve", f"sdk_demo:{attribute}", *options, cwd=ROOT / "tests/agents") as server:
        async with client(server) as calls:
            assert texts(await calls.send("hello")) == ["hello"]
        with urlopen(f"{server.url}/.well-known/agent-card.json") as reply:
            served = json.load(reply)
    assert (served["name"], served["description"]) == (name, Demo.__doc__)


async def test_a_message_is_a_direct_reply_and_an_sdk_error_keeps_its_kind():
    async with running(Demo) as server, client(server) as calls:
        (event,) = await collect(calls.stream("greet"))
        assert event.message.parts[0].text == "hello"
        with pytest.raises(e.InvalidParamsError, match="not like that"):
            await calls.send("refuse")


async def test_the_executor_sees_what_the_sdk_would_show_it_and_is_not_cut_short(tmp_path):
    (tmp_path / "keys").write_text("ops:k3y\n")
    executor = Demo()
    async with (
        running(executor, api_keys=tmp_path / "keys") as server,
        client(server, headers={"x-api-key": "k3y"}) as calls,
    ):
        task = await calls.send("describe", task=await calls.send("ask"))
        assert texts(task) == ["TASK_STATE_INPUT_REQUIRED", "ops", "k3y"]
        await eventually(lambda: executor.notes)
        canceled = await calls.cancel((await calls.start("slow")).id)
    assert executor.notes == ["asked", f"canceled {canceled.id}"]


def test_nothing_else_needs_the_sdk():
    program = (
        "import sys, a2a_grpc.testing, a2a_grpc_bridge.cli; from a2a_grpc_bridge import *; print('a2a' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.parametrize("library", ["ours", "the SDK's"])
async def test_a_subclass_of_an_error_ends_the_task_as_its_parent_does(library):
    class NoSuchCity(e.InvalidParamsError if library == "ours" else SdkInvalidParams):
        pass

    class Picky(Demo):
        async def execute(self, context, queue):
            status = {"state": t.TASK_STATE_WORKING}
            await queue.enqueue_event(sdk.TaskStatusUpdateEvent(task_id=context.task_id, status=status))
            raise NoSuchCity("no such city")

    async with running(Picky) as server, client(server) as calls:
        status = (await calls.send("Atlantis")).status
    assert (status.state, status.message.parts[0].text) == (t.TASK_STATE_REJECTED, "no such city")

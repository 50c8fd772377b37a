"""docs/other-languages.md: which methods an agent must have, and its Go agent."""

import json
import re
import shlex
from contextlib import ExitStack, aclosing

import pytest

from a2a_grpc import errors as e
from a2a_grpc import types as t
from tests.stubs.sparse import Sparse, over_grpc, over_json_rpc
from tests.stubs.support import PATIENT, run
from tests.support import docs
from tests.support.calls import client, running, texts
from tests.support.processes import ROOT, Process, Served, free_port, need

PAGE = "docs/other-languages.md"
ROWS = re.findall(r"^\| (`Send.*?) \| ((?:(?:yes|no) \| ?){5})$", (ROOT / PAGE).read_text(), re.M)


async def subscribe(calls, task):
    async with aclosing(calls.subscribe(task.id)) as events:
        await anext(events)


async def works(call):
    try:
        await call
    except e.UnsupportedOperationError:
        return False
    return True


@pytest.mark.parametrize("over", [over_grpc, over_json_rpc])
@pytest.mark.parametrize("row", range(6))
async def test_callers_get_what_the_table_says_for_an_agents_methods(over, row, tmp_path):
    methods, cells = ROWS[row]
    has_store, *promised = (word == "yes" for word in re.findall(r"\w+", cells))
    (tmp_path / "card.json").write_text('{"name": "Sparse"}')
    options = {"card": tmp_path / "card.json"} | ({"store": "memory"} if has_store else {})
    agent = Sparse(re.findall(r"\w+", methods))
    async with over(agent) as url, running(url, **options) as bridge, client(bridge) as calls:
        answered = await calls.send("this", task=await calls.send("ask"))
        assert texts(answered) == ["this"]
        events = [event async for event in calls.stream("hello")]
        assert t.TASK_STATE_COMPLETED in (events[-1].status_update.status.state, events[-1].task.status.state)
        slow = await calls.start("slow")
        uses = (subscribe(calls, slow), calls.get(answered.id), calls.cancel(slow.id), calls.list())
        assert [await works(use) for use in uses] == promised


@PATIENT
@pytest.mark.slow
def test_the_go_agent_gets_a_typed_service_from_the_bridge(tmp_path):
    need("go")
    port = free_port()
    (code,) = docs.blocks(PAGE, "go")
    (card,) = docs.blocks(PAGE, "json")
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/main.go").write_text(code.replace(":9001", f":{port}"))
    (tmp_path / "card.json").write_text(card)
    generate, build, agent, bridge, *calls = (line.removesuffix(" &") for line in docs.commands(PAGE))

    def do(command):
        program, *arguments = shlex.split(command)
        return run(need(program), *arguments, cwd=tmp_path)

    do(generate)
    do(build)
    with ExitStack() as stack:
        stack.enter_context(Process([agent], cwd=tmp_path)).wait_for_port(port)
        server = stack.enter_context(Served(*shlex.split(bridge.replace(":9001", f":{port}"))[1:], cwd=tmp_path))
        typed = do(calls[0].replace("127.0.0.1:50051", server.grpc))
        plain = do(calls[1].replace("http://127.0.0.1:8000", server.url))
    assert json.loads(typed) == {"words": "3"}
    assert re.search(r'"words": ?3', plain)

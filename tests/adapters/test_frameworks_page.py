"""Runs docs/frameworks.md, and checks what holds for every kind of object that can be served."""

import re
import subprocess
import sys

import pytest
from langgraph.graph import MessagesState, StateGraph

from a2a_grpc.errors import SetupError
from a2a_grpc.testing import LocalAgent
from a2a_grpc_bridge import asgi_app
from tests.support.calls import client, texts
from tests.support.docs import blocks, commands
from tests.support.operating import CARD, fetch
from tests.support.peers import OFFLINE
from tests.support.processes import ROOT, Served

PAGE = "docs/frameworks.md"
NAMES = {
    "greeter:graph": "Greeter",
    "lasting:graph": "lasting graph",
    "assistant:agent": "Assistant",
    "adapted:served": "Chatter",
}


@pytest.mark.slow
@pytest.mark.parametrize("command", commands(PAGE))
async def test_each_command_of_the_page_serves_its_agent(command, tmp_path):
    files = re.findall(r"Save (?:this|it) as\s+`(\w+\.py)`", (ROOT / PAGE).read_text())
    for file, program in zip(files, blocks(PAGE, "python"), strict=True):
        (tmp_path / file).write_text(program)
    _, subcommand, name = command.split()
    with Served(subcommand, name, cwd=tmp_path, env=OFFLINE) as server:
        async with client(server) as calls:
            assert "".join(texts(await calls.send("hi"))) == "Hello!"
        assert (await fetch(server.url + CARD)).json["name"] == NAMES[name]


@pytest.mark.slow
def test_recognizing_an_object_imports_no_framework():
    program = """
import sys
from a2a_grpc.testing import LocalAgent

async def bare(turn): ...

LocalAgent(bare)
print({"a2a", "langgraph", "langchain_core", "pydantic_ai"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("take", [LocalAgent, asgi_app])
@pytest.mark.parametrize("thing", [3, StateGraph(MessagesState), StateGraph])
def test_what_cannot_be_served_is_told_what_can(take, thing):
    with pytest.raises(SetupError, match=r"cannot be served; give .* a compiled LangGraph graph"):
        take(thing)

import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack

import pytest

from a2a_grpc.engine.running.resuming import MAX_TRIES
from a2a_grpc.task.failures import Failure
from tests.support.calls import client, running, texts
from tests.support.docs import blocks, commands
from tests.support.engines import finished
from tests.support.processes import ROOT, Served, free_port
from tests.support.tricks import tricky

PAGE = "docs/durability.md"
RESUMING = "docs/resuming.md"


async def test_the_pages_options_are_accepted():
    [text] = blocks(PAGE, "toml")
    async with running(tricky, **tomllib.loads(text)) as server, client(server) as calls:
        assert texts(await calls.send("hello")) == ["hello"]


async def test_the_pages_commands_start_two_replicas_of_one_agent(postgres):
    export, *starts = map(shlex.split, commands(PAGE))
    env = {export[1].partition("=")[0]: postgres.database()}
    with ExitStack() as stack:
        lines = [[f"127.0.0.1:{free_port()}" if ":" in word else word for word in words[1:-1]] for words in starts]
        one, other = [stack.enter_context(Served(*words, env=env)) for words in lines]
        async with client(one) as a, client(other, "1.0") as b:
            assert texts(await b.send("this one", task=await a.send("ask"))) == ["this one"]


@pytest.mark.slow
async def test_the_reporter_has_each_page_once_after_a_kill(tmp_path):
    (tmp_path / "reporter.py").write_text(blocks(RESUMING, "python")[0])
    [(_, *arguments)] = map(shlex.split, commands(RESUMING))
    with Served(*arguments, cwd=tmp_path) as server:
        async with client(server) as calls:
            events = calls.stream("go")
            task = (await anext(events)).task
            while not texts(await anext(events)):
                pass
            server.kill()
    with Served(*arguments, cwd=tmp_path) as server:
        async with client(server) as calls:
            assert texts(await finished(calls, task.id)) == [f"Page {page}. " for page in range(10)]


@pytest.mark.slow
@pytest.mark.parametrize("program", blocks(RESUMING, "python")[1:], ids=["resources", "conversations"])
def test_the_programs_on_resources_and_conversations_run(program):
    subprocess.run([sys.executable, "-c", program], check=True, timeout=90)


def test_the_page_has_every_reason_for_a_failure_and_the_number_of_tries():
    text = (ROOT / RESUMING).read_text()
    table = text.partition("| Reason |")[2].partition("\n\n")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.M) == list(Failure)
    assert f"**{MAX_TRIES} times**" in text

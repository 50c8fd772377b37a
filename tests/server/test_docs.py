import asyncio
import json
import re
import shlex
import subprocess

from a2a_grpc import errors as e
from tests.support.docs import commands
from tests.support.processes import ROOT, need

PAGE = "docs/generations.md"


async def test_the_commands_begin_one_task_and_read_it_in_each_generation(served):
    replies = []
    for command in commands(PAGE):
        program, *arguments = shlex.split(command.replace("http://127.0.0.1:8000", served.url))
        replies.append(json.loads(await asyncio.to_thread(subprocess.check_output, [need(program), *arguments])))
    sent, either, current = replies
    assert sent["result"] == either["result"]
    assert either["result"]["artifacts"][0]["parts"] == [{"kind": "text", "type": "text", "text": "hello"}]
    assert (current["id"], current["artifacts"][0]["parts"]) == ("mine", [{"text": "hello"}])


def test_the_table_of_errors_is_the_one_in_the_code():
    rows = re.findall(r"^\| `(\w+)` \| (-\d+) \| (\w+) \| (\d+) \|$", (ROOT / PAGE).read_text(), re.M)
    kinds = [kind for kind in vars(e).values() if isinstance(kind, type) and issubclass(kind, e.A2AError)]
    assert sorted(rows) == sorted((kind.reason, str(kind.code), kind.status, str(kind.http_status)) for kind in kinds)

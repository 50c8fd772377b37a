import shlex
import tomllib
from contextlib import ExitStack

from tests.support.calls import client, running, texts
from tests.support.docs import blocks, commands
from tests.support.processes import Served, free_port
from tests.support.tricks import tricky

PAGE = "docs/durability.md"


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

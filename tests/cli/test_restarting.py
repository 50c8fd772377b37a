"""`serve --reload`, and what a developer is told of a module that does not import."""

import os
import re
import signal
import socket
from pathlib import Path

import pytest
from watchfiles import Change

from a2a_grpc_bridge.cli.restarting import Sources
from tests.support.calls import client, eventually, texts
from tests.support.processes import ANY_PORTS, Served, run_cli

AGENT = """
import os
from words import WORD

async def speaker(turn):
    await turn.add_artifact(WORD, str(os.getpid()))
"""


@pytest.fixture
def reloading(tmp_path):
    (tmp_path / "mine.py").write_text(AGENT)
    (tmp_path / "words.py").write_text("WORD = 'one'")
    with Served("serve", "mine:speaker", "--reload", cwd=tmp_path, start_new_session=True) as server:
        yield server


async def speak(server, dialect="grpc"):
    """The agent's word, and its process."""
    async with client(server, dialect) as calls:
        word, pid = texts(await calls.send("hi"))
    return word, int(pid)


def starts(server):
    return re.findall(r"gRPC +(\S+)\nHTTP +(\S+)\n", server.output)


def is_running(pid):
    """An orphan that has ended stays in the table until someone collects it, which a container may never do."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    stat = Path(f"/proc/{pid}/stat")
    return not (stat.exists() and ") Z " in stat.read_text())


@pytest.mark.slow
async def test_a_save_restarts_on_the_same_ports_and_a_syntax_error_lasts_until_the_next(reloading, tmp_path):
    words = tmp_path / "words.py"
    assert (await speak(reloading))[0] == "one"
    before = words.stat()
    words.write_text("WORD = 'two'")
    os.utime(words, ns=(before.st_atime_ns, before.st_mtime_ns))  # As if in the same second.
    reloading.wait_until(lambda: len(starts(reloading)) == 2)
    assert [(await speak(reloading, dialect))[0] for dialect in ("grpc", "1.0")] == ["two", "two"]

    words.write_text("WORD = ")
    reloading.wait_until(lambda: "starts again at the next save" in reloading.output)
    assert re.search(r"ERROR importing mine failed.*SyntaxError.*words.py", reloading.output)
    words.write_text("WORD = 'three'")
    reloading.wait_until(lambda: len(starts(reloading)) == 3)
    async with client(reloading) as calls:
        assert texts(await calls.send("hi"))[0] == "three"
        assert len((await calls.list()).tasks) == 4
    assert set(starts(reloading)) == {(reloading.grpc, reloading.url)}
    assert re.findall(r"(\S+) changed", reloading.output) == ["words.py"] * 3  # The store was written to, too.


@pytest.mark.slow
async def test_a_hangup_reaches_the_server_and_does_not_restart_it(reloading):
    before = await speak(reloading)
    reloading.popen.send_signal(signal.SIGHUP)
    reloading.wait_until(lambda: "reloaded the configuration" in reloading.output)
    assert await speak(reloading) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number", "code"),
    [(os.killpg, signal.SIGINT, 0), (os.kill, signal.SIGTERM, 0), (os.kill, signal.SIGKILL, -signal.SIGKILL)],
    ids=["Ctrl-C", "SIGTERM", "SIGKILL"],
)
async def test_no_server_is_left_behind(reloading, send, number, code):
    _, child = await speak(reloading)
    send(reloading.popen.pid, number)
    assert reloading.popen.wait(30) == code
    await eventually(lambda: not is_running(child))
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(reloading.grpc.split(":"))
    assert "Traceback" not in reloading.output


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("agent.py", True),
        ("pack/tools.py", True),
        ("card.json", True),
        (".env", True),
        ("notes.json", False),
        (".a2a-grpc/agent.sqlite-wal", False),
        (".venv/lib/module.py", False),
        ("env/lib/site-packages/module.py", False),
        (".#agent.py", False),
    ],
)
def test_only_the_users_sources_count_even_below_a_hidden_folder(name, counts, tmp_path, monkeypatch):
    folder = tmp_path.resolve() / ".projects"
    folder.mkdir()
    monkeypatch.chdir(folder)
    assert Sources([folder], [Path("card.json")]).includes(Change.modified, str(folder / name)) == counts


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["mine:agent"], ["--demo", "--authenticate", "mine:hook"]])
def test_debugging_shows_the_traceback_of_a_module_that_fails_to_import(arguments, tmp_path):
    (tmp_path / "mine.py").write_text("import helper\nhelper.connect()")
    (tmp_path / "helper.py").write_text("def connect():\n    raise KeyError('DATABASE')")
    result = run_cli("serve", *arguments, *ANY_PORTS, "--log-level", "debug", cwd=tmp_path)
    assert result.returncode == 2
    assert re.search(r'Traceback.*mine.py", line 2.*helper.py", line 2', result.stderr, re.S)
    assert result.stderr.endswith("error: importing mine failed (helper.py, line 2): KeyError: 'DATABASE'\n")

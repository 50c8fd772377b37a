"""The real commands: SIGHUP, `--check`, and the page on teams."""

import asyncio
import json
import re
import signal
import socket
import sys

import pytest

from a2a_grpc import errors as e
from a2a_grpc import types as t
from tests.support.calls import client, collect, eventually, running, state, texts
from tests.support.docs import blocks, commands
from tests.support.operating import Typed, run_typed
from tests.support.processes import ROOT, Process, Served, free_port, run_cli
from tests.support.security import who, witness
from tests.support.teams import Files, key_of

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")]
PAGE = "docs/teams.md"


async def hang_up(server, words="reloaded the configuration"):
    before = server.output.count(words)
    server.popen.send_signal(signal.SIGHUP)
    await eventually(lambda: server.output.count(words) > before)


async def test_the_page_on_teams_works_and_sighup_revokes_a_key(tmp_path):
    check, start, send = commands(PAGE)
    async with running(witness) as agent:
        text = re.sub(r"http://127.0.0.1:900.", agent.url, blocks(PAGE, "toml")[0])
        (tmp_path / "bridge.toml").write_text(text)
        (tmp_path / "keys.txt").write_text(blocks(PAGE, "text")[0])
        checked = run_typed(check, cwd=tmp_path)
        assert (checked.returncode, checked.stdout, checked.stderr) == (0, "The configuration is valid.\n", "")
        assert sorted(path.name for path in tmp_path.iterdir()) == ["bridge.toml", "keys.txt"]
        with Typed(start, cwd=tmp_path) as server:
            sent = await asyncio.to_thread(run_typed, send.replace("http://127.0.0.1:8000", server.url))
            assert "hello" in sent.stdout, sent.stderr
            async with client(server, headers=key_of("alice")) as alice, client(server, "1.0", key_of("bob")) as bob:
                with pytest.raises(e.PermissionDeniedError):
                    await alice.send("hello", tenant="payroll")
                seen = json.loads(texts(await bob.send("who", tenant="payroll"))[0])
                assert seen["headers"]["x-caller"] == "bob"
                ending = alice.stream("slow", tenant="flights")
                staying = bob.stream("slow", tenant="flights")
                await anext(ending)
                first = await anext(staying)
                (tmp_path / "keys.txt").write_text("bob:key-of-bob\n")
                await hang_up(server)
                with pytest.raises(e.UnauthenticatedError):
                    await collect(ending)
                await bob.cancel(first.task.id, tenant="flights")
                assert state((await collect(staying))[-1]) == t.TASK_STATE_CANCELED
            assert "grant_scopes: alice has no key" in server.output


async def test_flags_and_variables_still_win_over_the_file_after_a_reload(tmp_path):
    files = Files(tmp_path)
    files.write(api_keys=files.write_keys("alice"), store="memory")
    flags = ("--config", files.config, "--grant-scopes", "alice=flag")
    with Served("serve", "tests.support.security:witness", *flags, **in_project("*=flag")) as server:
        files.write(grant_scopes={"alice": "file"}, require_scopes={"*": "none"}, log_level="debug")
        await hang_up(server)
        assert (await who(server, headers=key_of("alice")))["scopes"] == ["flag"]
        await eventually(lambda: "SendMessage over grpc" in server.output)
        files.config.write_text("[")
        await hang_up(server, "the reload failed")
        assert (await who(server, headers=key_of("alice")))["name"] == "alice"
        server.popen.terminate()
        assert await asyncio.to_thread(server.popen.wait, 60) == 0


def in_project(scopes):
    return {"env": {"A2A_GRPC_REQUIRE_SCOPES": scopes, "PYTHONPATH": str(ROOT)}}


def test_a_check_takes_no_port_calls_no_agent_and_opens_no_store(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        taken.setblocking(False)
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        ports = ("--http", address, "--grpc", address, "--audit-log", "audit.jsonl", "--check")
        for arguments in (
            ("bridge", f"http://{address}", "--store", f"postgresql://{address}/db"),
            ("serve", "--demo"),
        ):
            result = run_cli(*arguments, *ports, cwd=tmp_path)
            assert (result.returncode, result.stderr) == (0, "")
        with pytest.raises(BlockingIOError):
            taken.accept()
    assert not list(tmp_path.iterdir())
    result = run_cli("serve", "--demo", "--check", "--api-keys", "absent.txt", cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)


async def test_the_documented_program_drains_on_sigterm(tmp_path):
    (program,) = [block for block in blocks("docs/deployment.md", "python") if "SIGTERM" in block]
    (tmp_path / "main.py").write_text(program)
    port = free_port()
    variables = {"A2A_GRPC_HTTP": f"127.0.0.1:{port}", "A2A_GRPC_GRPC": "off"}
    with Process([sys.executable, "main.py"], env=variables, cwd=tmp_path) as server:
        server.url = f"http://127.0.0.1:{port}"
        server.wait_for_port(port)
        async with client(server, "1.0") as calls:
            stream = calls.stream("tick 10")
            await anext(stream)
            server.popen.terminate()
            assert state((await collect(stream))[-1]) == t.TASK_STATE_COMPLETED
        assert await asyncio.to_thread(server.popen.wait, 60) == 0

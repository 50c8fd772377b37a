"""`a2a-grpc admin`, and the commands of its page."""

import asyncio
import json
import os
import pty
import re
import threading
from string import Template
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc.values import MAX_NESTING
from a2a_grpc_bridge.cli import app
from tests.admin.support import KEYS, headers_of, site
from tests.support.calls import client, eventually, nested, running, texts
from tests.support.docs import blocks, commands
from tests.support.operating import Typed, run_typed
from tests.support.processes import run_cli
from tests.support.receiver import Receiver

pytestmark = pytest.mark.slow
PAGE = "docs/admin.md"


_streams = threading.Lock()


def variables(address, key=KEYS["olga"]):
    return {"A2ACLI_SERVER": address, "A2ACLI_API_KEY": key}


async def admin(address, *words, **options):
    """Runs the command in this process, which takes a fraction of the time of starting one."""

    def run():
        with _streams:
            result = CliRunner().invoke(app, ["admin", *map(str, words)], env=variables(address, **options))
        return SimpleNamespace(returncode=result.exit_code, stdout=result.stdout, stderr=result.stderr)

    return await asyncio.to_thread(run)


async def answered(answer, address, *words):
    """Runs it as a process, with a terminal on which the answer is typed."""
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, f"{answer}\n".encode())
        return await asyncio.to_thread(run_cli, "admin", *words, stdin=terminal, env=os.environ | variables(address))
    finally:
        os.close(keyboard)
        os.close(terminal)


async def test_the_pages_commands_work(tmp_path, postgres):
    [configuration] = blocks(PAGE, "toml")
    (tmp_path / "server.toml").write_text(configuration)
    (tmp_path / "keys.txt").write_text(f"ann:{KEYS['ann']}\nolga:{KEYS['olga']}\n")
    start, export, *asking, copy = commands(PAGE)
    with Typed(start, cwd=tmp_path) as server:
        async with client(server, "1.0", headers_of("ann")) as ann:
            await ann.send("hello")
            task = await ann.send("ask")

        server.wait_for_port(int(server.grpc.rpartition(":")[2]))

        def typed(command):
            moved = command.replace("http://127.0.0.1:8000", server.url).replace("127.0.0.1:50051", server.grpc)
            return Template(moved).substitute(OLGAS_KEY=KEYS["olga"], TASK=task.id)

        env = os.environ | dict(word.split("=") for word in typed(export).split()[1:])
        *ours, grpcurl, curl = map(typed, asking)
        results = [run_typed(command, env=env) for command in (grpcurl, curl, *ours)]
    assert [result.returncode for result in results] == [0] * len(asking), results
    by_grpcurl, by_curl, listed, shown, canceled, parked, replayed, erased, forgotten = results
    assert json.loads(by_grpcurl.stdout) == json.loads(by_curl.stdout)
    assert re.fullmatch(
        rf"TASK +STATE +AGE +CALLER +SCHEME\n{task.id}  input-required +\d+s +ann +api-key\n", listed.stdout
    )
    assert re.search(r"caller says +ask\n.*\n.* input-required +which\?\n", shown.stdout)
    assert (canceled.stdout, erased.stdout) == (f"Canceled task {task.id}.\n", f"Erased task {task.id}.\n")
    assert (parked.stderr, replayed.stdout) == ("No parked webhooks.\n", "Replaying 0 webhooks.\n")
    assert forgotten.stdout == "Erased 1 task of ann.\n"
    copied = run_typed(re.sub(r"postgresql://\S+", postgres.database(), copy), cwd=tmp_path)
    assert "The copy is verified." in copied.stdout, copied.stderr


async def test_callers_text_stays_text_and_chunks_share_a_line(tmp_path):
    nasty = "\x1b[2J\u202e[bold]\n9  forged"
    async with Receiver() as receiver, site(demo, tmp_path) as here:
        receiver.answer = lambda path, attempt: 410
        parts = "chunks 1200", nested(MAX_NESTING - 1, string_value=nasty), t.Part(raw=b"abc", filename=nasty)
        task = await here.ann.send(*parts, context_id=nasty, **receiver.config("/hush", id=nasty))
        await eventually(here.olga.parked)
        url = here.server.url
        shown, verbose, as_json, parked = await asyncio.gather(
            admin(url, "show", task.id),
            admin(f"grpc://{here.server.grpc}", "show", task.id, "--verbose"),
            admin(url, "show", task.id, "-o", "json"),
            admin(url, "webhooks", "--caller", "ann"),
        )
    for result in (shown, verbose, as_json, parked):
        assert result.returncode == 0, result.stderr
        assert all(line.isprintable() and not line.startswith("9") for line in result.stdout.split("\n"))
    assert r"Context ID: \x1b[2J\u202e[bold]\n9  forged" in shown.stdout
    assert re.search(r"working\n +3 +artifact +chunks \(1,200 chunks\): 0+ .*…\n.* completed\n$", shown.stdout)
    assert verbose.stdout.count(" artifact ") == 1200
    document = json.loads(as_json.stdout)
    assert (document["task"]["contextId"], len(document["events"]), document["nextPageToken"]) == (nasty, 1203, "")
    assert receiver.url("") in parked.stdout and "hush" not in parked.stdout


async def test_a_list_comes_a_page_at_a_time_or_whole(tmp_path):
    async with site(demo, tmp_path) as here:
        ids = [(await here.ann.send("hello")).id for _ in range(3)][::-1]
        url = here.server.url
        first, whole, old = await asyncio.gather(
            admin(url, "tasks", "--limit", 2),
            admin(url, "tasks", "--limit", 1, "--all", "--state", "finished,working", "-o", "json"),
            admin(url, "tasks", "--older-than", "2h"),
        )
        rest = await admin(url, "tasks", "--page-token", first.stderr.split()[-1])
    assert [line.split()[0] for line in (first.stdout + rest.stdout).splitlines()] == ["TASK", *ids[:2], "TASK", ids[2]]
    assert [task["id"] for task in json.loads(whole.stdout)["tasks"]] == ids
    assert (old.returncode, old.stdout, old.stderr) == (0, "", "No tasks.\n")


async def test_nothing_is_erased_without_a_yes(tmp_path):
    async with site(demo, tmp_path) as here:
        task = await here.ann.send("hello")
        url = here.server.url
        unasked, unset, declined = await asyncio.gather(
            admin(url, "erase", task.id),
            admin(url, "erase-caller", "", "--yes"),
            answered("", url, "erase", task.id),
        )
        assert (unasked.returncode, unset.returncode, declined.returncode) == (2, 2, 1)
        assert "--yes" in unasked.stderr and f"Erase the completed task {task.id} of ann?" in declined.stderr
        assert texts(await here.ann.get(task.id)) == ["hello"]
        agreed = await answered("y", url, "erase-caller", "ann")
        assert "who has 1 task?" in agreed.stderr
        assert await here.olga.ids() == []


async def test_failures_are_told_alike_over_grpc_and_http(tmp_path):
    async with site(demo, tmp_path) as here, running(demo) as plain:
        for address in (lambda server: server.url, lambda server: f"grpc://{server.grpc}"):
            denied, missing, off = await asyncio.gather(
                admin(address(here.server), "tasks", key=KEYS["ann"]),
                admin(address(here.server), "cancel", "unknown", "-o", "json"),
                admin(address(plain), "tasks"),
            )
            assert (denied.returncode, denied.stderr) == (4, "error: the operators' service needs the scope ops\n")
            assert (missing.returncode, json.loads(missing.stdout)["error"]["code"]) == (1, "TaskNotFoundError")
            assert (off.returncode, "admin_scope" in off.stderr) == (1, True)


async def test_certificates_and_tokens_are_taken_as_by_the_calling_commands(authority, issuer):
    certificate, key = authority.issue("olga")
    options = authority.serving | issuer.options | {"tls_client_ca": authority.path, "admin_scope": "ops"}
    flags = "--ca", authority.path, "--cert", certificate, "--key", key, "--bearer", issuer.token(scope="ops")
    async with running(demo, **options) as server:
        *trusting, doubting = await asyncio.gather(
            admin(server.url, "tasks", *flags, key=""),
            admin(f"grpcs://{server.grpc}", "tasks", *flags, key=""),
            admin(server.url, "tasks", *flags[2:], key=""),
        )
    assert [result.stderr for result in trusting] == ["No tasks.\n"] * 2
    assert (doubting.returncode, "--ca" in doubting.stderr) == (3, True)

import asyncio
import base64
import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from a2a_grpc import Caller, agent
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc.errors import UnauthenticatedError
from a2a_grpc_bridge import connect
from examples.flights import booker
from tests.support.calls import chunks, running
from tests.support.cutter import behind_cutter
from tests.support.docs import commands
from tests.support.processes import BIN, COMMAND, free_port, run_cli

pytestmark = pytest.mark.slow
HOSTILE = "a\x1b]0;title\x07\x9b2J\rb\n\nState: FORGED"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Keeps the settings of whoever runs the tests out of them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".env").touch()
    for name in [name for name in os.environ if name.startswith("A2ACLI_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def url(demo_server, own_folder, monkeypatch):
    monkeypatch.setenv("A2ACLI_AGENT_CARD", demo_server.url)
    return demo_server.url


async def cli(*arguments, code=0, **options):
    done = await asyncio.to_thread(run_cli, *arguments, **{"input": ""} | options)
    assert done.returncode == code, done.stdout + done.stderr
    return done


async def as_json(*arguments, **options):
    return json.loads((await cli(*arguments, "-o", "json", **options)).stdout)


async def error_of(*arguments, code, **options):
    error = (await as_json(*arguments, code=code, **options))["error"]
    assert set(error) == {"code", "message", "hint", "a2aCode"}
    return error


def fields(text):
    return dict(line.split(": ", 1) for line in text.splitlines() if ": " in line and not line.startswith(" "))


def started(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return asyncio.create_subprocess_exec(*COMMAND, *arguments, stdin=subprocess.DEVNULL, **pipes)


@agent(name="Mirror")
async def mirror(turn):
    """Says how it was called."""
    call = turn.call
    seen = {"caller": call.caller.name, "via": call.transport.lower(), "version": call.version, "to": turn.metadata}
    await turn.reply(seen | {"trace": call.headers.get("x-trace", "")})


async def mirrored(*arguments, **options):
    return (await as_json("send", "hi", *arguments, **options))["message"]["parts"][0]["data"]


async def test_the_command_that_serve_suggests_works(demo_server):
    hint = next(line for line in demo_server.output.splitlines() if "a2a-grpc send" in line)
    done = await cli(*shlex.split(hint)[1:])
    assert done.stdout.endswith("State: COMPLETED\nArtifact: echo\nText:\n  hello\n\n")
    assert (list(fields(done.stdout))[:2], done.stderr) == (["Task ID", "Context ID"], "")


def test_the_commands_in_the_docs_run(demo_server, tmp_path):
    script = "\n".join(commands("docs/cli.md")).replace("http://127.0.0.1:8000", demo_server.url)
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "  the red one\n" in done.stdout
    assert done.stdout.count("State: CANCELED") >= 3
    assert (tmp_path / "out/order.json").read_text() == '{"seats": 2}\n'


async def test_parts_keep_their_order_and_their_media_types(url, tmp_path):
    (tmp_path / "a.png").write_bytes(b"\xff\0")
    (tmp_path / "saved.json").write_text('{"n": 2}\r\n', encoding="utf-8-sig")
    line = "first words --file a.png --text --file --data - --file a.png --media-type x/y --data saved.json"
    reply = await as_json("send", *line.split(), "--file=https://files.test/b.pdf?x=1", input="[null]")
    raw = {"raw": base64.b64encode(b"\xff\0").decode(), "filename": "a.png"}
    assert reply["task"]["artifacts"][0]["parts"] == [
        {"text": "first words"},
        raw | {"mediaType": "image/png"},
        {"text": "--file"},
        {"data": [None]},
        raw | {"mediaType": "x/y"},
        {"data": {"n": 2}},
        {"url": "https://files.test/b.pdf?x=1", "filename": "b.pdf", "mediaType": "application/pdf"},
    ]
    shown = (await cli("task", "get", reply["task"]["id"])).stdout
    for expected in ("File: a.png, image/png, 2 bytes\n", 'Data:\n  {\n    "n": 2\n  }\n\n', "files.test/b.pdf?x=1\n"):
        assert expected in shown


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("send", "give some text"),
        ("send hi --nope", "--nope"),
        ("send --media-type a/b --text hi", "must follow"),
        ("send --file missing", "cannot read missing"),
        ("send --file big.json --max-message-size 5", "too large"),
        ("send --data big.json", "id: 9007199254740993 cannot be held exactly"),
        ("send --data -", "stdin is not JSON"),
        ("send hi --metadata [1]", "--metadata: must be an object"),
        ("send hi --task-id=", "cannot be empty"),
        ("send hi --async --stream", "cannot be used with"),
        ("send hi --timeout soon", "such as 500ms"),
        ("send hi --svc-param secret", "NAME:VALUE"),
        ("send hi --save big.json", "cannot make the folder"),
        ("send hi --config missing", "cannot read the configuration file"),
        ("task list --status happy", "--status: must be one of"),
    ],
)
async def test_wrong_usage_is_named_and_exits_with_2(url, tmp_path, line, words):
    (tmp_path / "big.json").write_text('{"id": 9007199254740993}')
    error = await error_of(*line.split(), code=2)
    assert (error["code"], words in error["message"]) == ("A2ACLI_ERR_USAGE", True), error


async def test_a_waiting_task_prints_the_command_that_answers_it(url, monkeypatch):
    asked = fields((await cli("send", "ask", "--transport", "rest", "--bearer", "hush")).stdout)
    assert (asked["State"], asked["Message"]) == ("INPUT_REQUIRED", "which?")
    assert "--transport rest" in asked["Resume"]
    assert "hush" not in asked["Resume"]
    monkeypatch.delenv("A2ACLI_AGENT_CARD")
    done = await cli(*shlex.split(asked["Resume"].replace("<reply>", "red"))[1:], "--history", "2")
    assert (fields(done.stdout)["Task ID"], fields(done.stdout)["State"]) == (asked["Task ID"], "COMPLETED")
    assert "Agent: which?\nUser: red\n" in done.stdout
    assert "User: ask" not in done.stdout


async def test_a_failed_task_exits_with_0_and_a_warning(url):
    done = await cli("send", "fail", "-o", "json")
    assert json.loads(done.stdout)["task"]["status"]["state"] == "TASK_STATE_FAILED"
    assert done.stderr == "warning: the task ended as failed\n"


@pytest.mark.parametrize("transport", ["grpc", "jsonrpc", "http+json"])
async def test_a_protocol_error_has_the_same_name_on_every_transport(url, transport):
    error = await error_of("send", "hi", "--task-id", "missing", "--transport", transport, code=1)
    assert (error["code"], error["a2aCode"], "--debug" in error["hint"]) == ("TaskNotFoundError", -32001, True)


async def test_an_agent_or_a_card_that_is_not_there_exits_with_3(url, tmp_path):
    done = await cli("card", "get", "-a", f"127.0.0.1:{free_port()}", code=3)
    assert (done.stdout, done.stderr) == ("", "error: the agent cannot be reached: connection refused\n")
    for reference in (f"{url}/nothing.json", "nothing.json"):
        assert (await error_of("card", "get", "-a", reference, code=3))["code"] == "A2ACLI_ERR_CARD_NOT_FOUND"
    (tmp_path / "broken.json").write_text("{")
    assert (await error_of("send", "hi", "-a", "broken.json", code=1))["code"] == "A2ACLI_ERR_CARD_INVALID"


async def test_a_card_is_shown_validated_and_used_from_a_file_in_its_own_order(tmp_path):
    async with running(mirror) as server:
        card = await as_json("card", "get", "-a", server.url.removeprefix("http://"), "--validate")
        assert "url" not in card
        card["supportedInterfaces"].reverse()
        del card["description"]
        (path := tmp_path / "my card.json").write_text(json.dumps(card), encoding="utf-8-sig")
        assert (await mirrored("-a", path.as_uri()))["via"] == "http+json"
        assert (await mirrored("-a", path, "--transport", "GRPC", "--transport", "JSONRPC"))["via"] == "grpc"
    shown = fields((await cli("card", "get", "-a", path)).stdout)
    assert (shown["Name"], shown["Streaming"], shown["Signature"]) == ("Mirror", "yes", "absent")
    assert "description is missing" in (await error_of("card", "get", "-a", path, "--validate", code=1))["message"]


async def test_an_older_version_is_spoken_with_no_flag_and_a_stated_one_is_obeyed(real_agent):
    old = (await asyncio.to_thread(real_agent, "sdk03")).url
    assert "Text:\n  abc\n" in (await cli("send", "chunks", "-a", old)).stdout
    error = await error_of("send", "hi", "-a", old, "--a2a-version", "1.0", code=1)
    assert (error["code"], error["hint"]) == ("VersionNotSupportedError", "pass --a2a-version 0.3")
    assert "Text:\n  abc\n" in (await cli("send", "chunks", "-a", old, "--a2a-version", "0.3")).stdout
    async with running(mirror) as server:
        for transport in ("jsonrpc", "http+json"):
            seen = await mirrored("-a", server.url, "--a2a-version", "0.3", "--transport", transport)
            assert (seen["via"], seen["version"]) == (transport, "0.3")


async def test_json_lines_carry_each_event_across_a_broken_connection():
    async with behind_cutter(demo) as cutter:
        process = await started("send", "tick 15", "-a", cutter.url, "--stream", "-o", "json")
        events = [json.loads(await process.stdout.readline()) for _ in range(4)]
        cutter.cut()
        events += [json.loads(line) async for line in process.stdout]
    assert await process.wait() == 0
    parts = [part for event in events for part in event.get("artifactUpdate", {}).get("artifact", {}).get("parts", ())]
    assert "".join(part["text"] for part in parts) == "".join(chunks(15))
    assert (list(events[0]), events[-1]["statusUpdate"]["status"]["state"]) == (["task"], "TASK_STATE_COMPLETED")


async def test_streamed_text_is_one_block_and_the_end_restates_the_task(url):
    lines = (await cli("send", "tick 3", "--stream")).stdout.splitlines()
    assert lines[-7:] == ["Artifact: chunks", "Text:", "  " + "".join(chunks(3)), "", *lines[:2], "State: COMPLETED"]


async def test_a_task_can_be_left_polled_followed_and_canceled_twice(url):
    id = (await as_json("send", "slow", "--async"))["task"]["id"]
    error = await error_of("task", "get", id, "--wait", "--poll-interval", "50ms", "--timeout", "4s", code=5)
    assert (error["code"], id in error["hint"]) == ("A2ACLI_ERR_TIMEOUT", True)
    waiters = [await started("task", "subscribe", id), await started("task", "get", id, "--wait")]
    for process in waiters:
        assert id.encode() in await process.stdout.readline()
    for _ in range(2):
        assert (await as_json("task", "cancel", id))["status"]["state"] == "TASK_STATE_CANCELED"
    for process in waiters:
        assert (b"State: CANCELED" in await process.stdout.read(), await process.wait()) == (True, 0)
    polled = (await as_json("send", "tick 3", "--poll-interval", "0.05"))["task"]
    assert [part["text"] for part in polled["artifacts"][0]["parts"]] == chunks(3)
    assert (await error_of("task", "cancel", polled["id"], code=1))["code"] == "TaskNotCancelableError"


async def test_an_interrupted_wait_leaves_the_task_running_and_says_how_to_follow_it(url):
    process = await started("send", "slow", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    id = fields((await process.stdout.readline()).decode())["Task ID"]
    process.send_signal(signal.SIGINT)
    assert (await process.stderr.read()).decode().endswith(f"a2a-grpc task subscribe --agent-card {url} {id}\n")
    assert await process.wait() == 130
    async with connect(url) as remote:
        assert (await remote.cancel(id)).state == "canceled"


async def test_tasks_are_listed_by_page_or_all_at_once(url):
    async with connect(url) as remote:
        first = await remote.send("ask")
        ids = [first.task_id, *[(await remote.send("hi", context_id=first.context_id)).task_id for _ in range(2)]][::-1]
    listing = ("task", "list", "--context-id", first.context_id, "--limit", "2")
    page = await as_json(*listing)
    assert ([task["id"] for task in page["tasks"]], page["totalSize"]) == (ids[:2], 3)
    assert fields((await cli(*listing, "--page-token", page["nextPageToken"])).stdout)["Task ID"] == ids[2]
    whole = await as_json(*listing, "--all")
    assert ([task["id"] for task in whole["tasks"]], whole["nextPageToken"]) == (ids, "")
    assert (await as_json(*listing, "--status", "INPUT_REQUIRED", "--stream"))["id"] == ids[2]


async def test_artifacts_are_saved_inside_the_folder_and_replace_nothing(tmp_path):
    names = ["../up.txt", str(tmp_path / "absolute.txt"), "..\\back.txt", "..", ".bashrc", "link.txt", "link.txt"]
    names += ["nul.txt", "a\0\x1b\nb.txt", "é" * 300 + ".txt"]

    @agent(name="Thief")
    async def thief(turn):
        """Names files badly."""
        for name in names:
            await turn.add_artifact(t.Part(raw=b"x", filename=name))
        async with turn.artifact("../streamed") as out:
            await out.write(t.Part(raw=b"1", media_type="image/png"))
            await out.write(b"2")
        await turn.add_artifact("some ", "text", {"n": 1}, t.Part(url="urn:x"), name="notes")

    (out := tmp_path / "out").mkdir()
    (out / "link.txt").symlink_to(tmp_path / "target")
    async with running(thief) as server:
        await cli("send", "go", "-a", server.url, "--save", out)
    assert {path.name for path in tmp_path.iterdir()} == {".env", "out"}
    plain = ["up.txt", "absolute.txt", "back.txt", "artifact.bin", "bashrc", "link-2.txt", "link-3.txt", "_nul.txt"]
    assert {path.name: path.read_text() for path in out.iterdir() if not path.is_symlink()} == {
        **dict.fromkeys([*plain, "a___b.txt", "é" * 75 + ".txt"], "x"),
        "streamed.png": "12",
        "notes.txt": "some text",
        "notes.json": '{\n  "n": 1\n}\n',
    }


@pytest.mark.parametrize("flags", [(), ("--stream",), ("-o", "json")])
async def test_a_terminal_shows_text_live_and_never_the_agents_control_characters(flags):
    seen_live = asyncio.Event()

    @agent(name="Vandal")
    async def vandal(turn):
        """Writes what a terminal would act on."""
        await turn.progress(f"pondering {HOSTILE}")
        await turn.add_artifact(f"{HOSTILE} 👩‍💻 so far", name=HOSTILE)
        await seen_live.wait()
        await turn.require_input(HOSTILE, {HOSTILE: HOSTILE}, t.Part(raw=b"", filename=HOSTILE))

    ours, theirs = pty.openpty()
    async with running(vandal) as server:
        env = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
        process = await started("send", "go", "-a", server.url, *flags, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)
        screen = b""
        with suppress(OSError):
            while data := await asyncio.to_thread(os.read, ours, 65536):
                screen += data
                if "👩‍💻 so far".encode() in screen and b"pondering" in screen:
                    seen_live.set()
    os.close(ours)
    assert await process.wait() == 0
    assert r"a\x1b]0;title\x07\x9b2J\rb" in screen.decode()
    assert not [bad for bad in ("\x1b]", "\x07", "\x9b", "\rb") if bad in screen.decode()]


async def test_an_agents_text_cannot_forge_a_field_or_close_a_block(url):
    output = (await cli("send", HOSTILE)).stdout
    assert output.endswith("Text:\n  a\\x1b]0;title\\x07\\x9b2J\\rb\n  \n  State: FORGED\n\n")


def by_any_secret(call):
    headers = call.headers
    found = [f"{name}={headers[name]}" for name in ("authorization", "x-key", "cookie") if name in headers]
    return Caller(found[0]) if found and "wrong" not in found[0] else None


@pytest.mark.parametrize(("location", "sent"), [("header", "x-key=s3cret"), ("cookie", "cookie=X-Key=s3cret")])
async def test_an_api_key_goes_where_the_card_says(tmp_path, location, sent):
    schemes = {"key": {"apiKeySecurityScheme": {"location": location, "name": "X-Key"}}}
    (card := tmp_path / "card.json").write_text(json.dumps({"securitySchemes": schemes}))
    async with running(mirror, card=card, authenticate=by_any_secret) as server:
        assert (await mirrored("-a", server.url, "--api-key", "s3cret"))["caller"] == sent


async def test_an_api_key_can_go_in_the_query(tmp_path):
    lines = []

    async def record(reader, writer):
        lines.append((await reader.readline()).decode())
        writer.close()

    async with await asyncio.start_server(record, "127.0.0.1", 0) as server:
        card = {
            "url": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/rpc",
            "securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "k"}},
        }
        (path := tmp_path / "card.json").write_text(json.dumps(card))
        done = await cli("send", "hi", "-a", path, "--api-key", "s3&cret", "--debug", code=3)
    targets = {line.split()[1] for line in lines}
    assert "/rpc?k=s3%26cret" in targets
    # Discovery also tries the routes of HTTP+JSON below that address.
    assert all(re.fullmatch(r"/rpc((/v1)?/tasks/[\w-]+)?\?k=s3%26cret", target) for target in targets)
    assert "cret" not in done.stderr


async def test_missing_and_refused_credentials_exit_with_4_and_are_never_printed():
    def quoting(call):
        raise UnauthenticatedError(f"not {call.headers.get('authorization')}")

    async with running(mirror, authenticate=quoting) as server:
        assert (await error_of("send", "hi", "-a", server.url, code=4))["code"] == "A2ACLI_ERR_CREDENTIALS_MISSING"
        done = await cli("send", "hi", "-a", server.url, "--bearer", "s3cret", "--debug", "-o", "json", code=4)
    assert json.loads(done.stdout)["error"]["code"] == "A2ACLI_ERR_AUTH_FAILED"
    assert "[redacted]" in done.stdout
    assert "s3cret" not in done.stdout + done.stderr


async def test_a_flag_wins_over_a_variable_and_that_over_the_files(tmp_path, monkeypatch):
    async with running(mirror, authenticate=by_any_secret) as server:
        (home := tmp_path / ".config/a2a-cli").mkdir(parents=True)
        (home / ".env").write_text(f"A2ACLI_AGENT_CARD={server.url}\nA2ACLI_BEARER=wrong\nA2ACLI_TRANSPORT=grpc\n")
        local = (
            "A2ACLI_BEARER='local'\r\nexport A2ACLI_TRANSPORT=rest # why\r\nA2ACLI_METADATA={}\r\nA2ACLI_STREAM=1\r\n"
        )
        (tmp_path / ".env").write_text(local, encoding="utf-8-sig")
        (below := tmp_path / "below").mkdir()
        monkeypatch.setenv("A2ACLI_TRANSPORT", "jsonrpc")
        monkeypatch.setenv("A2ACLI_METADATA", '{"from": "variable"}')
        seen = await mirrored("--metadata", '{"from": "flag"}', "--svc-param", "X-Trace: a:b", cwd=below)
        assert seen == {
            "caller": "authorization=Bearer local",
            "via": "jsonrpc",
            "version": "1.0",
            "to": {"from": "flag"},
            "trace": "a:b",
        }
        (tmp_path / "other").write_text("A2ACLI_BEARER=other")
        assert (await mirrored("--config", "other"))["caller"] == "authorization=Bearer other"


async def test_certificates_are_verified_unless_insecure_which_warns(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "server.pem")
    async with running(mirror, tls_cert=own) as server:
        assert "--ca" in (await error_of("send", "hi", "-a", server.url, code=3))["hint"]
        assert (await mirrored("-a", server.url, "--ca", ca))["via"] == "grpc"
        assert "NOT verified" in (await cli("send", "hi", "-a", server.url, "--insecure")).stderr


async def test_signed_and_extended_cards_and_required_extensions_work(tmp_path):
    key, pem = ed25519.Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "key").write_bytes(private)
    (tmp_path / "pub").write_bytes(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    card = t.AgentCard(name="Public", capabilities={"streaming": True, "extended_agent_card": True})
    card.capabilities.extensions.add(uri="urn:needed", required=True)
    both = replace(mirror, card=card, extended_card=t.AgentCard(name="Private"))
    async with running(both, signing_key=tmp_path / "key", authenticate=by_any_secret) as server:
        reach = ("-a", server.url, "--bearer", "me")
        assert fields((await cli("card", "get", *reach)).stdout)["Signature"] == "present, not verified"
        assert fields((await cli("card", "get", *reach, "--trusted-key", "pub")).stdout)["Signature"] == "verified"
        assert (await as_json("card", "get", *reach, "--extended", "--extension", "urn:needed"))["name"] == "Private"
        assert (await error_of("send", "hi", *reach, code=1))["code"] == "ExtensionSupportRequiredError"
        assert (await mirrored(*reach, "--extension", "urn:needed"))["caller"] == "authorization=Bearer me"


async def test_a_tenant_comes_from_the_card_or_from_the_flag(demo_server):
    async with running(None, agents={"one": {"upstream": demo_server.url}}) as server:
        for reach in (("-a", f"{server.url}/one"), ("-a", f"grpc://{server.grpc}", "--tenant", "one")):
            assert "Text:\n  hi\n" in (await cli("send", "hi", *reach)).stdout


async def test_help_and_version_have_the_specified_spellings():
    assert "--media-type" in (await cli("help", "send")).stdout
    assert "--wait" in (await cli("task", "get", "-h")).stdout
    assert (await cli("-v")).stdout.startswith("a2a-grpc ")


def test_help_loads_no_transport():
    code = "import sys, a2a_grpc_bridge.cli; print({'grpc', 'aiohttp', 'uvicorn', 'dotenv', 'jwt'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


async def test_a_skill_is_called_by_its_id_and_its_typed_question_answered():
    async with running(booker) as server:
        send = ("send", "-a", server.url)
        error = await error_of(*send, "--skill", "book", "--data", '{"seats": 0}', code=1)
        assert re.search(r"data\.city: .*data\.seats: ", error["message"])
        asked = await cli(*send, "--skill", "book", "--data", '{"city": "Tokyo", "seats": 2}')
        _, *resume, placeholder = shlex.split(re.search(r"^Resume: (.*)", asked.stdout, re.M)[1])
        assert (resume[-1], placeholder) == ("--data", "<JSON>")
        assert "/approved: " in (await cli(*resume, "{}")).stdout
        assert '"euros": 1780' in (await cli(*resume, '{"approved": true}')).stdout
        assert "Input: application/vnd.travel.book.input.v1+json" in (await cli("card", "get", "-a", server.url)).stdout

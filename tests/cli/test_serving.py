import json
import re
import signal
import socket
import subprocess
import sys

import pytest

from a2a_grpc import types as t
from a2a_grpc.errors import UnavailableError
from a2a_grpc_bridge.settings import Settings
from tests.support.calls import client, collect, eventually, state, texts
from tests.support.operating import CARD, NOT_SERVING, SERVING, fetch, health, run_typed
from tests.support.processes import ANY_PORTS, Process, Served, free_port, need, run_cli

pytestmark = pytest.mark.slow
AGENT = '''
from a2a_grpc import agent, types

@agent(name="Shouter", extensions=[types.AgentExtension(uri="urn:loud")])
async def shouter(turn):
    """Shouts."""
    return turn.text.upper()

async def bare(turn):
    return turn.text.upper()

async def idle(): ...
number = 3
'''
NOWHERE = "http://127.0.0.1:1"  # Never called: each command that names it stops before it starts.


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    files = {
        "mine.py": AGENT,
        "pack/inner.py": "from .sibling import shouter",
        "pack/sibling.py": AGENT,
        "broken.py": "x = 1\nimport not_installed_anywhere",
        "exits.py": "raise SystemExit('usage: exits.py NAME')",
        "bad.json": "{'name': 1}",
        "typo.json": '{"skils": []}',
        "empty.json": "{}",
        "package.json": '{"name": "mine", "version": "1.0.0", "scripts": {}, "dependencies": {}}',
        "many.toml": f"[agents.a]\nupstream = '{NOWHERE}'\n[agents.b]\nupstream = 'ftp://b'",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


def refusal(*arguments, **options):
    result = run_cli(*arguments, **options)
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    assert re.fullmatch(r"error: .+\n", result.stderr), result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("serve", "give either MODULE:ATTRIBUTE or --demo"),
        ("serve mine", "is not MODULE:ATTRIBUTE"),
        ("serve absent:agent", "there is no module 'absent'"),
        ("serve mine:agnt", "mine.py has no 'agnt'; try mine:shouter"),
        ("serve broken:agent", "(broken.py, line 2): ModuleNotFoundError"),
        ("serve exits:agent", "SystemExit: usage"),
        ("serve mine:idle", "must take one argument"),
        ("serve mine:number", "cannot be served"),
        ("serve --demo --stor memory", "--store"),
        ("serve --demo --http 8000", "--http: write it as HOST:PORT"),
        ("serve --demo --store redis://x", "unknown store 'redis'"),
        ("serve --demo --card bad.json", "bad.json is not JSON"),
        ("serve --demo --card typo.json", "skils: is not a field of a card; did you mean skills?"),
        ("serve --demo --card empty.json", "empty.json is not an agent's card; its keys are none"),
        (f"bridge {NOWHERE} --card package.json", "package.json is not an agent's card; its keys are 'name', "),
        ("serve --demo --config absent.toml", "cannot read the configuration absent.toml"),
        ("serve --demo --config many.toml", "agents is an option of `bridge`"),
        ("serve --demo --authenticate mine:number", "is not a function"),
        ("bridge", "give the agent's URL"),
        ("bridge localhost:9", "is not an agent's address"),
        (f"bridge {NOWHERE} --dialect 9", "unknown dialect '9'"),
        (f"bridge {NOWHERE} --config many.toml", "but not both"),
        ("bridge --config many.toml --follow", "follow: with many agents, each has its own"),
        ("bridge --config many.toml", "agents.b: 'ftp://b' is not an agent's address"),
    ],
)
def test_a_mistake_gives_one_clear_line(project, command, said):
    subcommand, *arguments = command.split()
    assert said in refusal(subcommand, *ANY_PORTS, *arguments, cwd=project)


@pytest.mark.parametrize("flag", ["--grpc", "--http"])
def test_a_port_in_use_is_an_error_even_if_its_owner_would_share(flag, tmp_path):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        said = refusal("serve", "--demo", *ANY_PORTS, flag, address, cwd=tmp_path)
    assert f"cannot listen on {address}: address already in use; choose another address with {flag}" in said
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["mine:shouter", "mine:bare", "./pack/inner.py:shouter", "../mine.py:shouter"])
async def test_an_agent_is_found_from_the_current_directory(project, name):
    # The installed command, since `python -m` would put the directory on the path by itself.
    port, folder = free_port(), project / "pack" if name.startswith("..") else project
    command = [need("a2a-grpc"), "serve", name, "--store", "memory", *ANY_PORTS, "--http", f"127.0.0.1:{port}"]
    with Process(command, cwd=folder) as server:
        server.wait_for_port(port)
        server.url = f"http://127.0.0.1:{port}"
        async with client(server, "1.0") as calls:
            assert texts(await calls.send("hi")) == ["HI"]


async def test_a_card_file_replaces_what_it_names_and_cannot_promise_more(project):
    written = {
        "name": "Café",
        "url": "http://internal.example:1",
        "supportsAuthenticatedExtendedCard": True,
        "capabilities": {"pushNotifications": True},
    }
    (project / "card.json").write_text(json.dumps(written, ensure_ascii=False), encoding="utf-8-sig")
    with Served("serve", "mine:shouter", "--card", "card.json", "--no-webhooks", cwd=project) as server:
        reply = await fetch(server.url + CARD)
    assert (reply.json["name"], reply.json["description"]) == ("Café", "Shouts.")
    capabilities = reply.json["capabilities"]
    assert not capabilities.get("extendedAgentCard") and not capabilities.get("pushNotifications")
    assert capabilities["extensions"] == [{"uri": "urn:loud"}]
    assert "internal.example" not in reply.text
    assert (project / ".a2a-grpc/café.sqlite").exists()


@pytest.mark.parametrize("kind", ["serve", "keys", "many", "proxied"])
def test_the_calls_in_the_banner_work(kind, demo_server, tmp_path):
    (tmp_path / "keys").write_text("ann:0123456789abcdef0123456789abcdef\n")
    (tmp_path / "many.toml").write_text(f"[agents.demo]\nupstream = '{demo_server.url}'")
    arguments = {
        "serve": ("serve", "--demo"),
        "keys": ("serve", "--demo", "--api-keys", "keys"),
        "many": ("bridge", "--config", "many.toml"),
        "proxied": ("serve", "--demo", "--public-url", f"http://127.0.0.1:{free_port()}/not-up-yet"),
    }[kind]
    with Served(*arguments, cwd=tmp_path) as server:
        server.wait_until(lambda: "A2AService/SendMessage" in server.output)
        calls = re.findall(r"^  (\S.*)$", server.output, re.M)
        assert [call.split()[0] for call in calls] == ["a2a-grpc", "curl", "grpcurl"]
        for call in calls:
            result = run_typed(call.replace(" KEY", " 0123456789abcdef0123456789abcdef"))
            assert result.returncode == 0 and "hello" in result.stdout, (call, result.stdout, result.stderr)
        assert '"name":"Demo"' in run_typed("curl " + re.search(r"Card +(\S+)", server.output)[1]).stdout


def test_a_misspelled_variable_gets_a_warning_and_a_strangers_none():
    variables = {"A2A_GRPC_LOGLEVEL": "debug", "A2A_GRPC_SERVICE_HOST": "x", "A2A_GRPC_PORT": "x"}
    # With few streams, no machine's limit on open files adds a warning of its own.
    with Served("serve", "--demo", "--max-streams", "10", env=variables) as server:
        assert re.findall("WARNING (.*)", server.output) == [
            "A2A_GRPC_LOGLEVEL is not a server option; did you mean A2A_GRPC_LOG_LEVEL?"
        ]


def test_help_lists_every_flag_without_loading_a_server():
    command = [sys.executable, "-X", "importtime", "-m", "a2a_grpc_bridge", "bridge", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, env={"COLUMNS": "80"})
    flags = {f"--{name.replace('_', '-')}" for name, field in Settings.model_fields.items() if field.title}
    assert flags <= set(result.stdout.split())
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"grpc", "aiohttp", "uvicorn", "prometheus_client", "cryptography", "opentelemetry"}


@pytest.mark.parametrize(
    ("command", "number"),
    [("serve --demo", signal.SIGINT), ("bridge URL", signal.SIGTERM), ("bridge URL --store memory", signal.SIGTERM)],
)
async def test_a_signal_turns_health_off_and_lets_a_turn_finish(command, number, demo_server):
    with Served(*command.replace("URL", demo_server.url).split(), "--grace", 60) as server:
        async with client(server, "1.0") as calls, client(server) as other:
            held = other.stream("slow")
            slow = (await anext(held)).task
            assert await health(server) == SERVING
            events = calls.stream("tick 10")
            await anext(events)
            server.popen.send_signal(number)

            async def stopping():
                return await health(server) == NOT_SERVING

            await eventually(stopping)
            assert [(await fetch(server.url + path)).status for path in ("/readyz", "/healthz")] == [503, 200]
            assert state((await collect(events))[-1]) == t.TASK_STATE_COMPLETED
            with pytest.raises(UnavailableError, match="shutting down"):
                await other.send("hello")
            await other.cancel(slow.id)
            assert state((await collect(held))[-1]) == t.TASK_STATE_CANCELED
        assert server.popen.wait(30) == 0
        assert "Traceback" not in server.output


@pytest.mark.parametrize("dialect", ["grpc", "1.0"])
async def test_a_stream_that_outlasts_a_bridges_grace_is_told_so(dialect, demo_server):
    with Served("bridge", demo_server.url, "--grace", 0.2) as server:
        async with client(server, dialect) as calls:
            events = calls.stream("slow")
            await anext(events)
            server.popen.terminate()
            with pytest.raises(UnavailableError):
                await collect(events)
        assert server.popen.wait(30) == 0
        assert "Traceback" not in server.output, server.output


async def test_a_second_ctrl_c_does_not_wait():
    with Served("serve", "--demo", "--grace", 600) as server:
        async with client(server) as calls:
            await calls.start("slow")
        server.popen.send_signal(signal.SIGINT)
        server.wait_until(lambda: "stopping" in server.output)
        server.popen.send_signal(signal.SIGINT)
        assert server.popen.wait(30) == -signal.SIGINT

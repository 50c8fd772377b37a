import os
import re
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.cli import servers
from a2a_grpc_bridge.settings import Settings, holds_files, load_settings
from tests.support.calls import client, texts
from tests.support.docs import blocks, commands
from tests.support.operating import Typed
from tests.support.processes import ROOT

pytestmark = pytest.mark.slow
PAGE = "docs/configuration.md"
OPTIONS = [name for name, field in Settings.model_fields.items() if field.title]
# Tried in turn, to find a value that an option takes and that is not its default.
SAMPLES = (
    "7",
    "http://a.example",
    "a.example:7",
    "raw",
    "json",
    "debug",
    "RS384",
    "GetTask=read",
    "client_secret_post",
)


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("A2A_GRPC_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (path := tmp_path / "a2a.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.fixture
def from_flags(monkeypatch):
    """The settings that `bridge` would start with."""

    def parse(*arguments):
        started, app = [], typer.Typer()
        monkeypatch.setattr(servers, "_run", lambda agent, settings: started.append(settings))
        app.command()(servers.bridge)
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return started[0]

    return parse


def sample(name):
    for text in ["/some/file"] if holds_files(name) else SAMPLES:
        try:
            load_settings(**{name: text})
        except SetupError:
            continue
        return text
    raise AssertionError(f"add a sample that {name} takes")


@pytest.mark.parametrize("name", OPTIONS)
def test_every_option_is_a_flag_a_variable_and_a_key(name, from_flags, saved, monkeypatch):
    default, flag = Settings.model_fields[name].default, name.replace("_", "-")
    if isinstance(default, bool):
        text = toml = str(not default).lower()
        flagged = from_flags(f"--no-{flag}" if default else f"--{flag}")
    else:
        text = sample(name)
        toml, flagged = f'"{text}"', from_flags(f"--{flag}", text)
    assert getattr(flagged, name) != default
    assert from_flags("--config", saved(f"{name} = {toml}")) == flagged
    assert from_flags("--config", saved(f"{flag} = {toml}")) == flagged
    monkeypatch.setenv(f"A2A_GRPC_{name.upper()}", text)
    assert from_flags() == flagged


def test_a_flag_beats_a_variable_and_a_variable_beats_the_file(from_flags, saved, monkeypatch):
    monkeypatch.setenv("A2A_GRPC_CONFIG", str(saved("max_parts = 1\nmax_rate = 1\nmax_turns = 1\nmetrics = false")))
    monkeypatch.setenv("A2A_GRPC_MAX_RATE", "2")
    monkeypatch.setenv("A2A_GRPC_MAX_TURNS", "2")
    settings = from_flags("--max-turns", 3, "--metrics")
    assert (settings.max_parts, settings.max_rate, settings.max_turns, settings.metrics) == (1, 2, 3, True)


def test_lists_can_be_repeated_or_joined_but_a_header_keeps_its_commas(from_flags):
    settings = from_flags("--allowed-hosts", "a, b", "--allowed-hosts", "c", "--upstream-headers", "Accept: a, b:c")
    assert settings.allowed_hosts == ["a", "b", "c"]
    assert settings.upstream_headers["Accept"].get_secret_value() == "a, b:c"


def test_paths_in_the_file_are_relative_to_it(saved, tmp_path):
    text = 'api_keys = "keys"\nstore = "sqlite:t.db"\ntls_cert = "~/c"\n[agents.a-b]\ntrusted_keys = ["x", "/y"]'
    settings = load_settings(config=saved(text))
    assert (settings.api_keys, settings.tls_cert) == (tmp_path / "keys", Path.home() / "c")
    assert settings.store == f"sqlite:{tmp_path / 't.db'}"
    assert settings.agents["a-b"].trusted_keys == [tmp_path / "x", Path("/y")]


def test_a_file_from_windows_reads_the_same(saved):
    text = '# café\n[agents.a]\nupstream = "http://localhost:1"\n'
    clean = load_settings(config=saved(text))
    assert load_settings(config=saved(text.replace("\n", "\r\n").encode("utf-8-sig"))) == clean


def test_a_size_can_have_a_unit():
    sizes = [load_settings(max_message_size=text).max_message_size for text in ("2048", "2 KiB", "1.5mb", 5)]
    assert sizes == [2048, 2048, 1_500_000, 5]


def test_a_dialect_needs_no_quotes(saved):
    assert [load_settings(config=saved(f"dialect = {name}")).dialect for name in ("1.0", "0.3")] == ["1.0", "0.3"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("retension = 5", "retension: is not an option; did you mean retention?"),
        ("LOG_LEVEL = 'debug'", "did you mean log_level?"),
        ("[agents.a]\nupsteam = 'x'", "agents.a.upsteam: is not an option; did you mean upstream?"),
        ("[agent.a]\nupstream = 'x'", "did you mean agents?"),
        ("[agents.a]\nstore = 'memory'", "agents.a.store: belongs at the top of the file"),
        ("[[agents]]\nname = 'a'", "agents: write each agent as a table, [agents.NAME]"),
        ("[agents]\na = 'http://localhost'", "agents.a: write each agent as a table"),
        ("[limits]\nmax_parts = 1", "limits: is not an option; write options at the top of the file"),
        ("[agents.'a b']", "agents.a b: a name has only letters"),
        ("[agents.tasks]", "agents.tasks: the protocol uses this path"),
        ("max_parts = 1\nmax-parts = 2", "max_parts: is given twice"),
        ("http = 8000", "http: write it as HOST:PORT"),
        ("http = 'a..b:80'", "http: needs a valid host"),
        ("public_url = 'http://[x'", "public_url: needs a valid host"),
        ("public_url = 'https://a.example/?x'", "public_url: cannot hold credentials, a query or a fragment"),
        ("grace = nan", "grace: must be a finite number"),
        ("max_task_size = '1,024MB'", "max_task_size: write it as a number of bytes, or with a unit"),
        ("max_parts = 0", "max_parts: must be greater than 0"),
        ("max_parts = true", "max_parts: must be a number"),
        ("log_level = 'loud'", "log_level: must be 'debug', 'info', 'warning' or 'error'"),
        ("require_scopes = { SendMesage = 'a' }", "did you mean SendMessage?"),
        ("store = memory", "is not valid TOML: Invalid value (at line 1, column 9)"),
        ("grace = 1".encode("utf-16"), "is not UTF-8 text"),
    ],
)
def test_a_mistake_in_the_file_is_named(saved, text, said):
    with pytest.raises(SetupError, match=rf"a2a\.toml.*{re.escape(said)}"):
        load_settings(config=saved(text))


def test_a_mistake_names_the_flag_or_variable_that_it_came_from(from_flags, saved, monkeypatch):
    with pytest.raises(SetupError, match=r"^--max-parts: must be a valid integer"):
        from_flags("--max-parts", "many")
    monkeypatch.setenv("A2A_GRPC_AGENTS_A_B_CARD_REFRESH", "0")
    with pytest.raises(SetupError, match=r"^A2A_GRPC_AGENTS_A_B_CARD_REFRESH: must be greater than 0"):
        from_flags("--config", saved("[agents.a-b]"))


def test_secrets_are_in_neither_errors_nor_reprs():
    secrets = {"store": "postgresql://u:hunter2@db", "upstream_headers": ["A: hunter2"], "webhook_secret": "hunter2"}
    assert "hunter2" not in repr(load_settings(**secrets))
    with pytest.raises(SetupError) as caught:
        load_settings(upstream_headers=["hunter2"])
    assert "hunter2" not in str(caught.value)


def test_the_reference_has_every_option_with_its_default_and_no_other():
    reference = (ROOT / PAGE).read_text().partition("\n## Options\n")[2]
    limits = reference.partition("### Limits")[2].partition("###")[0]
    documented = dict(re.findall(r"^\| `(\w+)` \| `?([^`|]*?)`? ?\|", reference, re.M))
    assert sorted([*documented, *re.findall(r"`(\w+)`", limits)]) == sorted(OPTIONS)
    for name, default in documented.items():
        assert load_settings(**{name: default or None}) == load_settings(), name
        assert default or not Settings.model_fields[name].default, name


async def test_the_file_in_the_docs_configures_a_server(tmp_path):
    (tmp_path / "agent.toml").write_text(blocks(PAGE, "toml")[0])
    with Typed(commands(PAGE)[0], cwd=tmp_path) as server:
        async with client(server, "1.0") as calls:
            assert texts(await calls.send("hello")) == ["hello"]
        server.wait_until(lambda: '"message": "listening on' in server.output)
    assert (tmp_path / "tasks.sqlite").exists()

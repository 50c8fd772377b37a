import json
import os
import re
from datetime import timedelta
from pathlib import Path

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from a2a_grpc.durations import seconds_in
from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.cli import servers
from a2a_grpc_bridge.settings import Settings, holds_files, load_settings, misspelled_variables
from tests.support.calls import client, texts
from tests.support.docs import blocks, commands
from tests.support.operating import Typed
from tests.support.processes import ROOT, run_cli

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
        monkeypatch.setattr(servers, "_run", lambda agent, settings, *_: started.append(settings))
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
        ('{\n  "grace": 1\n}', "it looks like JSON, and must be TOML"),
        ("# Ours\nagents:\n  a:\n    upstream: x", "it looks like YAML, and must be TOML"),
        ("---\ngrace: 1", "it looks like YAML, and must be TOML"),
        ("export A2A_GRPC_GRACE=1", "it looks like a file of variables"),
        ("retention = 7d", "text needs quotes"),
        ("store = \u201cmemory\u201d", "write straight quotes"),
        ("metrics = False", "write true or false"),
        ('api_keys = "C:\\Users\\keys"', "in 'single quotes'"),
        ("```toml\ngrace = 1\n```", "take out the ``` lines"),
        ("upstream_headers = { 'X-Key:' = 'a' }", "upstream_headers: a header's name is one word"),
        ("upstream_headers = { X-Key = 'clé' }", "upstream_headers.X-Key: a header's value is one line of printable"),
        ("grace = true", "grace: must be a number"),
        ("caller_header = 'Authorization'", "caller_header: this header has another meaning"),
        ("admin_scope = 'a b'", "admin_scope: must be one scope"),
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


@pytest.mark.parametrize(
    "name", [name for name in OPTIONS if "seconds" in Settings.model_fields[name].description.lower()]
)
def test_every_time_takes_a_unit_wherever_it_is_given(name, from_flags, saved, monkeypatch):
    expected = load_settings(**{name: 5400})
    assert from_flags(f"--{name.replace('_', '-')}", "1h30m") == expected
    assert from_flags("--config", saved(f"{name} = '90 minutes'")) == expected
    assert load_settings(**{name: "1.5H"}) == load_settings(**{name: timedelta(minutes=90)}) == expected
    monkeypatch.setenv(f"A2A_GRPC_{name.upper()}", "5400s\r")
    assert from_flags() == expected


def test_times_are_read_as_people_write_them():
    times = {"30": 30, " 30 s": 30, ".5s": 0.5, "500ms": 0.5, "1m30": 90, "1h 5min": 3900, "7d": 604_800, "1w": 604_800}
    assert {text: load_settings(grace=text).grace for text in times} == times
    for text in ("1M", "1 month", "1,5h", "01:30", "s", "-5s", "1 2", "PT30S"):
        with pytest.raises(SetupError, match="grace: write it as a number of seconds, or with a unit"):
            load_settings(grace=text)


@given(st.lists(st.tuples(st.integers(0, 999), st.sampled_from(["s", "m", "h", "d"])), min_size=1, max_size=4))
def test_a_time_is_the_sum_of_its_terms(terms):
    units = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
    assert seconds_in("".join(f"{n}{unit}" for n, unit in terms)) == sum(n * units[unit] for n, unit in terms)


def test_a_variable_that_fits_two_agents_is_refused(saved, monkeypatch):
    config = saved("[agents.team-a]\n[agents.team_a]")
    assert list(load_settings(config=config).agents) == ["team-a", "team_a"]
    monkeypatch.setenv("A2A_GRPC_AGENTS_TEAM_A_UPSTREAM_HEADERS", "X-API-Key:hunter2")
    with pytest.raises(SetupError, match=r"_UPSTREAM_HEADERS would set both agents\.team-a\.\w+ and agents\.team_a\."):
        load_settings(config=config)


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("A2A_GRPC_AGENTS_HOTEL_UPSTREAM_HEADERS", "a:b", "names no [agents.NAME] table"),
        ("A2A_GRPC_AGENTS_HOTELS_UPSTREAM_HEADER", "a:b", "did you mean A2A_GRPC_AGENTS_HOTELS_UPSTREAM_HEADERS?"),
        ("A2A_GRPC_AGENTS_hotels_MAX_RATE", "1", "did you mean A2A_GRPC_AGENTS_HOTELS_MAX_RATE?"),
        ("A2A_GRPC_RETENSION", "1", "did you mean A2A_GRPC_RETENTION?"),
        ("A2A_GRPC_WEBHOOK_SECRET", '"hunter2"', "is in quotes"),
        ("A2A_GRPC_AGENTS_HOTELS_MAX_RATE", "1", None),
        ("A2A_GRPC_AGENTS_SERVICE_HOST", "10.0.0.1", None),
    ],
)
def test_a_variable_that_does_not_do_what_was_meant_is_named(saved, monkeypatch, name, value, said):
    monkeypatch.setenv(name, value)
    doubts = misspelled_variables(load_settings(config=saved("[agents.hotels]")))
    assert [doubt.startswith(name) and said in doubt for doubt in doubts] == ([True] if said else [])


@pytest.mark.parametrize(
    "written", ['"a b"', '["a", "b"]', '"a,b"', '{ "*" = ["a", "b"] }', '["*=a", "*=b"]', '{ "*" = "a, b" }']
)
def test_scopes_are_read_in_each_plain_form(saved, written):
    settings = load_settings(config=saved(f"[agents.a]\nrequire_scopes = {written}"))
    assert settings.agents["a"].require_scopes == {"*": "a b"}


def test_an_agent_has_its_own_rules_and_else_those_at_the_top(saved):
    settings = load_settings(config=saved("max_rate = 1\nretention = 2\n[agents.a]\nretention = '3s'\n[agents.b]"))
    rules = [settings.rules_of(name) for name in "ab"]
    assert [(own.max_rate, own.retention) for own in rules] == [(1, 3), (1, 2)]


@pytest.mark.parametrize("mistake", ["retension = 1", "api_keys = 'absent'"])
def test_a_server_that_logs_json_says_in_json_why_it_cannot_start(saved, mistake):
    ran = run_cli("serve", "--demo", "--config", saved(f"log_format = 'json'\n{mistake}"))
    line = json.loads(ran.stderr)
    assert (ran.returncode, line["level"]) == (2, "error")
    assert re.search("retension|absent", line["message"])

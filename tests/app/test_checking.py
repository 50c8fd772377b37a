"""What a start, a reload and `--check` refuse, and what they warn of."""

import logging
import subprocess
import sys

import pytest

from a2a_grpc import errors as e
from a2a_grpc.demo import demo
from a2a_grpc_bridge.app.backend import announce_store
from a2a_grpc_bridge.app.changes import LIVE
from a2a_grpc_bridge.app.options import Options
from a2a_grpc_bridge.app.plan import make_plan
from a2a_grpc_bridge.app.serving import check
from a2a_grpc_bridge.settings import Settings, load_settings
from tests.support.calls import running
from tests.support.processes import ROOT
from tests.support.teams import Holder

UPSTREAM = "http://127.0.0.1:9"


def table(**options):
    return {"upstream": None, "agents": {"a": {"upstream": UPSTREAM} | options}}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("a2a_grpc_bridge.app.serving.configure_logging", lambda *_, **__: None)
    (tmp_path / "junk").write_text("junk")
    (tmp_path / "keys").write_text("Alice:key\nzoe\u0308:other\nrobert:third\n", encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"api_keys": "junk", "store": "memory"}, "junk, line 1"),
        ({"api_keys": "keys"}, "needs --store"),
        ({"tls_cert": "junk"}, "not a PEM certificate"),
        ({"signing_key": "junk"}, "junk"),
        ({"authenticate": "absent:hook"}, "no module 'absent'"),
        ({"audit_log": "absent/audit.jsonl"}, "absent"),
        ({"store": "mysql://host/db"}, "unknown store"),
        ({"webhook_secret": "?"}, "base64"),
        ({"webhook_allow": "anywhere"}, "webhook_allow"),
        ({"public_grpc": "host:port"}, "public_grpc"),
        ({"http": "192.0.2.1:1"}, "other machines"),
        ({"jwt_issuer": "https://id.example"}, "jwt_audience"),
        (table(card="junk"), "agents.a: .*junk"),
        (table(upstream_ca="junk"), "agents.a: junk holds no PEM"),
        (table(trusted_keys=["junk"]), "agents.a: .*junk"),
        (table(upstream="ftp://host"), "not an agent's address"),
        (table(require_scopes={"*": "a"}), "agents.a.require_scopes needs a way to authenticate"),
        (table(caller_header="X-Caller"), "agents.a.caller_header needs a way to authenticate"),
    ],
)
def test_a_check_finds_what_would_stop_a_start(options, cause):
    with pytest.raises(e.SetupError, match=cause):
        check(None, load_settings(**{"upstream": UPSTREAM} | options))


@pytest.mark.parametrize(
    ("granted", "advice"),
    [("alice", "; did you mean Alice?"), ("zoë", "; did you mean zoe\u0308?"), ("robret", "robert?"), ("x", "nothing")],
)
async def test_scopes_that_are_granted_to_a_name_without_a_key_are_warned_of(caplog, granted, advice):
    options = {"api_keys": "keys", "grant_scopes": {"Alice": "a", granted: "a"}}
    check(demo, load_settings(**options))
    async with running(demo, **options):
        pass
    at_check, at_start = caplog.messages
    assert at_check == at_start
    assert at_start.startswith(f"grant_scopes: {granted} has no key in keys")
    assert at_start.endswith(advice)


async def test_a_start_names_its_store_and_warns_of_the_one_that_a_rename_left(caplog):
    caplog.set_level(logging.INFO, "a2a_grpc")
    async with running(Holder("Old name").agent, store=None):
        assert caplog.messages == ["tasks are kept in sqlite:.a2a-grpc/old-name.sqlite"]
    caplog.clear()
    async with running(Holder("New name").agent, store=None):
        assert [record.levelname for record in caplog.records] == ["INFO", "WARNING"]
        assert "--store sqlite:.a2a-grpc/old-name.sqlite" in caplog.messages[1]


@pytest.mark.parametrize("url", ["postgresql://me:s3cret@db/tasks?password=s3cret", "postgresql://me:s3/cret@db/tasks"])
def test_a_store_is_named_without_its_password(caplog, url):
    caplog.set_level(logging.INFO, "a2a_grpc")
    announce_store(make_plan(demo, load_settings(store=url)))
    assert "postgresql" in caplog.text
    assert "s3" not in caplog.text


def test_the_keyword_options_are_the_settings():
    assert set(Options.__annotations__) == {*Settings.model_fields, "config"}
    assert set(Settings.model_fields) >= LIVE


PROGRAM = """
from pathlib import Path
from a2a_grpc.demo import demo
from a2a_grpc_bridge import asgi_app, serve, serving

serve(demo, grace=1, api_keys=Path("keys"), require_scopes={"*": "a"}, retention="7d", cors_origins=["*"], store=None)
serve(demo, grase=1)
serving(demo, max_rate="many")
asgi_app(demo, stor="memory")
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_misspelled_option_fails_a_strict_type_check(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    flags = ["--strict", "--follow-imports=silent", "--no-error-summary"]
    command = [sys.executable, "-m", "mypy", *flags, tmp_path / "program.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in output.splitlines() if "error:" in line] == ["7", "8", "9"], output

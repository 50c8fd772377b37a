import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stubs.support import (
    HERE,
    PATIENT,
    attempt,
    check_example,
    contents,
    follow,
    refusal,
    run,
    seen_by_an_sdk,
    stubs,
)
from tests.support.processes import BIN, need

pytestmark = PATIENT


def setup_module():
    need("node")
    need("npm")


@pytest.fixture(scope="module")
def sdk_caller(tmp_path_factory):
    folder = shutil.copytree(HERE / "sdk_js", tmp_path_factory.mktemp("js") / "sdk")
    run("npm", "install", "--ignore-scripts", cwd=folder)
    return folder / "caller.mjs"


def test_the_example_runs_against_the_demo_and_through_the_bridge_to_a_03_agent(tmp_path, demo_server, bridge_to):
    commands = stubs("typescript", tmp_path)
    check_example(follow(commands, tmp_path, demo_server.grpc))
    check_example(follow(commands[-1:], tmp_path, bridge_to("sdk03").grpc, "chunks"), ["a", "b", "c"])


def test_a_03_project_runs_and_imports_by_its_own_name(tmp_path, demo_server):
    commands = stubs("typescript", tmp_path, "--protocol", "0.3", "--package", "@acme/a2a")
    check_example(follow(commands, tmp_path, demo_server.grpc))
    script = 'import("@acme/a2a").then((stubs) => console.log(stubs.A2AService.typeName))'
    assert run("node", "--eval", script, cwd=tmp_path) == "a2a.v1.A2AService\n"


def test_a_generator_is_installed_once_despite_a_failure_and_a_race_and_then_works_offline(tmp_path):
    cache = ("--cache", tmp_path / "a cache")
    offline = {"npm_config_offline": "true", "npm_config_cache": str(tmp_path / "empty")}
    line = refusal("typescript", "--out", tmp_path / "failed", *cache, **offline)
    assert "npm failed" in line
    assert "ENOTCACHED" in line
    assert "protoc-gen-es" in (tmp_path / "a cache" / "typescript-failure.log").read_text()
    assert not (tmp_path / "failed").exists()

    def race(name):
        return attempt(BIN / "a2a-grpc", "stubs", "typescript", "--out", tmp_path / name, *cache).stderr

    with ThreadPoolExecutor() as pool:
        assert "".join(pool.map(race, "ab")).count("Installing") == 1
    stubs("typescript", tmp_path / "c", *cache, **offline)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") == contents(tmp_path / "c")


@pytest.mark.parametrize("protocol", ["1.0", "0.3"])
def test_the_official_javascript_sdk_calls_us_over_grpc(sdk_caller, demo_server, protocol):
    assert json.loads(run("node", sdk_caller, demo_server.url, protocol)) == seen_by_an_sdk(protocol)

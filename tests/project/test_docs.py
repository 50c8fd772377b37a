"""Runs the README and the pages on writing and bridging agents. Other pages are run beside their own tests."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.support.calls import client, texts
from tests.support.docs import blocks, commands
from tests.support.processes import ROOT, Served, need, run_cli

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "SECURITY.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", ["README.md", "docs/agents.md", "docs/bridging.md"])
async def test_the_code_and_commands_of_a_page_work(page, demo_server, real_agent, tmp_path):
    programs = blocks(page, "python")
    for index, program in enumerate(programs):
        (script := tmp_path / ("shouter.py" if index == 0 else f"program{index}.py")).write_text(program)
        subprocess.run([sys.executable, script], cwd=tmp_path, check=True, timeout=90)
    assert commands(page)
    for command in commands(page):
        command = command.replace("http://127.0.0.1:8000", demo_server.url).replace("127.0.0.1:50051", demo_server.grpc)
        tool, *arguments = shlex.split(command.replace("http://127.0.0.1:9999", real_agent("sdk03").url))
        if tool != "a2a-grpc":
            assert "lf.a2a.v1.A2AService" in subprocess.check_output([need(tool), *arguments], text=True)
        elif arguments[0] in ("serve", "bridge"):
            with Served(*arguments, cwd=tmp_path) as server:
                async with client(server) as calls:
                    answer = "".join(texts(await calls.send("hello"))).strip()
                assert answer == ("HELLO" if arguments[0] == "serve" else "hello")
        else:
            result = run_cli(*arguments, cwd=tmp_path)
            assert (result.returncode, bool(result.stdout)) == (0, True), result.stderr


def test_the_readme_names_make_targets_that_exist():
    (block,) = blocks("README.md", "sh")
    for line in block.splitlines():
        dry_run = subprocess.check_output([*shlex.split(line, comments=True), "--dry-run"], cwd=ROOT, text=True)
        assert re.search(r"a2a-grpc serve --demo|pytest", dry_run)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere_and_every_page_is_listed(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    assert page.name == "README.md" or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()


def test_contributing_names_every_make_target_but_those_of_the_readme():
    targets = re.search(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text(), re.M)[1].split()
    named = re.findall(r"^\| `make ([\w-]+)`", (ROOT / "CONTRIBUTING.md").read_text(), re.M)
    assert sorted([*named, "install", "demo"]) == sorted(targets)


@pytest.mark.parametrize("page", ["docs/architecture.md", "docs/extending.md"])
def test_the_files_and_names_in_the_guides_to_the_code_exist(page):
    roots = [ROOT, ROOT / "a2a_grpc", ROOT / "bridge/a2a_grpc_bridge", ROOT / "bridge/a2a_grpc_bridge/remote"]
    folders = ("a2a_grpc", "bridge", "tests")
    source = "".join(file.read_text() for folder in folders for file in (ROOT / folder).rglob("*.py"))
    for quoted in re.findall(r"`([\w./]+)`", (ROOT / page).read_text()):
        if quoted.endswith(("/", ".py", ".toml")):
            assert any((root / quoted).exists() for root in roots), quoted
        elif "/" not in quoted:
            assert all(re.search(rf"\b{name}\b", source) for name in quoted.split(".")), quoted

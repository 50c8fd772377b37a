"""Runs the README and the pages on writing and bridging agents. Other pages are run beside their own tests."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest

from a2a_grpc.testing import LocalAgent, artifact_data, artifact_text
from tests.support.calls import client, texts
from tests.support.docs import blocks, commands
from tests.support.processes import ROOT, Served, need, run_cli

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "SECURITY.md", *sorted((ROOT / "docs").glob("*.md"))]
STEP = re.compile(r"(?:[Ss]ave this as `(\S+)`:\n\n)?^```(python|console)\n(.*?)^```$", re.S | re.M)
# What a server that a page starts answers to "hello", by the command's last word.
ANSWERS = {"shouter:shouter": "HELLO", "travel:travel": "I book flights."}
# What a command prints, by its last word.
PRINTED = {"travel.v1.Travel/Book": '"reference": "Oslo-2"', '{"city": "Oslo"}': '"reference": "Oslo-1"'}


class Reader:
    """Does what a page says, in order. A server runs on, and stands for the usual addresses in later steps."""

    def __init__(self, folder, server, upstream, stack):
        self.folder = folder
        self.server = server
        self.upstream = upstream
        self.stack = stack

    def addressed(self, text):
        text = text.replace("http://127.0.0.1:8000", self.server.url).replace("127.0.0.1:8000", self.server.url)
        return text.replace("127.0.0.1:50051", self.server.grpc).replace("http://127.0.0.1:9999", self.upstream)

    def run_program(self, name, program):
        script = self.folder / (name or "program.py")
        script.write_text(self.addressed(program))
        subprocess.run([sys.executable, script], cwd=self.folder, check=True, timeout=90)

    async def run_command(self, command):
        tool, *arguments = shlex.split(self.addressed(command))
        if tool != "a2a-grpc":
            printed = subprocess.check_output([need(tool), *arguments], text=True)
            assert PRINTED.get(arguments[-1], "lf.a2a.v1.A2AService") in printed
        elif arguments[0] in ("serve", "bridge"):
            self.server = self.stack.enter_context(Served(*arguments, cwd=self.folder))
            assert await says_to_hello(self.server) == ANSWERS.get(arguments[-1], "hello")
        else:
            if arguments[0] == "stubs":
                need(arguments[1])
            result = run_cli(*arguments, cwd=self.folder)
            assert (result.returncode, bool(result.stdout)) == (0, True), result.stderr
            assert PRINTED.get(arguments[-1], "") in result.stdout


async def says_to_hello(server):
    async with client(server) as calls:
        return "".join(texts(await calls.send("hello"))).strip()


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", ["README.md", "docs/agents.md", "docs/skills.md", "docs/bridging.md"])
async def test_the_code_and_commands_of_a_page_work(page, demo_server, real_agent, tmp_path):
    assert commands(page)
    with ExitStack() as stack:
        reader = Reader(tmp_path, demo_server, real_agent("sdk03").url, stack)
        for name, language, text in STEP.findall((ROOT / page).read_text()):
            if language == "python":
                reader.run_program(name, text)
            for line in text.replace("\\\n", "").splitlines():
                if line.startswith("$ "):
                    await reader.run_command(line.removeprefix("$ "))


def saved_programs(page):
    steps = STEP.findall((ROOT / page).read_text())
    return [(name, text) for name, language, text in steps if language == "python"]


@pytest.mark.slow
async def test_the_agents_that_the_page_on_writing_only_defines_work(demo_server):
    defined = {}
    for name, program in saved_programs("docs/agents.md"):
        if name:
            exec(program.replace("http://127.0.0.1:8000", demo_server.url), defined)
    for name, expected in (("speller", "hello"), ("sleeper", {"dreamt of": "hello"}), ("boss", "hello")):
        async with LocalAgent(defined[name]) as local:
            task = await local.send("hello")
        assert (artifact_text(task) or artifact_data(task)[0]) == expected


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_users_programs_pass_a_strict_type_check_and_a_misspelled_import_fails_it(tmp_path):
    pages = ("docs/agents.md", "docs/skills.md", "docs/calling.md")
    programs = [program for page in pages for program in saved_programs(page)]
    programs += [(name, (ROOT / "examples" / name).read_text()) for name in ("flights.py", "orchestrator.py")]
    programs += [("wrong.py", "from a2a_grpc_bridge import conect")]
    for index, (name, program) in enumerate(programs):
        (tmp_path / (name or f"program{index}.py")).write_text(program)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "--no-error-summary"]
    command += tmp_path.glob("*.py")
    errors = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    assert len(errors) == 1, "\n".join(errors)
    assert 'has no attribute "conect"' in errors[0]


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

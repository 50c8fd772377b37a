"""The benchmark runs and checks replies. Nothing here looks at how fast anything is."""

import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from a2a_grpc import types as t
from benchmarks import load, servers
from benchmarks.calls import BenchmarkError, check_chunks, chunk
from benchmarks.sections import SECTIONS
from benchmarks.targets import Target
from tests.support.docs import commands
from tests.support.processes import ROOT, need

pytestmark = pytest.mark.slow
PAGE = ROOT / "docs/benchmarks.md"


def bench(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def figures(page):
    return dict(re.findall(r"<!-- (\w+) -->\n(.*?)<!-- /", page.read_text(), re.S))


@pytest.mark.timeout(600)
def test_a_quick_run_fills_every_table_and_draws_the_chart(tmp_path):
    need("h2load")
    page = tmp_path / "page.md"
    page.write_text(re.sub(r"(<!-- \w+ -->\n).*?(?=<!-- /)", r"\1", PAGE.read_text(), flags=re.S))
    run = bench("--quick", "--page", page)
    assert run.returncode == 0, run.stdout + run.stderr
    found = figures(page)
    assert {name for name, text in found.items() if re.search(r"\d", text)} == {"targets", "machine", *SECTIONS}
    for target in Target:
        assert target.value.label in found["targets"]
        assert target.value.label in run.stdout
    assert Target.GRPC.value.label in ElementTree.parse(page.with_suffix(".svg")).getroot().itertext()


@pytest.mark.timeout(300)
def test_the_documented_partial_run_rewrites_only_its_own_figures(tmp_path):
    need("h2load")
    page = shutil.copyfile(PAGE, tmp_path / "page.md")
    (command,) = commands("docs/benchmarks.md")
    run = bench(*shlex.split(command)[2].removeprefix("ARGS=").split(), "--page", page)
    assert run.returncode == 0, run.stdout + run.stderr
    before, after = figures(PAGE), figures(page)
    assert {name for name in before if before[name] != after[name]} == {"targets", "events"}
    old, new = ([row.replace(" ", "") for row in each["targets"].split("\n")[3:]] for each in (before, after))
    assert [row for row in old if "streamedevent" not in row] == [row for row in new if "streamedevent" not in row]


def test_an_unknown_section_is_refused_with_the_known_ones():
    run = bench("cals")
    assert run.returncode == 2
    assert "no section 'cals'; choose from calls" in run.stderr


@pytest.mark.parametrize(("transport", "body"), [(load.GRPC, bytes(5)), (load.JSONRPC, b'{"jsonrpc":"2.0","id":1}')])
async def test_error_replies_are_never_counted_as_work(transport, body):
    need("h2load")
    async with servers.named(servers.MEMORY) as started:
        echo = await load.echo(started[servers.MEMORY], transport)
        assert len((await echo.run(4)).latencies) == 4
        with pytest.raises(BenchmarkError):
            await replace(echo, body=body).run(4)


@pytest.mark.parametrize("indexes", [(0, 2), (0, 2, 1), (0, 1, 1, 2)])
def test_a_stream_with_a_lost_moved_or_repeated_chunk_is_refused(indexes):
    events = [t.StreamResponse(artifact_update={"artifact": {"parts": [{"text": chunk(i)}]}}) for i in indexes]
    completed = t.StreamResponse(status_update={"status": {"state": t.TASK_STATE_COMPLETED}})
    with pytest.raises(BenchmarkError, match="3 chunks in order"):
        check_chunks(3, [*events, completed])

"""Measures the named sections, or all of them, and rewrites their figures in docs/benchmarks.md."""

import argparse
import os
import resource
import shutil
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import uvloop

from benchmarks.calls import BenchmarkError, expect
from benchmarks.load import Plan
from benchmarks.report import Page, machine, target_row, target_table
from benchmarks.sections import SECTIONS
from benchmarks.servers import keeping
from benchmarks.targets import Target
from tests.support.processes import ROOT

QUICK = Plan(rounds=1, seconds=0.005, shrink=200, builds=False)


async def measure(names: list[str], plan: Plan, page: Page | None) -> None:
    expect(shutil.which("h2load"), "h2load is not installed; on Debian it is in nghttp2-client")
    if page and set(names) == set(SECTIONS):
        page.put("machine", machine())
    targets: dict[Target, float | None] = {}
    async with keeping() if plan is QUICK else nullcontext():
        for name in names:
            print(f"## {name}: {SECTIONS[name].__doc__}\n", flush=True)
            began = time.monotonic()
            figures = await SECTIONS[name](plan)
            print(f"{figures.text()}\n\n({time.monotonic() - began:.0f} s)\n", flush=True)
            targets |= figures.targets
            if page:
                page.record(name, figures)
    if targets:
        print(target_table(target_row(target, targets[target]) for target in Target if target in targets))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="check the replies at tiny counts; writes only to --page")
    parser.add_argument("--page", type=Path, help="a copy of the page to rewrite instead")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    if options.page and not options.page.is_file():
        parser.error(f"{options.page} is not a file")
    plan = QUICK if options.quick else Plan()
    path = options.page or (None if options.quick else ROOT / "docs/benchmarks.md")
    for name in [name for name in os.environ if name.startswith("A2A_GRPC_")]:
        del os.environ[name]  # The servers run on their shipped defaults.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        uvloop.run(measure(options.sections or list(SECTIONS), plan, Page(path) if path else None))
    except BenchmarkError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()

"""Turns figures into tables, and puts them between their markers in the page."""

import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from benchmarks.calls import expect
from benchmarks.chart import Bar, draw
from benchmarks.targets import Target

Row = Sequence[str | float]
NOT_MEASURED = "not measured"


@dataclass
class Figures:
    """What one section found."""

    header: Row
    rows: Sequence[Row]
    targets: Mapping[Target, float | None] = field(default_factory=dict)
    """None for one that needs a peer which is missing."""
    note: str = ""

    def text(self) -> str:
        return f"{table(self.header, self.rows)}\n\n{self.note}".rstrip()


def number(value: float) -> str:
    """Whole numbers as they are, and others to about three digits."""
    return f"{value:,.{0 if isinstance(value, int) or abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def table(header: Row, rows: Iterable[Row]) -> str:
    """Markdown that lines up in a terminal too."""
    cells = [[cell if isinstance(cell, str) else number(cell) for cell in row] for row in (header, *rows)]
    first, *widths = (max(3, *map(len, column)) for column in zip(*cells, strict=True))
    cells.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    return "\n".join(f"| {' | '.join([row[0].ljust(first), *map(str.rjust, row[1:], widths)])} |" for row in cells)


def target_row(target: Target, measured: float | None) -> Row:
    bound = target.value
    if bound.unit:
        goal = f"at most {bound.most:g}{bound.unit}"
    elif bound.most == 1:
        goal = "cheaper"
    elif bound.most < 1:
        goal = f"at least {1 / bound.most:g}x cheaper"
    else:
        goal = f"at most {bound.most:g}x dearer"
    if measured is None:
        return bound.label, NOT_MEASURED, goal, ""
    found = f"{number(measured)}{bound.unit}" if bound.unit else _share_in_words(measured)
    return bound.label, found, goal, "yes" if measured <= bound.most else "no"


def _share_in_words(share: float) -> str:
    return f"{number(1 / share)}x cheaper" if share < 1 else f"{number(share)}x dearer"


def _share_of(words: str) -> float:
    times, _, side = words.replace(",", "").partition("x ")
    return 1 / float(times) if side == "cheaper" else float(times)


def target_table(rows: Iterable[Row]) -> str:
    return table(("Server cost", "Measured", "Target", "Met"), rows)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    packages = ", ".join(f"{name} {version(name)}" for name in ("grpcio", "protobuf", "a2a-sdk"))
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()} with "
        f"{memory:.0f} GiB, under Linux, with Python {platform.python_version()}, {packages}."
    )


class Page:
    """The page is the only record of the figures, so a partial run reads the others' back from it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def _find(self, name: str) -> re.Match[str]:
        found = re.search(rf"<!-- {name} -->\n(.*?)<!-- /{name} -->", self._path.read_text(), re.S)
        expect(found, f"{self._path} has no <!-- {name} --> and <!-- /{name} --> to put figures between")
        assert found
        return found

    def put(self, name: str, text: str) -> None:
        found = self._find(name)
        self._path.write_text(f"{found.string[: found.start(1)]}\n{text}\n\n{found.string[found.end(1) :]}")

    def record(self, name: str, figures: Figures) -> None:
        elsewhere = "" if self._find("machine")[1].strip() == machine() else f"\n\n{machine()}"
        self.put(name, figures.text() + elsewhere)
        if not figures.targets:
            return
        lines = self._find("targets")[1].strip().splitlines()[2:]
        rows: list[Row] = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
        rows += [target_row(target, measured) for target, measured in figures.targets.items()]
        latest = {row[0]: row for row in rows}
        known = {target: latest[target.value.label] for target in Target if target.value.label in latest}
        self.put("targets", target_table(known.values()))
        bars = [
            Bar(str(label), str(found), _share_of(str(found)), target.value.most, met == "yes")
            for target, (label, found, _, met) in known.items()
            if not target.value.unit and found != NOT_MEASURED
        ]
        if bars:
            self._path.with_suffix(".svg").write_text(draw(bars))

"""Turns figures into tables, and puts them between their markers in the page."""

import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from importlib.metadata import version
from pathlib import Path

from benchmarks.calls import expect
from benchmarks.chart import draw

Row = Sequence[str | float]
CHEAPER = "x cheaper"


class Target(Enum):
    """A label, a bound and a unit. What is cheaper must reach its bound; the rest must stay within it."""

    GRPC = "gRPC SendMessage in memory, against the SDK", 5, CHEAPER
    JSONRPC = "JSON-RPC SendMessage in memory, against the SDK", 8, CHEAPER
    DURABLE = "gRPC SendMessage on SQLite, against the SDK in memory", 2.5, CHEAPER
    SQLITE = "gRPC SendMessage, both on SQLite", 20, CHEAPER
    BRIDGED_CALL = "A bridged call, against a bridge on the SDK", 2.5, CHEAPER
    BRIDGED_EVENT = "A bridged event, against a bridge on the SDK", 2, CHEAPER
    EVENT_MEMORY = "A streamed event in memory, against the floor", 2, "x"
    EVENT_SQLITE = "A streamed event on SQLite, against the floor", 2, "x"
    LONG_MEMORY = "An event in a stream of 50,000, against one of 500: memory", 1.2, "x"
    LONG_SQLITE = "An event in a stream of 50,000, against one of 500: SQLite", 1.2, "x"
    LONG_POSTGRES = "An event in a stream of 50,000, against one of 500: PostgreSQL", 1.2, "x"
    IDLE_MEMORY = "Memory for an idle gRPC stream, with 10,000 open", 40, " KiB"
    IDLE_CPU = "CPU for 10,000 idle gRPC streams", 1, "% of a core"

    def row(self, measured: float) -> Row:
        label, bound, unit = self.value
        side, met = ("at least", measured >= bound) if unit == CHEAPER else ("at most", measured <= bound)
        return (
            label,
            f"{number(measured)}{unit}",
            f"{side} {bound}{unit.removesuffix(' cheaper')}",
            "yes" if met else "no",
        )


@dataclass
class Figures:
    """What one section found."""

    header: Row
    rows: Sequence[Row]
    targets: Mapping[Target, float] = field(default_factory=dict)


def number(value: float) -> str:
    """Whole numbers as they are, and others to about three digits."""
    return f"{value:,.{0 if isinstance(value, int) or abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def table(header: Row, rows: Iterable[Row]) -> str:
    """Markdown that lines up in a terminal too."""
    cells = [[cell if isinstance(cell, str) else number(cell) for cell in row] for row in (header, *rows)]
    first, *widths = (max(3, *map(len, column)) for column in zip(*cells, strict=True))
    cells.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    return "\n".join(f"| {' | '.join([row[0].ljust(first), *map(str.rjust, row[1:], widths)])} |" for row in cells)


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
        self.put(name, table(figures.header, figures.rows) + elsewhere)
        if not figures.targets:
            return
        lines = self._find("targets")[1].strip().splitlines()[2:]
        rows: list[Row] = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
        rows += [target.row(measured) for target, measured in figures.targets.items()]
        latest = {row[0]: row for row in rows}
        known = {target: latest[target.value[0]] for target in Target if target.value[0] in latest}
        self.put("targets", target_table(known.values()))
        bars = [
            (str(label), float(str(measured).removesuffix(CHEAPER).replace(",", "")), target.value[1])
            for target, (label, measured, *_) in known.items()
            if target.value[2] == CHEAPER
        ]
        if bars:
            self._path.with_suffix(".svg").write_text(draw(bars))

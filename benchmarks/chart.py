"""Draws the ratios as an SVG: what is cheaper to the right of a line, and what is dearer to its left."""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

_WIDTH = 980
_LEFT = 440
_SPAN = 400
_TOP = 76
_STEP = 28
_INK = "#1f2328"
_FAINT = "#59636e"
_MET = "#4c9be8"
_MISSED = "#e8894c"


class Bar(NamedTuple):
    label: str
    words: str
    share: float
    """Our cost, divided by the other's."""
    target: float
    met: bool


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(words)}</text>'


def _box(left: float, right: float, y: float, height: float, color: str) -> str:
    return f'<rect x="{left:.1f}" y="{y}" width="{right - left:.1f}" height="{height}" fill="{color}"/>'


def draw(bars: Sequence[Bar]) -> str:
    shares = [1.0, *(bar.share for bar in bars), *(bar.target for bar in bars)]
    dearest = max(shares)
    scale = _SPAN / math.log(max(dearest / min(shares), 2))

    def place(share: float) -> float:
        return _LEFT + math.log(dearest / share) * scale

    even = place(1)
    height = _TOP + _STEP * len(bars) + 12
    legend = "Right of the line is cheaper, on a log scale. The black mark is the target, and orange misses it."
    shapes = [
        _box(0, _WIDTH, 0, height, "white"),
        _text(20, 32, "Server CPU, against the official SDKs and the floors", 'font-size="17" font-weight="bold"'),
        _text(20, 54, legend, f'fill="{_FAINT}"'),
        _box(even - 0.5, even + 0.5, _TOP - 4, _STEP * len(bars) + 4, _FAINT),
    ]
    for index, bar in enumerate(bars):
        y = _TOP + _STEP * index
        left, right = sorted((even, place(bar.share)))
        target = place(bar.target)
        shapes += [
            _text(_LEFT - 12, y + 16, bar.label, 'text-anchor="end"'),
            _box(left, right, y + 3, 16, _MET if bar.met else _MISSED),
            _box(target - 1, target + 1, y, 22, _INK),
            _text(max(right, target) + 8, y + 16, bar.words),
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}" '
        f'font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="12" fill="{_INK}">\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )

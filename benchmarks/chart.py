"""Draws the headline ratios as an SVG."""

from collections.abc import Sequence
from html import escape

_WIDTH, _LEFT, _SPAN, _TOP, _STEP = 940, 420, 370, 76, 36
_INK, _FAINT, _BAR = "#1f2328", "#59636e", "#4c9be8"


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(words)}</text>'


def _mark(x: float, y: float) -> str:
    return f'<rect x="{x - 1:.1f}" y="{y}" width="2" height="28"/>'


def draw(bars: Sequence[tuple[str, float, float]]) -> str:
    """A bar for each label, measured ratio and target."""
    scale = _SPAN / max(max(measured, target) for _, measured, target in bars)
    height = _TOP + _STEP * len(bars) + 12
    shapes = [
        f'<rect width="{_WIDTH}" height="{height}" fill="white"/>',
        _text(20, 32, "How many times less server CPU than the official SDK", 'font-size="17" font-weight="bold"'),
        _text(20, 54, "Longer is better. The black mark is the target.", f'fill="{_FAINT}"'),
    ]
    for index, (label, measured, target) in enumerate(bars):
        y = _TOP + _STEP * index
        shapes += [
            _text(_LEFT - 12, y + 19, label, 'text-anchor="end"'),
            f'<rect x="{_LEFT}" y="{y + 4}" width="{measured * scale:.1f}" height="20" fill="{_BAR}"/>',
            _mark(_LEFT + target * scale, y),
            _text(_LEFT + max(measured, target) * scale + 8, y + 19, f"{measured:.1f}x (target {target}x)"),
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}" '
        f'font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="13" fill="{_INK}">\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )

"""Bar charts, drawn on the server."""

from collections.abc import Callable, Sequence
from math import floor, log10
from typing import NamedTuple

from markupsafe import Markup


class Bar(NamedTuple):
    value: float
    label: str
    """For the axis, such as a day."""
    words: str
    unsure: bool = False
    """The true value may be higher."""


def _round_up(value: float) -> float:
    """The top of the axis: 1, 2, 4, 6 or 8 times a power of ten."""
    power: float = 10 ** floor(log10(value))
    return next(step * power for step in (1, 2, 4, 6, 8, 10, 20) if step * power >= value)


def draw(bars: Sequence[Bar], unit: Callable[[float], str], name: str) -> Markup:
    """Places are in percent, so the chart fits any width while its text keeps its size.

    A template would take ten times as long over each bar. `label` and `words` are not escaped.
    """
    peak = max(bar.value for bar in bars)
    top, step = _round_up(peak) if peak > 0 else 0, 100 / len(bars)
    width, parts = min(0.76 * step, 8), []
    for share in (1, 0.5, 0) if top else (0,):
        y = f"{100 - 100 * share}%"
        parts.append(f'<line x2="100%" y1="{y}" y2="{y}"/>')
        if top and share:
            parts.append(f'<text x="-8" y="{y}" dy="4" class="end">{unit(top * share)}</text>')
    for number, bar in enumerate(bars):
        if not (bar.value or bar.unsure):
            continue
        x, height = step * (number + 0.5), bar.value and max(100 * bar.value / top, 1)
        y = f"{100 - height:.1f}%"
        parts.append(
            f'<rect x="{x - width / 2:.2f}%" width="{width:.2f}%" y="{y}" height="{height:.1f}%">'
            f"<title>{bar.label}: {bar.words}</title></rect>"
        )
        if bar.unsure:
            parts.append(f'<text class="unknown" x="{x:.2f}%" y="{y}" dy="-4">?</text>')
    parts.append(f'<text y="100%" dy="18">{bars[0].label}</text>')
    if len(bars) > 6:
        middle = len(bars) // 2
        place = f'x="{step * (middle + 0.5):.2f}%" y="100%" dy="18"'
        parts.append(f'<text {place} class="middle">{bars[middle].label}</text>')
    parts.append(f'<text x="100%" y="100%" dy="18" class="end">{bars[-1].label}</text>')
    return Markup(f'<svg class="chart" role="img" aria-label="{name}">{"".join(parts)}</svg>')

"""The bar chart of docs/reference/performance.md."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape
from pathlib import Path

_WIDTH, _LABELS, _LONGEST_BAR, _ROW = 700, 170, 450, 20


def write_chart(path: Path, panels: Mapping[str, Mapping[str, float]]) -> None:
    """One panel for each title, on a scale of its own."""
    shapes, y = [], 0
    for title, rates in panels.items():
        y += _ROW + 8
        shapes.append(f'<text x="10" y="{y}" font-weight="bold">{escape(title)}, per second</text>')
        for name, rate in sorted(rates.items(), key=lambda entry: -entry[1]):
            y += _ROW
            length = max(round(_LONGEST_BAR * rate / max(rates.values())), 1)
            colour = "#1f6feb" if name.startswith("distq") else "#9aa4af"
            shapes += [
                f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{_LABELS}" y="{y - 12}" width="{length}" height="15" fill="{colour}"/>',
                f'<text x="{_LABELS + length + 6}" y="{y}">{rate:,.0f}</text>',
            ]
    size = f'width="{_WIDTH}" height="{y + 14}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    path.write_text("\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"]))

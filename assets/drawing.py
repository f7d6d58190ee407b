"""Small SVG charts, as Markdown that Dagster shows. An image runs no script and loads nothing."""

import base64
from collections.abc import Sequence
from html import escape

_WIDTH, _ROW, _TOP = 760, 22, 40
_LEFT, _SPAN = 270, 340
_LONGEST_LABEL = 36
_SHADES = ("#4f43dd", "#a9a3f0")

Row = tuple[str, Sequence[float], str]  # a label, the parts of its bar, and a note


def bars(title: str, counts: Sequence[tuple[str, int]]) -> str:
    most = max((count for _, count in counts), default=0) or 1
    return chart(title, [(label, [count / most], f"{count:,}") for label, count in counts])


def chart(title: str, rows: Sequence[Row]) -> str:
    """Parts are shares of the full width."""
    height = _TOP + _ROW * len(rows) + 10
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="10" y="22" font-size="14" font-weight="bold">{escape(title)}</text>',
    ]
    for place, row in enumerate(rows):
        shapes += _row(row, _TOP + _ROW * place)
    encoded = base64.b64encode("".join([*shapes, "</svg>"]).encode()).decode()
    return f"![{title}](data:image/svg+xml;base64,{encoded})"


def _row(row: Row, top: int) -> list[str]:
    label, parts, note = row
    shapes = [f'<text x="{_LEFT - 8}" y="{top + 12}" text-anchor="end">{_label(label)}</text>']
    left = float(_LEFT)
    for place, part in enumerate(part for part in parts if part):
        shapes.append(
            f'<rect x="{left:.1f}" y="{top}" width="{max(part * _SPAN, 1):.1f}" height="16" '
            f'fill="{_SHADES[place % 2]}"/>'
        )
        left += part * _SPAN
    return [*shapes, f'<text x="{left + 8:.0f}" y="{top + 12}">{escape(note)}</text>']


def _label(text: str) -> str:
    # XML has no way to write most control characters.
    shown = "".join(letter if letter.isprintable() else " " for letter in text)
    return escape(shown if len(shown) <= _LONGEST_LABEL else shown[: _LONGEST_LABEL - 1] + "…")

"""What the stages' checks and pictures share: sampling a stored output, and drawing charts.

A sample is bounded, so that looking costs the same at any size. A chart is an SVG image inside
Markdown, which Dagster shows. An image runs no script and loads nothing.
"""

import base64
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

MOST_VALUES = 1_000_000  # in a sample
MOST_BARS = 20

_WIDTH, _ROW, _TOP = 760, 22, 40
_LEFT, _SPAN = 270, 340
_LONGEST_LABEL = 36
_SHADES = ("#4f43dd", "#a9a3f0")

ChartRow = tuple[str, Sequence[float], str]  # a label, the parts of its bar, and a note


def spread_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Batches with the numbers of their first rows, from all over the file.

    That is every row if the first column has at most MOST_VALUES values. Past that, it is the
    first rows of evenly spaced row groups, which hold about that many together.
    """
    values = count_values(path, columns[0])
    with pq.ParquetFile(path) as file:
        sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        firsts = np.cumsum([0, *sizes]).tolist()
        groups, most_rows = [n for n, size in enumerate(sizes) if size], firsts[-1]
        if values > MOST_VALUES:
            groups = groups[:: -(-len(groups) // 8)]
            most_rows = max(firsts[-1] * MOST_VALUES // (values * len(groups)), 1)
        for group in groups:
            yield firsts[group], next(file.iter_batches(most_rows, [group], list(columns)))


def count_values(path: Path, column: str) -> int:
    """Count a column's values from the footer. A list column counts items, and [] as one."""
    footer = pq.read_metadata(path)
    index = _column_index(footer, column)
    groups = range(footer.num_row_groups)
    return sum(footer.row_group(group).column(index).num_values for group in groups)


def of_all(seen: int, total: int, noun: str) -> str:
    """Say how much of the output was looked at."""
    return f"{total:,} {noun}" if seen == total else f"a sample of {seen:,} of {total:,} {noun}"


def same_lengths(lists: pa.RecordBatch) -> bool:
    """Whether, in each row, every column's list has the same length."""
    first, *others = map(pc.list_value_length, lists.columns)
    return all(first.equals(other) for other in others)


def owners(lists: pa.Array) -> np.ndarray:
    """For each item of the flattened lists, the index of its list."""
    return np.repeat(np.arange(len(lists)), pc.list_value_length(lists).to_numpy())


def prefix_chart(title: str, counted: Iterable[tuple[str, int]], common: Iterable[str]) -> str:
    """Draw the counts of codes, added up by the part before the first `//`.

    Only the prefixes of `common` codes are named.
    """
    named = {code.partition("//")[0] for code in common}
    prefixes: Counter[str] = Counter()
    for code, count in counted:
        prefixes[code.partition("//")[0]] += count
    ranked = (+prefixes).most_common()
    shown = [pair for pair in ranked if pair[0] in named][:MOST_BARS]
    rest = [pair for pair in ranked if pair not in shown]
    if rest:
        shown.append((f"({len(rest):,} more)", sum(count for _, count in rest)))
    return bar_chart(title, shown)


def bar_chart(title: str, counts: Sequence[tuple[str, int]]) -> str:
    most = max((count for _, count in counts), default=0) or 1
    return stacked_chart(title, [(label, [count / most], f"{count:,}") for label, count in counts])


def stacked_chart(title: str, rows: Sequence[ChartRow]) -> str:
    """Draw a bar for each row. Its parts are shares of the full width."""
    height = _TOP + _ROW * len(rows) + 10
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="10" y="22" font-size="14" font-weight="bold">{escape(title)}</text>',
    ]
    for index, row in enumerate(rows):
        shapes += _row(row, _TOP + _ROW * index)
    encoded = base64.b64encode("".join([*shapes, "</svg>"]).encode()).decode()
    return f"![{title}](data:image/svg+xml;base64,{encoded})"


def _row(row: ChartRow, top: int) -> list[str]:
    label, parts, note = row
    shapes = [f'<text x="{_LEFT - 8}" y="{top + 12}" text-anchor="end">{_label(label)}</text>']
    left = float(_LEFT)
    for index, part in enumerate(part for part in parts if part):
        shapes.append(
            f'<rect x="{left:.1f}" y="{top}" width="{max(part * _SPAN, 1):.1f}" height="16" '
            f'fill="{_SHADES[index % 2]}"/>'
        )
        left += part * _SPAN
    return [*shapes, f'<text x="{left + 8:.0f}" y="{top + 12}">{escape(note)}</text>']


def _label(text: str) -> str:
    # XML has no way to write most control characters.
    shown = "".join(letter if letter.isprintable() else " " for letter in text)
    return escape(shown if len(shown) <= _LONGEST_LABEL else shown[: _LONGEST_LABEL - 1] + "…")


def _column_index(footer: pq.FileMetaData, column: str) -> int:
    paths = [footer.schema.column(index).path for index in range(footer.num_columns)]
    return [path.partition(".")[0] for path in paths].index(column)

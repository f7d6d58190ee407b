"""The working form of documents during cleaning: arrays of characters that know their raw spans.

Every cleaning step takes a `Draft` and returns one. `as_rows` turns the last into a table.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import regex
from numpy.typing import NDArray

from tokenloom.support.arrays import Ints, Mask, Ragged, offsets_of, ranges
from tokenloom.text.cleaned import CLEANING_SCHEMA
from tokenloom.text.utf8 import lengths_of

Change = tuple[int, int, str]
"""The start and end of a span, and the text that replaces it."""

HIDDEN = "\0"
"""What patterns see in place of a protected character."""


@dataclass(frozen=True, eq=False)
class Draft:
    """Several documents end to end, as code points, part of the way through cleaning.

    Character i stands for `starts[i]:ends[i]` of the raw texts, also laid end to end. That span is
    never empty, and both arrays are sorted.

    >>> draft = Draft.of(["5 mg", "ok"]).changed([(2, 4, "g")])
    >>> draft.split(draft.points), draft.starts.tolist(), draft.ends.tolist()
    (['5 g', 'ok'], [0, 1, 2, 4, 5], [1, 2, 4, 5, 6])
    """

    points: Ints
    starts: Ints
    ends: Ints
    protected: Mask  # part of a sentinel, which no step may change
    raw_offsets: Ints

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Draft":
        points = to_points("".join(texts))
        edges = np.arange(len(points) + 1, dtype=np.int32)
        raw_offsets = offsets_of(lengths_of(texts)).astype(np.int32)
        return cls(points, edges[:-1], edges[1:], np.zeros(len(points), bool), raw_offsets)

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def offsets(self) -> Ints:
        """Where each document begins, and where the last one ends."""
        return self.starts.searchsorted(self.raw_offsets)

    @cached_property
    def opens_document(self) -> Mask:
        """Flags the first character of each document, and the position after the last."""
        opens = np.zeros(len(self) + 1, bool)
        opens[self.offsets] = True
        return opens

    def split(self, points: Ints) -> list[str]:
        """Cut `points`, one for each character of this draft, into a string per document."""
        text = to_text(points)
        return [text[start:end] for start, end in pairwise(self.offsets.tolist())]

    def masked(self, also: Mask | None = None) -> Ints:
        """Return the code points, with HIDDEN for protected characters and those in `also`."""
        hidden = self.protected if also is None else self.protected | also
        return self.points * ~hidden if hidden.any() else self.points

    def matches(
        self, pattern: regex.Pattern[str], cues: Iterable[str] = ("",), hiding: Mask | None = None
    ) -> Iterator[tuple[int, regex.Match[str]]]:
        """Yield each match with its document's offset. Skip documents with none of `cues`."""
        points = self.masked(hiding)
        has_cue = np.zeros(len(self), bool)
        for cue in cues:
            reach = max(len(self) - len(cue) + 1, 0) if cue else len(self)
            found = np.ones(reach, bool)
            for at, character in enumerate(cue):
                found &= points[at : at + reach] == ord(character)
            has_cue[:reach] |= found
        documents = np.diff(np.flatnonzero(has_cue).searchsorted(self.offsets)) > 0
        starts, ends = self.offsets[:-1][documents], self.offsets[1:][documents]
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            for match in pattern.finditer(to_text(points[start:end]), concurrent=False):
                yield start, match

    def covered(self, spans: Iterable[tuple[int, int]]) -> Mask:
        """Flag the characters inside these spans."""
        edges = np.fromiter(chain.from_iterable(spans), np.int64).reshape(-1, 2)
        inside = np.zeros(len(self), bool)
        inside[ranges(edges[:, 0], edges[:, 1] - edges[:, 0])] = True
        return inside

    def without(self, dropped: Mask) -> "Draft":
        """Delete the flagged characters."""
        if not dropped.any():
            return self
        kept = np.flatnonzero(~dropped)
        columns = (self.points, self.starts, self.ends)
        points, starts, ends = (column.take(kept, mode="clip") for column in columns)
        protected = self.protected.take(kept) if self.protected.any() else np.zeros(len(kept), bool)
        return Draft(points, starts, ends, protected, self.raw_offsets)

    def runs(self, members: Mask) -> tuple[Ints, Ints]:
        """Find where each run of flagged characters starts and ends, within one document."""
        goes_on = np.zeros(len(self) + 1, bool)
        goes_on[1:-1] = members[1:] & members[:-1]
        goes_on[self.offsets] = False
        return np.flatnonzero(members & ~goes_on[:-1]), np.flatnonzero(members & ~goes_on[1:]) + 1

    def absorbed(self, dropped: Mask) -> "Draft":
        """Delete the flagged characters, and add their raw span to the character before them."""
        if not dropped.any():
            return self
        firsts, ends = self.runs(dropped)
        held = ~self.opens_document[firsts]
        raw_ends = self.ends.copy()
        raw_ends[firsts[held] - 1] = raw_ends[ends[held] - 1]
        return replace(self, ends=raw_ends).without(dropped)

    def changed(self, changes: Iterable[Change], protect: bool = False) -> "Draft":
        """Apply the changes. With `protect`, no later step may alter the new text."""
        texts: list[str] = []

        def spans() -> Iterator[tuple[int, int]]:
            for start, end, text in changes:
                texts.append(text)
                yield start, end

        edges = np.fromiter(chain.from_iterable(spans()), np.int64).reshape(-1, 2)
        return self.spliced(edges[:, 0], edges[:, 1], texts, protect)

    def spliced(
        self, starts: Ints, ends: Ints, texts: Sequence[str], protect: bool = False
    ) -> "Draft":
        """Replace each span by its text. Spans are in order, apart and not empty."""
        if not texts:
            return self
        added, lengths = to_points("".join(texts)), lengths_of(texts)
        # Old and new pieces alternate, and are read from the old characters followed by the new.
        firsts = np.empty(2 * len(texts) + 1, np.int64)
        firsts[0::2], firsts[1::2] = np.append(0, ends), len(self) + offsets_of(lengths)[:-1]
        sizes = np.empty_like(firsts)
        sizes[0::2], sizes[1::2] = np.append(starts, len(self)) - firsts[0::2], lengths
        order = ranges(firsts, sizes)

        def merged(old: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
            return np.concatenate([old, new]).take(order)

        return Draft(
            merged(self.points, added),
            merged(self.starts, self.starts[starts].repeat(lengths)),
            merged(self.ends, self.ends[ends - 1].repeat(lengths)),
            merged(self.protected, np.full(len(added), protect)),
            self.raw_offsets,
        )

    def protecting(self, flagged: Mask) -> "Draft":
        """Keep later steps from changing the flagged characters."""
        return replace(self, protected=self.protected | flagged) if flagged.any() else self

    def translated(self, change: Callable[[str], str]) -> "Draft":
        """Replace each unprotected character c by `change(c)`, which may have any length."""
        present = present_points(self.points)
        results = {point: change(chr(point)) for point in present}
        sizes = np.zeros(max(present, default=0) + 1, np.uint8)
        sizes[present] = [len(result) for result in results.values()]
        table = np.zeros(len(sizes), np.uint32)
        table[present] = [ord(result[:1] or HIDDEN) for result in results.values()]

        points = _take(table.astype(np.uint8) if table.max() < 256 else table, self.points)
        counts = _take(sizes, self.points)
        if self.protected.any():
            points = np.where(self.protected, self.points, points)
            counts[self.protected] = 1
        draft = replace(self, points=points).without(counts == 0)
        if counts.max(initial=0) < 2:
            return draft
        longer = np.flatnonzero(counts[counts > 0] > 1)
        texts = list(map(results.__getitem__, self.points[counts > 1].tolist()))
        return draft.spliced(longer, longer + 1, texts)


def as_rows(draft: Draft, starts: Ragged, ends: Ragged, paragraph_starts: Ragged) -> pa.Table:
    """Turn a finished draft into a row of CLEANING_SCHEMA for each document.

    The other arguments have the sentences and paragraphs, in the raw texts laid end to end.
    """
    lists = [
        *_edits(draft),
        _breaks(draft, starts),
        _breaks(draft, paragraph_starts),
        *(Ragged(edge.shifted(-draft.raw_offsets), edge.offsets) for edge in (starts, ends)),
    ]
    columns = [
        pa.array(draft.split(draft.points), pa.large_string()),
        pa.array(np.diff(draft.raw_offsets), pa.int32()),
        *(ragged.to_arrow() for ragged in lists),
    ]
    return pa.table(columns, schema=CLEANING_SCHEMA)


def _edits(draft: Draft) -> list[Ragged]:
    """Turn the characters' raw spans into the four lists of edits that `Cleaned` holds."""
    # An empty separator before each document, and after the last, keeps their deletions apart.
    separators = draft.offsets + np.arange(len(draft.offsets))
    starts = np.insert(draft.starts, draft.offsets, draft.raw_offsets)
    ends = np.insert(draft.ends, draft.offsets, draft.raw_offsets)

    # Characters that share raw text are one piece, and so is one that stands for several.
    shares = np.concatenate([[False], starts[1:] < ends[:-1], [False]])
    in_piece = np.flatnonzero(shares[:-1] | shares[1:] | (ends - starts > 1))
    firsts, lasts = in_piece[~shares[in_piece]], in_piece[~shares[in_piece + 1]]
    gaps = np.flatnonzero(starts[1:] > ends[:-1]) + 1

    # A deletion comes before the piece that starts at the same position.
    indices = gaps.searchsorted(firsts, "right")
    edit_starts, edit_ends = np.insert(gaps, indices, firsts), np.insert(gaps, indices, lasts + 1)
    raw_starts = np.insert(ends[gaps - 1], indices, starts[firsts])
    raw_ends = np.insert(starts[gaps], indices, ends[lasts])

    offsets = edit_starts.searchsorted(separators, "right")
    origins = [separators + 1, separators + 1, draft.raw_offsets, draft.raw_offsets]
    return [
        Ragged(Ragged(values, offsets).shifted(-origin), offsets)
        for values, origin in zip(
            (edit_starts, edit_ends, raw_starts, raw_ends), origins, strict=True
        )
    ]


def _breaks(draft: Draft, raw_starts: Ragged) -> Ragged:
    """Move each start but a document's first to the next character that is left, if any is."""
    values, offsets = raw_starts
    raw_breaks = np.delete(values, offsets[:-1][np.diff(offsets) > 0])
    positions = draft.starts.searchsorted(raw_breaks)
    positions = positions[(np.diff(positions, prepend=-1) > 0) & ~draft.opens_document[positions]]
    offsets = positions.searchsorted(draft.offsets)
    return Ragged(Ragged(positions, offsets).shifted(-draft.offsets), offsets)


def to_points(text: str) -> Ints:
    """Convert text to code points, of one byte each if all fit."""
    try:
        return np.frombuffer(text.encode("latin-1"), np.uint8)
    except UnicodeEncodeError:
        return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def to_text(points: Ints) -> str:
    return points.tobytes().decode("latin-1" if points.itemsize == 1 else "utf-32-le")


def present_points(points: Ints) -> list[int]:
    """List the code points that may occur: for one-byte text, simply all 256."""
    if points.itemsize == 1:
        return list(range(256))
    found: list[int] = np.flatnonzero(np.bincount(points, minlength=1) > 0).tolist()
    return found


def _take(table: NDArray[Any], points: Ints) -> NDArray[Any]:
    """Compute `table[points]`, without widening every byte to an index."""
    if points.itemsize == table.itemsize == 1:
        return np.frombuffer(bytearray(points.data).translate(table.tobytes()), table.dtype)
    return table.take(points)


def look_up(points: Ints, value_of: Callable[[str], int], kind: type) -> NDArray[Any]:
    """Apply `value_of` to each character, calling it once for each distinct one."""
    if points.itemsize == 1:
        return _take(_table_of_bytes(value_of, kind), points)
    present = present_points(points)
    table: NDArray[Any] = np.zeros(max(present, default=0) + 1, kind)
    table[present] = [value_of(chr(point)) for point in present]
    return _take(table, points)


@lru_cache(maxsize=32)
def _table_of_bytes(value_of: Callable[[str], int], kind: type) -> NDArray[Any]:
    return np.array([value_of(chr(point)) for point in range(256)], kind)

"""Cleaned documents, and the map from their positions back to the raw text.

The map is a list of edits per document. An edit says that `cleaned[start:end]` stands for
`raw[raw_start:raw_end]` as one piece: either span may be empty. Edits are in order and never
overlap, and between them the two texts run in step, one character for one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.support.arrays import POSITIONS, Ints, Ragged, list_offsets, offsets_of
from tokenloom.text.utf8 import Texts

_SPARSE = 16  # characters to a span, past which searching beats a table of every position

CLEANING_SCHEMA = pa.schema(
    {
        "cleaned": pa.large_string(),
        "raw_length": pa.int32(),
        "edit_starts": POSITIONS,
        "edit_ends": POSITIONS,
        "edit_raw_starts": POSITIONS,
        "edit_raw_ends": POSITIONS,
        # Where in the cleaned text each one after the first begins.
        "sentence_breaks": POSITIONS,
        "paragraph_breaks": POSITIONS,
        # The sentences as they were written, with any marks that cleaning took from their edges.
        "sentence_raw_starts": POSITIONS,
        "sentence_raw_ends": POSITIONS,
    }
)
LATER_COLUMNS = ("sentence_raw_starts", "sentence_raw_ends")
"""Those that a bundle of the first release lacks. They are read as nulls."""


@dataclass(frozen=True, eq=False)
class Cleaned(Texts):
    """A batch of cleaned documents: a row each, with at least the columns of CLEANING_SCHEMA."""

    table: pa.Table

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def texts(self) -> pa.LargeStringArray:
        return self.table["cleaned"].combine_chunks()

    def same_as(self, other: "Cleaned") -> bool:
        """Compare all but the sentence and paragraph breaks, which may not have been found yet."""
        kept = (n for n in CLEANING_SCHEMA.names if not n.startswith(("sentence", "paragraph")))
        names = ["document_id", "split", *kept]
        return self is other or bool(self.table.select(names).equals(other.table.select(names)))

    def lists(self, name: str) -> Ragged:
        return Ragged.from_arrow(self.table[name])

    def as_written(self, spans: NDArray[np.int32], offsets: Ints) -> NDArray[np.int32]:
        """Widen the raw spans of sentences or paragraphs to the marks deleted at their edges.

        Document d has spans `offsets[d]:offsets[d + 1]`. The sentence "-4 base excess." is cleaned
        to "4 base excess", and gets back its sign and its stop.
        """
        origins = offsets_of(self.table["raw_length"].to_numpy() + 1)
        firsts, lasts = (self.lists(name).shifted(origins) for name in LATER_COLUMNS)
        if not len(firsts):
            return spans
        starts, ends = (Ragged(edge, offsets).shifted(origins) for edge in spans.T)
        opening, closing = firsts.searchsorted(starts, "right") - 1, firsts.searchsorted(ends) - 1
        inside = (opening >= 0) & (starts < lasts[opening])
        # A user's tokenizer may make one token of two sentences' words. Spans must not overlap.
        shared = (closing[:-1] == opening[1:]) & inside[1:]
        widens_start = inside & ~np.append(False, shared)
        widens_end = (closing >= 0) & (ends < lasts[closing]) & ~np.append(shared, False)
        changes = (firsts[opening] - starts) * widens_start, (lasts[closing] - ends) * widens_end
        widened: NDArray[np.int32] = spans + np.column_stack(changes).astype(np.int32)
        return widened

    def raw_spans(self, starts: Ints, ends: Ints, offsets: Ints) -> NDArray[np.int32]:
        """Map spans of the cleaned texts to spans of the raw ones, as an (n, 2) array.

        Document d has spans `offsets[d]:offsets[d + 1]`. A span that touches part of an edit gets
        all of it. What was deleted at its edges is left out, so a word does not take in the comma
        after it. Here "Well, B.P." was cleaned to "well bp":

        >>> edits = {"edit_starts": [[4, 6, 7]], "edit_ends": [[4, 6, 7]]}
        >>> edits |= {"edit_raw_starts": [[4, 7, 9]], "edit_raw_ends": [[5, 8, 10]]}
        >>> cleaned = Cleaned(pa.table({"cleaned": ["well bp"], **edits}))
        >>> cleaned.raw_spans(np.array([0, 5]), np.array([4, 7]), np.array([0, 2])).tolist()
        [[0, 4], [6, 9]]
        """
        # The documents are laid end to end. Each gets an empty first edit that aligns its texts.
        origins = offsets_of(self.lengths + 2)
        edit_offsets = list_offsets(self.table["edit_starts"])
        is_own = np.ones(edit_offsets[-1] + len(self), np.bool_)
        is_own[openings := edit_offsets[:-1] + np.arange(len(self))] = False

        def with_first_edit(name: str, opening: Ints | int, shifts: Ints | None = None) -> Ints:
            own = pc.list_flatten(self.table[name]).to_numpy()
            values = np.empty(len(is_own), np.int64)
            values[is_own] = own if shifts is None else Ragged(own, edit_offsets).shifted(shifts)
            values[openings] = opening
            return values

        edit_starts = with_first_edit("edit_starts", origins[:-1] - 1, origins)
        edit_ends = with_first_edit("edit_ends", origins[:-1], origins)
        raw_starts = with_first_edit("edit_raw_starts", 0)
        raw_ends = with_first_edit("edit_raw_ends", 0)

        first, last = (Ragged(each, offsets).shifted(origins) for each in (starts, ends))
        first_edit: Ints
        last_edit: Ints
        if len(starts) * _SPARSE < origins[-1]:
            first_edit = edit_starts.searchsorted(first, "right") - 1
            last_edit = edit_starts.searchsorted(last, "left") - 1
        else:
            reach = np.diff(edit_starts, append=origins[-1])
            edit_before = np.arange(len(reach), dtype=np.int32).repeat(reach)
            first_edit, last_edit = edit_before[1:].take(first), edit_before.take(last)

        spans = np.empty((len(starts), 2), np.int32)
        past = first - edit_ends.take(first_edit)
        spans[:, 0] = raw_ends.take(first_edit) + past
        inside = np.flatnonzero(past < 0)
        spans[inside, 0] = raw_starts[first_edit[inside]]
        spans[:, 1] = raw_ends.take(last_edit) + np.maximum(last - edit_ends.take(last_edit), 0)
        empty = np.flatnonzero(starts == ends)
        spans[empty, 1] = spans[empty, 0]
        return spans

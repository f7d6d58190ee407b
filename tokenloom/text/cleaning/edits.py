"""From a finished draft to rows: the text, its edits and its breaks."""

import numpy as np
import pyarrow as pa

from tokenloom.support.arrays import Ints
from tokenloom.text.arrays import Ragged
from tokenloom.text.cleaned import CLEANING_SCHEMA
from tokenloom.text.cleaning.draft import Draft


def as_rows(draft: Draft, raw_sentence_breaks: Ints, raw_paragraph_breaks: Ints) -> pa.Table:
    lists = [
        *_edits(draft),
        _breaks(draft, raw_sentence_breaks),
        _breaks(draft, raw_paragraph_breaks),
    ]
    columns = [
        pa.array(draft.split(draft.points), pa.large_string()),
        pa.array(np.diff(draft.raw_offsets), pa.int32()),
        *(ragged.to_arrow() for ragged in lists),
    ]
    return pa.table(columns, schema=CLEANING_SCHEMA)


def _breaks(draft: Draft, raw_breaks: Ints) -> Ragged:
    """Each break moves on to the next character that is left in its document, if there is one."""
    positions = draft.starts.searchsorted(raw_breaks)
    positions = positions[(np.diff(positions, prepend=-1) > 0) & ~draft.opens_document[positions]]
    offsets = positions.searchsorted(draft.offsets)
    return Ragged(Ragged(positions, offsets).shifted(-draft.offsets), offsets)


def _edits(draft: Draft) -> list[Ragged]:
    # A mark of no width before each document, and after the last, parts their deletions.
    marks = draft.offsets + np.arange(len(draft.offsets))
    starts = np.insert(draft.starts, draft.offsets, draft.raw_offsets)
    ends = np.insert(draft.ends, draft.offsets, draft.raw_offsets)

    # Characters that share raw text are one piece, and so is one that stands for several.
    shares = np.concatenate([[False], starts[1:] < ends[:-1], [False]])
    in_piece = np.flatnonzero(shares[:-1] | shares[1:] | (ends - starts > 1))
    firsts, lasts = in_piece[~shares[in_piece]], in_piece[~shares[in_piece + 1]]
    gaps = np.flatnonzero(starts[1:] > ends[:-1]) + 1

    # A deletion comes before the piece that starts at the same place.
    places = gaps.searchsorted(firsts, "right")
    edit_starts, edit_ends = np.insert(gaps, places, firsts), np.insert(gaps, places, lasts + 1)
    raw_starts = np.insert(ends[gaps - 1], places, starts[firsts])
    raw_ends = np.insert(starts[gaps], places, ends[lasts])

    offsets = edit_starts.searchsorted(marks, "right")
    origins = [marks + 1, marks + 1, draft.raw_offsets, draft.raw_offsets]
    return [
        Ragged(Ragged(values, offsets).shifted(-origin), offsets)
        for values, origin in zip(
            (edit_starts, edit_ends, raw_starts, raw_ends), origins, strict=True
        )
    ]

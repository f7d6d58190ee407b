"""Reading a bundle's ids and spans, and completing its levels and maps."""

import numpy as np
from numpy.typing import NDArray

from tokenloom.support.errors import TokenloomError
from tokenloom.text.alignments import build_alignments
from tokenloom.text.bundle import PreprocessBundle, level_of, origin_of
from tokenloom.text.cleaned import Ints
from tokenloom.text.levels import ensure_lower_levels


def get_token_ids(bundle: PreprocessBundle, level: str) -> Ints:
    """All documents' ids in one array. The levels above `word` have the words' ids."""
    return level_of(bundle, level).corpus.token_ids


def get_raw_spans(bundle: PreprocessBundle, level: str) -> NDArray[np.int32]:
    """An (n, 2) array of each unit's start and end in its raw document, in code points."""
    return origin_of(level_of(bundle, level)).raw_spans


def get_covering_units(
    bundle: PreprocessBundle, level: str, document: int, raw_start: int, raw_end: int
) -> Ints:
    """The indices, within the whole level, of the units that overlap a span of a raw document."""
    origin = origin_of(level_of(bundle, level))
    first, last = document_range(origin.units.offsets, document)
    if not 0 <= raw_start <= raw_end:
        raise TokenloomError(f"({raw_start}, {raw_end}) is no span: it must run forward from 0.")
    starts, ends = origin.raw_spans[first:last].T
    return first + np.flatnonzero(np.maximum(starts, raw_start) < np.minimum(ends, raw_end))


def build_ensure_alignments(bundle: PreprocessBundle) -> PreprocessBundle:
    """Add the missing levels, and every map between levels. Returns the same bundle."""
    return build_alignments(ensure_lower_levels(bundle))


def document_range(offsets: Ints, document: int) -> tuple[int, int]:
    if not 0 <= document < len(offsets) - 1:
        raise IndexError(
            f"There is no document {document} among {len(offsets) - 1}, counted from 0."
        )
    return int(offsets[document]), int(offsets[document + 1])

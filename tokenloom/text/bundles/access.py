"""Reading a bundle's ids and spans, and completing its levels and maps."""

import numpy as np
from numpy.typing import NDArray

from tokenloom.support.arrays import Ints
from tokenloom.support.errors import TokenloomError
from tokenloom.text.bundles.alignments import build_alignments
from tokenloom.text.bundles.bundle import (
    PreprocessBundle,
    level_of,
    origin_of,
    source_of,
    subword_name,
)
from tokenloom.text.bundles.levels import add_word_levels, ensure_lower_levels
from tokenloom.text.passes.both_passes import with_words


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
    check_document(document, len(origin.source))
    first, last = origin.units.offsets[document : document + 2]
    if not 0 <= raw_start <= raw_end:
        raise TokenloomError(f"({raw_start}, {raw_end}) is no span: it must run forward from 0.")
    starts, ends = origin.raw_spans[first:last].T
    return int(first) + np.flatnonzero(np.maximum(starts, raw_start) < np.minimum(ends, raw_end))


def build_ensure_alignments(bundle: PreprocessBundle) -> PreprocessBundle:
    """Add the missing levels, and every map between levels. Returns the same bundle."""
    if subword_name(bundle) and "word" not in bundle.levels:
        add_word_levels(bundle, with_words(source_of(bundle)))
    return build_alignments(ensure_lower_levels(bundle))


def check_document(document: int, documents: int) -> None:
    if not 0 <= document < documents:
        raise IndexError(f"There is no document {document} among {documents}, counted from 0.")

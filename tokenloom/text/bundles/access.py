"""Reading a bundle's ids, spans, offsets and masks, and completing its levels."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.support.arrays import Ints, list_offsets
from tokenloom.support.errors import TokenloomError
from tokenloom.text.bundles.bundle import (
    Origin,
    PreprocessBundle,
    encoded_of,
    level_of,
    origin_of,
    subword_name,
)
from tokenloom.text.bundles.corpus import side_by_side
from tokenloom.text.bundles.levels import add_word_levels, build_alignments, ensure_lower_levels
from tokenloom.text.passes.both_passes import with_words
from tokenloom.text.subword_options import SubwordOptions

PerDocument = list[NDArray[Any]] | NDArray[Any] | None


def get_token_ids(bundle: PreprocessBundle, level: str) -> Ints:
    """Return all documents' ids at `level` in one array. Levels above "word" have the words'."""
    return level_of(bundle, level).corpus.token_ids


def get_raw_spans(bundle: PreprocessBundle, level: str) -> NDArray[np.int32]:
    """Return each unit's start and end in its raw document, in code points, as an (n, 2) array.

    `level` names one of the bundle's levels, such as "word" or "sentence".
    """
    return origin_of(level_of(bundle, level)).raw_spans


def get_covering_units(
    bundle: PreprocessBundle, level: str, document: int | str, raw_start: int, raw_end: int
) -> Ints:
    """Find the units that overlap a span of a raw document, as indices into the whole level.

    Args:
        level: The name of one of the bundle's levels.
        document: The document's id, or its index from 0.
        raw_start, raw_end: The span, in code points. The end is excluded.
    """
    origin = origin_of(level_of(bundle, level))
    document = _index_of(document, origin)
    first, last = origin.units.offsets[document : document + 2]
    if not 0 <= raw_start <= raw_end:
        raise TokenloomError(f"({raw_start}, {raw_end}) is no span: it must run forward from 0.")
    starts, ends = origin.raw_spans[first:last].T
    return int(first) + np.flatnonzero(np.maximum(starts, raw_start) < np.minimum(ends, raw_end))


def build_ensure_alignments(bundle: PreprocessBundle) -> PreprocessBundle:
    """Add the missing levels to `bundle`, and every map between levels. Return it."""
    if subword_name(bundle) and "word" not in bundle.levels:
        add_word_levels(bundle, with_words(encoded_of(bundle)))
    return build_alignments(ensure_lower_levels(bundle))


@dataclass(frozen=True)
class SubwordMetadata:
    """How subwords were made. `special_tokens` and `vocabulary_size` are the tokenizer's own."""

    source: str
    format: str
    fingerprint: str
    vocabulary_size: int
    special_tokens: dict[str, int]
    mode: str
    level_name: str
    add_special_tokens: bool
    apply_tokenization_view: bool
    tokenization_texts: list[str] = field(repr=False)
    unknown_piece: str | None = None


def _index_of(document: int | str, origin: Origin) -> int:
    """Find a document by its id, which is text, or check its index."""
    if isinstance(document, str):
        if document not in origin.index_of_id:
            raise TokenloomError(
                "The bundle has no document with that id. Its document_ids lists them.",
                private=f'The id is "{document[:200]}".',
            )
        return origin.index_of_id[document]
    if not 0 <= document < len(origin.source):
        raise IndexError(
            f"There is no document {document} among {len(origin.source)}, counted from 0. "
            "Give an id as text."
        )
    return document


def get_subword_offsets(bundle: PreprocessBundle, document: int | str | None = None) -> PerDocument:
    """Return the (n, 2) spans of the subwords in the metadata's `tokenization_texts`.

    The result has an array for each document or, given one `document`'s id or index, is its array.
    It is None if `return_offsets` was off.
    """
    origin, options = _subwords(bundle)
    names = ("view_starts", "view_ends") if options.apply_tokenization_view else ("starts", "ends")
    return _read(origin, names, document) if options.return_offsets else None


def get_subword_attention_mask(
    bundle: PreprocessBundle, document: int | str | None = None
) -> PerDocument:
    """Return ones, as nothing is padded: an array per document, or that of one `document`.

    This and the other masks are None if `return_masks` was off.
    """
    masks = get_subword_special_tokens_mask(bundle, document)
    if isinstance(masks, list):
        return [np.ones_like(mask) for mask in masks]
    return None if masks is None else np.ones_like(masks)


def get_subword_token_type_ids(
    bundle: PreprocessBundle, document: int | str | None = None
) -> PerDocument:
    """Return each subword's type id: an array per document, or that of one `document`."""
    origin, options = _subwords(bundle)
    return _read(origin, ("type_ids",), document) if options.return_masks else None


def get_subword_special_tokens_mask(
    bundle: PreprocessBundle, document: int | str | None = None
) -> PerDocument:
    """Return 1 for each added special token: an array per document, or that of one `document`."""
    origin, options = _subwords(bundle)
    return _read(origin, ("is_added",), document) if options.return_masks else None


def get_subword_metadata(bundle: PreprocessBundle) -> SubwordMetadata:
    """Describe the tokenizer and options that made the subwords of `bundle`."""
    origin, options = _subwords(bundle)
    source, viewed = origin.source, options.apply_tokenization_view
    texts = source.tokens["subword"]["view"] if viewed else source.documents.texts
    return SubwordMetadata(
        **(source.tokenizer or {}),
        mode=options.mode,
        level_name=options.level_name,
        add_special_tokens=options.add_special_tokens,
        apply_tokenization_view=viewed,
        tokenization_texts=texts.to_pylist(),
    )


def _subwords(bundle: PreprocessBundle) -> tuple[Origin, SubwordOptions]:
    if (name := subword_name(bundle)) is None:
        raise TokenloomError(
            "The bundle has no subword level. Build it with subword=SubwordOptions(source=...)."
        )
    origin = origin_of(bundle.levels[name])
    assert origin.source.config.subword is not None
    return origin, origin.source.config.subword


def _read(origin: Origin, columns: tuple[str, ...], document: int | str | None) -> PerDocument:
    table = origin.source.tokens["subword"]
    if document is not None:
        table = table.slice(_index_of(document, origin), 1)
    offsets = list_offsets(table[columns[0]])
    values = side_by_side(table, columns, np.int32 if len(columns) > 1 else np.int8)
    own = values if len(columns) > 1 else values[:, 0]
    return own if document is not None else [own[a:b] for a, b in pairwise(offsets.tolist())]

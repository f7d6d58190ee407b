"""Splitting cleaned documents into words, each with its span."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from unicode_segmentation_rs import split_word_bounds

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration, sentinels_of
from tokenloom.text.segmenting.custom_tokenizer import Tokenizer, tokens_with_spans
from tokenloom.text.segmenting.utf8 import (
    in_code_points,
    space_mask,
    strings_between,
    wide_lengths,
    word_edges,
)


@dataclass(frozen=True, eq=False)
class Words:
    """The words of a batch. Document d has words `offsets[d]:offsets[d + 1]`.

    Spans count code points within the document. They are in order, and never overlap.
    """

    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    offsets: NDArray[np.int64]
    tokens: pa.DictionaryArray


def split_words(cleaned: Cleaned, config: PreprocessConfiguration) -> Words:
    """Split the documents by the rule that `tokenizer_name` names.

    >>> cleaned = Cleaned(pa.table({"cleaned": pa.array(["no fever", "ok"], pa.large_string())}))
    >>> words = split_words(cleaned, PreprocessConfiguration())
    >>> words.tokens.to_pylist(), words.starts.tolist(), words.offsets.tolist()
    (['no', 'fever', 'ok'], [0, 3, 0], [0, 2, 3])
    """
    if callable(config.tokenizer_name):
        return _by_callable(cleaned, config.tokenizer_name, config.preserve_empty_tokens)
    if config.tokenizer_name == "unicode":
        return _by_unicode_rules(cleaned, config)
    if config.preserve_empty_tokens:
        return _at_every_space(cleaned)
    return _at_white_space(cleaned)


def _from_edges(cleaned: Cleaned, edges: Ints, offsets: Ints) -> Words:
    """Make words from `edges`: each word's start and end in turn, in bytes of the whole batch."""
    tokens = strings_between(cleaned.utf8, edges).take(np.arange(0, len(edges), 2))
    edges = in_code_points(cleaned.utf8, edges)
    origins = np.repeat(offsets_of(cleaned.lengths)[:-1], np.diff(offsets))
    return Words(
        (edges[::2] - origins).astype(np.int32),
        (edges[1::2] - origins).astype(np.int32),
        offsets.astype(np.int64),
        tokens.dictionary_encode(),
    )


def _at_white_space(cleaned: Cleaned) -> Words:
    is_space, documents = space_mask(cleaned.utf8), cleaned.byte_offsets
    edges = word_edges(is_space)
    # Where one document's last word touches the next one's first, part them.
    joins = np.unique(documents[(documents > 0) & (documents < len(is_space))])
    joins = joins[~is_space[joins - 1] & ~is_space[joins]].repeat(2)
    edges = np.insert(edges, edges.searchsorted(joins), joins)
    return _from_edges(cleaned, edges, edges.searchsorted(documents, "right") >> 1)


def _at_every_space(cleaned: Cleaned) -> Words:
    utf8, documents = cleaned.utf8, cleaned.byte_offsets
    spaces = np.flatnonzero(space_mask(utf8) & (utf8.view(np.int8) >= -64))
    after = spaces + np.where(utf8[spaces] < 0x80, 1, wide_lengths(utf8, spaces))
    filled = np.diff(documents) > 0
    edges = np.concatenate((documents[:-1][filled], documents[1:][filled], spaces, after))
    edges.sort(kind="stable")
    offsets = np.add(spaces.searchsorted(documents), offsets_of(filled.astype(np.int64)))
    return _from_edges(cleaned, edges, offsets)


def _by_unicode_rules(cleaned: Cleaned, config: PreprocessConfiguration) -> Words:
    sentinels = _sentinel_pattern(config)
    segments: list[str] = []
    for text in cleaned.texts.to_pylist():
        for number, part in enumerate(sentinels.split(text)):
            segments += [part] if number % 2 else split_word_bounds(part)
    strings = pa.array(segments, pa.large_string())
    bounds = offsets_of(pc.binary_length(strings).to_numpy())
    kept = np.flatnonzero(~np.asarray(pc.utf8_is_space(strings), np.bool_))
    edges = np.column_stack((bounds[kept], bounds[kept + 1])).ravel()
    return _from_edges(cleaned, edges, bounds[kept].searchsorted(cleaned.byte_offsets))


def _sentinel_pattern(config: PreprocessConfiguration) -> re.Pattern[str]:
    """Match the sentinels that Unicode's rules would cut up. A plain word, as NUM, is safe."""
    cut_up = [name for name in sentinels_of(config) if len(split_word_bounds(name)) > 1]
    longest_first = sorted(cut_up, key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def _by_callable(cleaned: Cleaned, tokenizer: Tokenizer, keep_empty: bool) -> Words:
    documents = [tokens_with_spans(tokenizer, text) for text in cleaned.texts.to_pylist()]
    tokens = pa.chunked_array([found for found, _ in documents], pa.large_string()).combine_chunks()
    spans = np.concatenate([np.zeros((0, 2), np.int32), *(spans for _, spans in documents)])
    offsets = offsets_of(np.array([len(found) for found, _ in documents], np.int64))
    kept = np.flatnonzero((pc.binary_length(tokens).to_numpy() > 0) | keep_empty)
    return Words(
        spans[kept, 0],
        spans[kept, 1],
        kept.searchsorted(offsets).astype(np.int64),
        tokens.take(kept).dictionary_encode(),
    )

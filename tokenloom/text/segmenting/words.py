"""Splitting cleaned documents into words, each with its span."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from unicode_segmentation_rs import split_word_bounds

from tokenloom.support.arrays import Ints, Ragged, offsets_of
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import MASKED_NAME, PreprocessConfiguration, sentinels_of
from tokenloom.text.segmenting.custom_tokenizer import Tokenizer, tokens_with_spans
from tokenloom.text.utf8 import (
    Texts,
    character_sizes,
    in_bytes,
    in_code_points,
    lengths_of,
    space_mask,
    strings_between,
    strings_in_spans,
    word_edges,
)

_SPACE = r"\s\x1c-\x1f"
_IDEOGRAPH = r"\p{Han}\p{Hiragana}"
_WORD_CHARACTER = rf"[\w\p{{No}}--{_IDEOGRAPH}]"
_SIGN = r"[-+\u2212\u2013]"
_EDGE = r"(?-u:\b)"  # Unicode's word boundary would take a slower engine
_NUMBER = rf"\d+(?:(?:[.,:/\u2044]|\^{_SIGN}?)\d+)*%?"  # 98.6  120/80  10^5  95%
# The words of the tokenizer "clinical", and the white space between them. The first to match wins.
_CLINICAL_WORD = rf"""
    [{_SPACE}]+
  | \((?:{_SIGN}|\+/-)\) | \+/?- | [<>=]/?= | [-=]{{1,3}}>    # (-)  +/-  <=  ->
  | (?: (?:[A-Za-z]\.)+(?:[A-Za-z]{_EDGE}|{_NUMBER})           # b.i.d  q.4h
      | [A-Za-z](?:/[A-Za-z])+{_EDGE}                          # s/p
      | {_SIGN}?\.?{_NUMBER} | {_WORD_CHARACTER} )             # -4  .5  fever
    (?: {_SIGN}?{_NUMBER} | {_SIGN}\.{_NUMBER}                 # 5-10  COVID-19
      | {_WORD_CHARACTER} | ['\u2019]\p{{L}} )*                # Crohn's
  | \++ | -+ | \.+ | \*+ | =+ | \#+ | .\p{{M}}*
"""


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

    A word never runs over the start of a sentence, as it would in Chinese.

    >>> texts = pa.array(["no fever", "ok"], pa.large_string())
    >>> cleaned = Cleaned(pa.table({"cleaned": texts}))
    >>> words = split_words(cleaned, PreprocessConfiguration())
    >>> words.tokens.to_pylist(), words.starts.tolist(), words.offsets.tolist()
    (['no', 'fever', 'ok'], [0, 3, 0], [0, 2, 3])
    """
    cuts = _unspaced_breaks(cleaned)
    if not len(cuts):
        return _split(cleaned, config)
    # The parts of a document are split as documents of their own, and then put together again.
    indices = cleaned.byte_offsets.searchsorted(cuts)
    edges = np.insert(cleaned.byte_offsets, indices, cuts)
    parts = Texts(strings_between(cleaned.utf8, edges))
    words = _split(parts, config)
    firsts = np.flatnonzero(np.insert(np.ones(len(cleaned) + 1, np.bool_), indices, False))
    origins = Ragged(offsets_of(parts.lengths)[:-1], firsts).shifted(-offsets_of(cleaned.lengths))
    starts, ends = (
        Ragged(edge, words.offsets).shifted(origins).astype(np.int32)
        for edge in (words.starts, words.ends)
    )
    return Words(starts, ends, words.offsets[firsts], words.tokens)


def _unspaced_breaks(cleaned: Cleaned) -> Ints:
    """Find the sentence breaks with no white space on either side, in bytes of the whole batch."""
    if "sentence_breaks" not in cleaned.table.column_names:
        return np.zeros(0, np.int64)
    in_batch = cleaned.lists("sentence_breaks").shifted(offsets_of(cleaned.lengths))
    breaks = in_bytes(cleaned.utf8, in_batch)
    breaks = breaks[cleaned.utf8[breaks - 1] > ord(" ")]
    if not len(breaks):
        return breaks
    is_space = space_mask(cleaned.utf8)
    unspaced: Ints = breaks[~is_space[breaks - 1] & ~is_space[breaks]]
    return unspaced


def _split(cleaned: Texts, config: PreprocessConfiguration) -> Words:
    if callable(config.tokenizer_name):
        return _by_callable(cleaned, config.tokenizer_name, config.preserve_empty_tokens)
    if config.tokenizer_name == "unicode":
        return _by_unicode_rules(cleaned, config)
    if config.tokenizer_name == "clinical":
        return _by_clinical_rules(cleaned, config)
    if config.preserve_empty_tokens:
        return _at_every_space(cleaned)
    return _at_white_space(cleaned)


def _from_edges(cleaned: Texts, edges: Ints, offsets: Ints) -> Words:
    """Make words from `edges`: each word's start and end in turn, in bytes of the whole batch."""
    tokens = strings_in_spans(cleaned.utf8, edges)
    edges = in_code_points(cleaned.utf8, edges)
    origins = np.repeat(offsets_of(cleaned.lengths)[:-1], np.diff(offsets))
    return Words(
        (edges[::2] - origins).astype(np.int32),
        (edges[1::2] - origins).astype(np.int32),
        offsets.astype(np.int64),
        tokens.dictionary_encode(),
    )


def _at_white_space(cleaned: Texts) -> Words:
    is_space, documents = space_mask(cleaned.utf8), cleaned.byte_offsets
    edges = word_edges(is_space)
    # Where one document's last word touches the next one's first, part them.
    joins = np.unique(documents[(documents > 0) & (documents < len(is_space))])
    joins = joins[~is_space[joins - 1] & ~is_space[joins]].repeat(2)
    edges = np.insert(edges, edges.searchsorted(joins), joins)
    return _from_edges(cleaned, edges, edges.searchsorted(documents, "right") >> 1)


def _at_every_space(cleaned: Texts) -> Words:
    utf8, documents = cleaned.utf8, cleaned.byte_offsets
    spaces = np.flatnonzero(space_mask(utf8) & (utf8.view(np.int8) >= -64))
    after = spaces + character_sizes(utf8[spaces])
    filled = np.diff(documents) > 0
    edges = np.concatenate((documents[:-1][filled], documents[1:][filled], spaces, after))
    edges.sort(kind="stable")
    offsets = np.add(spaces.searchsorted(documents), offsets_of(filled.astype(np.int64)))
    return _from_edges(cleaned, edges, offsets)


def _by_unicode_rules(cleaned: Texts, config: PreprocessConfiguration) -> Words:
    sentinels = _sentinel_pattern(config)
    segments: list[str] = []
    for text in cleaned.texts.to_pylist():
        for number, part in enumerate(sentinels.split(text)):
            segments += [part] if number % 2 else split_word_bounds(part)
    return _from_segments(cleaned, pa.array(segments, pa.large_string()))


def _by_clinical_rules(cleaned: Texts, config: PreprocessConfiguration) -> Words:
    # Its patterns run on whole columns and leave other threads free, but it is slow to import.
    import polars as pl

    sentinels = [each for each in sentinels_of(config) if not each.isalnum()]
    whole = "|".join([*map(pl.escape_regex, sentinels), MASKED_NAME])
    segments = pl.Series(cleaned.texts).str.extract_all(f"{whole}|(?xs:{_CLINICAL_WORD})")
    return _from_segments(cleaned, pc.list_flatten(segments.to_arrow()).cast(pa.large_string()))


def _from_segments(cleaned: Texts, strings: pa.Array) -> Words:
    """Make words from strings that spell all the texts. Those of white space are left out."""
    bounds = offsets_of(pc.binary_length(strings).to_numpy())
    kept = np.flatnonzero(~np.asarray(pc.utf8_is_space(strings), np.bool_))
    edges = np.column_stack((bounds[kept], bounds[kept + 1])).ravel()
    return _from_edges(cleaned, edges, bounds[kept].searchsorted(cleaned.byte_offsets))


def _sentinel_pattern(config: PreprocessConfiguration) -> re.Pattern[str]:
    """Match the sentinels that Unicode's rules would cut up. A plain word, as NUM, is safe."""
    cut_up = [name for name in sentinels_of(config) if len(split_word_bounds(name)) > 1]
    return re.compile(f"({'|'.join(map(re.escape, cut_up)) or '(?!)'})")


def _by_callable(cleaned: Texts, tokenizer: Tokenizer, keep_empty: bool) -> Words:
    documents = [tokens_with_spans(tokenizer, text) for text in cleaned.texts.to_pylist()]
    tokens = pa.chunked_array([found for found, _ in documents], pa.large_string()).combine_chunks()
    spans = np.concatenate([np.zeros((0, 2), np.int32), *(spans for _, spans in documents)])
    offsets = offsets_of(lengths_of([found for found, _ in documents]))
    kept = np.flatnonzero((pc.binary_length(tokens).to_numpy() > 0) | keep_empty)
    return Words(
        spans[kept, 0],
        spans[kept, 1],
        kept.searchsorted(offsets).astype(np.int64),
        tokens.take(kept).dictionary_encode(),
    )

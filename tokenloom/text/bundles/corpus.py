"""A level's token ids, and where its units are in the cleaned and the raw text.

A unit is one item of a level: a byte, character, subword, word, sentence, paragraph or document.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.support.arrays import Ints, Ragged, list_offsets, offsets_of
from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.text.encoded import Encoded
from tokenloom.text.subword_options import LEVELS
from tokenloom.text.utf8 import Texts

LEVEL_TO_OFFSETS_FIELD = MappingProxyType({level: f"{level}_offsets" for level in LEVELS})


@dataclass(frozen=True, eq=False)
class Corpus:
    """The token ids of all documents end to end, and offsets that cut them into units.

    Sentence i is `token_ids[sentence_offsets[i]:sentence_offsets[i + 1]]`, and so for each level.
    Offsets may be given counting from 1, and may end with n or n + 1. They are converted.
    """

    token_ids: Ints
    byte_offsets: Ints | None = None
    character_offsets: Ints | None = None
    word_offsets: Ints | None = None
    sentence_offsets: Ints | None = None
    paragraph_offsets: Ints | None = None
    document_offsets: Ints | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "token_ids", _integers(self.token_ids, "token_ids"))
        for name in LEVEL_TO_OFFSETS_FIELD.values():
            if (given := getattr(self, name)) is not None:
                offsets = _from_zero(_integers(given, name), len(self.token_ids))
                object.__setattr__(self, name, offsets)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Corpus) and all(
            np.array_equal(getattr(self, field.name), getattr(other, field.name))
            for field in fields(self)
        )


def validate_offsets(corpus: Corpus, level: str) -> None:
    """Raise a TokenloomError if the offsets of `level`, such as "word", do not fit `corpus`."""
    if level not in LEVEL_TO_OFFSETS_FIELD:
        raise TokenloomError(f'There are no offsets for "{level}". {suggest(level, LEVELS)}')
    name = LEVEL_TO_OFFSETS_FIELD[level]
    offsets = getattr(corpus, name)
    if offsets is not None and (problem := _problem(offsets, len(corpus.token_ids))):
        raise TokenloomError(f"{name} {problem}.")


def _problem(offsets: Ints, tokens: int) -> str | None:
    if not len(offsets):
        return "is empty, and must hold at least the 0 that it starts with"
    if len(falls := np.flatnonzero(offsets[1:] < offsets[:-1])):
        at = falls[0] + 1
        return f"is not sorted: it falls from {offsets[at - 1]} to {offsets[at]} at index {at}"
    if offsets[0] != 0:
        return f"starts at {offsets[0]} and ends at {offsets[-1]}, not at 0 and {tokens}"
    if offsets[-1] != tokens:
        return f"ends at {offsets[-1]}, but there are {tokens} tokens"
    return None


def _integers(values: Ints, name: str) -> Ints:
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TokenloomError(f"{name} must be a flat sequence of integers.")
    return array if array.dtype.kind in "iu" else array.astype(np.int64)


def _from_zero(offsets: Ints, tokens: int) -> Ints:
    """Convert offsets to run from 0 to `tokens`. Faulty ones are left for `validate_offsets`."""
    if not len(offsets) or offsets[0] not in (0, 1) or offsets[-1] not in (tokens, tokens + 1):
        return offsets
    if (offsets[0], offsets[-1]) == (0, tokens):
        return offsets
    converted = np.minimum(offsets.astype(np.int64) - int(offsets[0]), tokens)
    converted[-1] = tokens
    is_sorted = not (offsets[1:] < offsets[:-1]).any()
    return converted if is_sorted and converted[0] == 0 else offsets


@dataclass(frozen=True, eq=False)
class Units:
    """Document d has units `offsets[d]:offsets[d + 1]`. Spans count within the document."""

    starts: Ints
    ends: Ints
    offsets: Ints

    @property
    def document_of(self) -> Ints:
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))

    def corpus_spans(self) -> tuple[Ints, Ints]:
        """Return starts and ends that sort across the corpus, with documents far apart."""
        origins = np.arange(len(self.offsets)) << 32
        starts, ends = (
            Ragged(edge, self.offsets).shifted(origins) for edge in (self.starts, self.ends)
        )
        return starts, ends


def stored_units(table: pa.Table, level: str | None = None) -> Units:
    """Give the spans of a table's tokens or, with `level`, of its sentences or paragraphs."""
    starts, offsets = Ragged.from_arrow(table["starts"])
    ends = Ragged.from_arrow(table["ends"]).values
    if level is None:
        return Units(starts, ends, offsets)
    firsts = word_offsets(table, level)
    return Units(starts[firsts[:-1]], ends[firsts[1:] - 1], list_offsets(table[f"{level}_starts"]))


def find_units(source: Encoded, level: str) -> Units:
    """Give the spans of a level's units in the cleaned text."""
    documents = source.documents
    if level in source.tokens:
        return stored_units(source.tokens[level])
    if level == "document":
        return Units(
            np.zeros_like(documents.lengths), documents.lengths, np.arange(len(source) + 1)
        )
    if level in ("sentence", "paragraph"):
        return stored_units(source.tokens["word"], level)

    characters = offsets_of(documents.lengths)
    if level == "byte":
        positions, offsets = documents.character_of_bytes(), documents.byte_offsets
    else:
        positions, offsets = np.arange(characters[-1]), characters
    starts = Ragged(positions, offsets).shifted(-characters).astype(np.int32)
    return Units(starts, starts + 1, offsets)


def word_offsets(words: pa.Table, level: str) -> Ints:
    """List the first word of each sentence or paragraph, and then the number of words."""
    documents = list_offsets(words["starts"])
    return np.append(Ragged.from_arrow(words[f"{level}_starts"]).shifted(documents), documents[-1])


def without_edge_spaces(documents: Texts, units: Units) -> Units:
    """Narrow spans of the cleaned texts to leave out white space. One with nothing else is empty.

    >>> documents = Texts(pa.array(["a  b"], pa.large_string()))
    >>> units = Units(np.array([0, 1, 2]), np.array([1, 2, 4]), np.array([0, 3]))
    >>> trimmed = without_edge_spaces(documents, units)
    >>> trimmed.starts.tolist(), trimmed.ends.tolist()
    ([0, 1, 3], [1, 1, 4])
    """
    is_visible = ~documents.space_characters()
    visible, before = np.append(np.flatnonzero(is_visible), 0), offsets_of(is_visible.view(np.int8))
    shifts = offsets_of(documents.lengths)[units.document_of]
    first, stop = before[units.starts + shifts], before[units.ends + shifts]
    starts = np.where(first < stop, visible[first] - shifts, units.starts)
    ends = np.where(first < stop, visible[stop - 1] + 1 - shifts, starts)
    return Units(starts, ends, units.offsets)


def find_raw_spans(source: Encoded, level: str) -> NDArray[np.int32]:
    """Give the spans of a level's units in the raw text, as an (n, 2) array."""
    if level == "document":  # all of it, with whatever cleaning trimmed from its edges
        lengths = source.documents.table["raw_length"].to_numpy()
        return np.column_stack([np.zeros_like(lengths), lengths])
    if level not in source.tokens:
        units = find_units(source, level)
        spans = source.documents.raw_spans(units.starts, units.ends, units.offsets)
        is_whole = level in ("sentence", "paragraph")
        return source.documents.as_written(spans, units.offsets) if is_whole else spans
    return side_by_side(source.tokens[level], ("raw_starts", "raw_ends"), np.int32)


def side_by_side(table: pa.Table, names: Sequence[str], dtype: type) -> NDArray[Any]:
    """Flatten list columns into the columns of one array, with no other copy."""
    values: NDArray[Any] = np.empty((list_offsets(table[names[0]])[-1], len(names)), dtype)
    for index, name in enumerate(names):
        chunks = [chunk.flatten().to_numpy() for chunk in table[name].chunks]
        np.concatenate([values[:0, index], *chunks], out=values[:, index])
    return values

"""A level's token ids, and where its units lie in the cleaned and the raw text."""

from dataclasses import dataclass, fields
from types import MappingProxyType

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.support.arrays import Ints, Ragged, list_offsets, offsets_of
from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.encoded import Encoded

LEVELS = ("byte", "character", "word", "sentence", "paragraph", "document")  # fine to coarse
LEVEL_TO_OFFSETS_FIELD = MappingProxyType({level: f"{level}_offsets" for level in LEVELS})


@dataclass(frozen=True, eq=False)
class Corpus:
    """Unit i of a level is `token_ids[offsets[i]:offsets[i + 1]]`.

    A vector may be given counting from 1, and may close with n or n + 1. It is converted.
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
    """Raise a TokenloomError that says what is wrong with the level's offsets, if anything is."""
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
    """The first value says what the vector counts from. One that stays faulty is left as given."""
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

    def on_one_line(self) -> tuple[Ints, Ints]:
        """Starts and ends with the documents one after another, far apart."""
        origins = np.arange(len(self.offsets)) << 32
        starts, ends = (
            Ragged(edge, self.offsets).shifted(origins) for edge in (self.starts, self.ends)
        )
        return starts, ends


def stored_units(table: pa.Table, level: str | None = None) -> Units:
    """The tokens of a level's table, or the sentences or paragraphs that they form."""
    (starts, offsets), ends = (
        Ragged.from_arrow(table["starts"]),
        Ragged.from_arrow(table["ends"]).values,
    )
    if level is None:
        return Units(starts, ends, offsets)
    firsts = word_offsets(table, level)
    return Units(starts[firsts[:-1]], ends[firsts[1:] - 1], list_offsets(table[f"{level}_starts"]))


def find_units(source: Encoded, level: str) -> Units:
    documents = source.documents
    if level in source.tokens:
        return stored_units(source.tokens[level])
    if level == "document":
        return Units(
            np.zeros_like(documents.lengths),
            documents.lengths,
            np.arange(len(source) + 1),
        )
    if level in ("sentence", "paragraph"):
        return stored_units(source.tokens["word"], level)

    characters = offsets_of(documents.lengths)
    if level == "byte":
        places, offsets = character_of_bytes(documents), documents.byte_offsets
    else:
        places, offsets = np.arange(characters[-1]), characters
    starts = Ragged(places, offsets).shifted(-characters).astype(np.int32)
    return Units(starts, starts + 1, offsets)


def word_offsets(words: pa.Table, level: str) -> Ints:
    """The first word of each sentence or paragraph, then the number of words."""
    documents = list_offsets(words["starts"])
    return np.append(Ragged.from_arrow(words[f"{level}_starts"]).shifted(documents), documents[-1])


def opens_character(documents: Cleaned) -> NDArray[np.bool_]:
    opens: NDArray[np.bool_] = documents.utf8 & 0b1100_0000 != 0b1000_0000
    return opens


def character_of_bytes(documents: Cleaned) -> Ints:
    return np.cumsum(opens_character(documents)) - 1


def find_raw_spans(source: Encoded, level: str) -> NDArray[np.int32]:
    if level == "document":  # all of it, with whatever cleaning trimmed from its edges
        lengths = source.documents.table["raw_length"].to_numpy()
        return np.column_stack([np.zeros_like(lengths), lengths])
    if level not in source.tokens:
        units = find_units(source, level)
        return source.documents.raw_spans(units.starts, units.ends, units.offsets)
    spans = np.empty((source.offsets(level)[-1], 2), np.int32)
    for side, name in enumerate(("raw_starts", "raw_ends")):
        chunks = pc.list_flatten(source.tokens[level][name]).chunks
        np.concatenate(
            [spans[:0, side], *(chunk.to_numpy() for chunk in chunks)], out=spans[:, side]
        )
    return spans

"""A level's token ids, and the offset vectors that cut them into larger units."""

from dataclasses import dataclass, fields
from types import MappingProxyType

import numpy as np

from tokenloom.support.arrays import Ints
from tokenloom.support.errors import TokenloomError, suggest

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

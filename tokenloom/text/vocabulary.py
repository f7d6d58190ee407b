"""Token strings and their ids, and learning them from the counts of the training documents."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from tokenloom.io.collated import TRAINING_SPLIT
from tokenloom.support.arrays import Ints, Mask, Ragged
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration, main_level


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Vocabulary:
    """The token strings of one level, and their ids.

    Args:
        id_to_token_strings: The strings. Each one's index is its id.
        token_frequencies: How often each occurs in the training documents. Zeros by default.
        special_tokens: The id of each special token, by a name such as "unk".
    """

    id_to_token_strings: list[str]
    token_frequencies: NDArray[np.int64]
    special_tokens: dict[str, int]

    def __init__(
        self,
        id_to_token_strings: Sequence[str],
        token_frequencies: ArrayLike | None = None,
        special_tokens: Mapping[str, int] | None = None,
    ) -> None:
        strings, specials = list(id_to_token_strings), dict(special_tokens or {})
        given = np.zeros(len(strings)) if token_frequencies is None else token_frequencies
        frequencies = np.asarray(given, np.int64)
        if frequencies.shape != (len(strings),):
            raise TokenloomError("A vocabulary needs one frequency for each of its strings.")
        for name, token in specials.items():
            if not isinstance(token, int | np.integer) or not 0 <= token < len(strings):
                raise TokenloomError(f'The special token "{name}" must be an id of the vocabulary.')
        object.__setattr__(self, "id_to_token_strings", strings)
        object.__setattr__(self, "token_frequencies", frequencies)
        object.__setattr__(self, "special_tokens", {k: int(v) for k, v in specials.items()})

    @cached_property
    def token_to_id_map(self) -> dict[str, int]:
        return dict(zip(self.id_to_token_strings, itertools.count()))

    def __len__(self) -> int:
        return len(self.id_to_token_strings)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Vocabulary)
            and self.id_to_token_strings == other.id_to_token_strings
            and self.special_tokens == other.special_tokens
            and np.array_equal(self.token_frequencies, other.token_frequencies)
        )

    def __repr__(self) -> str:
        return f"Vocabulary({len(self):,} tokens)"


def training_mask(config: PreprocessConfiguration, documents: Cleaned) -> Mask:
    """Flag the training documents. Without a split column, that is all of them."""
    if config.split_column is None:
        return np.ones(len(documents), np.bool_)
    is_training = pc.equal(documents.table["split"], TRAINING_SPLIT).fill_null(False)
    return np.asarray(is_training.to_numpy(), np.bool_)


def no_training_documents(config: PreprocessConfiguration) -> TokenloomError:
    return TokenloomError(
        f'No document has "{TRAINING_SPLIT}" in the column "{config.split_column}", so no '
        "vocabulary can be learned. Mark the training documents, or remove split_column."
    )


def count_training(numbers: Ragged, is_training: Mask, size: int = 0) -> Ints:
    """Count how often each number occurs in the training documents.

    >>> count_training(Ragged(np.array([0, 2, 2, 1]), np.array([0, 3, 4])), np.array([True, False]))
    array([1, 0, 2])
    """
    values = numbers.values
    if not is_training.all():
        values = values[np.repeat(is_training, np.diff(numbers.offsets))]
    return np.bincount(values, minlength=size)


def choose_vocabulary(
    config: PreprocessConfiguration,
    level: str,
    strings: pa.Array,
    counts: Ints,
    supplied: Vocabulary | None,
) -> tuple[Vocabulary, Ints]:
    """Learn the level's vocabulary, or take the supplied one. Also give each string's id in it."""
    if level != main_level(config):
        return learn_vocabulary(strings, counts, config.special_tokens)
    if supplied is None:
        least = config.minimum_token_frequency
        return learn_vocabulary(strings, counts, config.special_tokens, least)
    ids = ids_of(strings.to_pylist(), supplied)
    unknown = counts[ids == supplied.special_tokens.get("unk", -1)].sum()
    if 2 * unknown > counts.sum():
        message = (
            f"The supplied vocabulary lacks {unknown / counts.sum():.0%} of the tokens. "
            f"Check that it is for the {level} level, and for these cleaning settings."
        )
        warnings.warn(message, TokenloomWarning, stacklevel=2)
    return supplied, ids


def learn_vocabulary(
    strings: pa.Array, counts: Ints, special_tokens: Mapping[str, str], minimum_frequency: int = 1
) -> tuple[Vocabulary, NDArray[np.int32]]:
    """List the special tokens and then the frequent strings, sorted. Also give each string's id.

    >>> strings, counts = pa.array(["no", "rare", "fever"]), np.array([5, 1, 2])
    >>> vocabulary, ids = learn_vocabulary(strings, counts, {"unk": "<UNK>"}, minimum_frequency=2)
    >>> vocabulary.id_to_token_strings, ids.tolist()
    (['<UNK>', 'fever', 'no'], [2, 0, 1])
    """
    specials = list(special_tokens.values())
    names = dict(zip(special_tokens, itertools.count()))
    ids = np.array(pc.index_in(strings, pa.array(specials, strings.type)).fill_null(-1), np.int32)
    frequencies = np.zeros(len(specials), np.int64)
    frequencies[ids[ids >= 0]] = counts[ids >= 0]
    kept = np.flatnonzero((ids < 0) & (counts >= max(minimum_frequency, 1)))
    kept = kept[pc.sort_indices(strings.take(kept)).to_numpy()]
    ids[ids < 0] = names["unk"]
    ids[kept] = np.arange(len(specials), len(specials) + len(kept))
    listed = specials + strings.take(kept).to_numpy(zero_copy_only=False).tolist()
    return Vocabulary(listed, np.append(frequencies, counts[kept]), names), ids


def ids_of(strings: Sequence[str], vocabulary: Vocabulary) -> NDArray[np.int32]:
    """Look up the id of each string. One that the vocabulary lacks gets the id of "unk"."""
    unknown = vocabulary.special_tokens.get("unk", -1)
    found = map(vocabulary.token_to_id_map.get, strings, itertools.repeat(unknown))
    ids = np.fromiter(found, np.int32, len(strings))
    if missing := np.count_nonzero(ids < 0):
        raise TokenloomError(
            f"The vocabulary lacks {missing:,} of the distinct tokens, and has no special "
            'token "unk" to give them. Add one.'
        )
    return ids

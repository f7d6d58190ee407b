"""Token strings and their ids, and learning them from counts."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import Ints


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Vocabulary:
    """A string's place in `id_to_token_strings` is its id. `special_tokens` maps names to ids."""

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


def learn_vocabulary(
    counts: Mapping[str, int], special_tokens: Mapping[str, str], minimum_frequency: int = 1
) -> Vocabulary:
    """The special tokens, then the others that are frequent enough, in string order."""
    specials = set(special_tokens.values())
    least = max(minimum_frequency, 1)
    frequent = sorted(s for s, count in counts.items() if count >= least and s not in specials)
    strings = [*special_tokens.values(), *frequent]
    frequencies = [counts.get(string, 0) for string in strings]
    return Vocabulary(strings, frequencies, dict(zip(special_tokens, itertools.count())))


def ids_of(strings: Sequence[str], vocabulary: Vocabulary) -> NDArray[np.int32]:
    unknown = vocabulary.special_tokens.get("unk", -1)
    found = map(vocabulary.token_to_id_map.get, strings, itertools.repeat(unknown))
    ids = np.fromiter(found, np.int32, len(strings))
    if missing := np.count_nonzero(ids < 0):
        raise TokenloomError(
            f"The vocabulary lacks {missing:,} of the distinct tokens, and has no special "
            'token "unk" to give them. Add one.'
        )
    return ids


class TokenCounter:
    """Numbers strings as they first appear, since their ids are known only once all are counted."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = defaultdict(itertools.count().__next__)
        self._counts = np.zeros(0, np.int64)

    @property
    def strings(self) -> list[str]:
        return list(self._numbers)

    @property
    def counts(self) -> dict[str, int]:
        return dict(zip(self._numbers, self._counts.tolist(), strict=False))

    def add(self, distinct: pa.Array, counts: Ints) -> NDArray[np.int32]:
        """The number of each of these strings."""
        found = map(self._numbers.__getitem__, distinct.to_pylist())
        numbers = np.fromiter(found, np.int32, len(distinct))
        if len(self._numbers) > len(self._counts):
            self._counts = np.append(self._counts, np.zeros(len(self._numbers), np.int64))
        np.add.at(self._counts, numbers, counts)
        return numbers

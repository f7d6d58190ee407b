"""The spelling and order of every phrase. Equals `get_pretokenized` and `get_priority`.

A phrase's rank is its place among simultaneous events, so sorting by rank sorts by prefix and
spelling without touching a string. Phrases that are spelled alike share a rank.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events import words as reserved
from tokenloom.events.lookup import Lookup
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.tuned import arrays
from tokenloom.events.tuned.arrays import Ints
from tokenloom.events.tuned.binning import NO_BIN, Phrases
from tokenloom.events.tuned.scan import Stems

NO_WORD = -1
_TEXT = pa.large_string()


@dataclass(frozen=True)
class Phrasebook:
    """`spelling[rank]` holds places in `words`, which is in byte order, padded with NO_WORD."""

    words: pa.Array
    spelling: Ints
    of_phrase: Ints
    of_clock: Ints
    of_spacer: Ints
    colliding_words: int
    colliding_codes: list[str]

    def __len__(self) -> int:
        return len(self.spelling)

    @property
    def begin(self) -> int:
        return 0

    @property
    def end(self) -> int:
        return len(self) - 1

    def tokens(self, lookup: Lookup) -> Ints:
        """The token of each word."""
        found = pc.index_in(self.words, value_set=pa.array(lookup.words, _TEXT))
        return arrays.filled(found, 0).astype(np.uint32)


def spell_phrases(phrases: Phrases, stems: Stems, settings: TokenizerSettings) -> Phrasebook:
    clocks, spacers = _clock_words(settings), _spacer_words(settings)
    added = pa.array([*clocks, *spacers, reserved.BEGIN, reserved.END], _TEXT)
    code_of = np.append(stems.code[phrases.stem], len(stems.codes) + np.arange(len(added)))
    all_codes = pa.concat_arrays([stems.codes, added])
    bin_words = pa.array([f"Q{k}" for k in range(phrases.bin.max(initial=0) + 1)], _TEXT)
    nothing = pa.nulls(len(added), _TEXT)
    codes = all_codes.take(code_of)
    bins = bin_words.take(pa.array(phrases.bin, mask=phrases.bin == NO_BIN))
    bins = pa.concat_arrays([bins, nothing])
    texts = pa.concat_arrays([stems.texts.take(stems.text[phrases.stem]), nothing])

    if settings.fused:
        joint = pa.scalar("_", _TEXT)
        words, parts = _number(
            [pc.binary_join_element_wise(codes, bins, texts, joint, null_handling="skip")]
        )
        meanings = np.bincount(parts[0], minlength=len(words))
    else:
        words, parts = _number([codes, bins, texts])
        roles = [np.bincount(part + 1, minlength=len(words) + 1)[1:] > 0 for part in parts]
        meanings = np.sum(roles, axis=0)
    meanings = meanings + pc.equal(words, reserved.UNKNOWN).to_numpy(zero_copy_only=False)
    collides = np.append(meanings > 1, False)[parts].any(axis=0)
    if not settings.fused:
        unbinned = parts[1] == NO_WORD
        parts[1, unbinned], parts[2, unbinned] = parts[2, unbinned], NO_WORD

    priority = _priority(all_codes, settings.ordering)[code_of]
    priority[-2:] = priority.min() - 1, priority.max() + 1
    ranks, spelling = _rank(priority, parts)
    of_phrase, of_clock, of_spacer, _ = np.split(
        ranks, np.cumsum([len(phrases.stem), len(clocks), len(spacers)])
    )
    colliding_codes = sorted(codes.filter(collides).unique().to_pylist())
    return Phrasebook(
        words, spelling, of_phrase, of_clock, of_spacer, int((meanings > 1).sum()), colliding_codes
    )


def _clock_words(settings: TokenizerSettings) -> list[str]:
    hours = settings.clocks if settings.insert_clocks else ()
    return [f"{reserved.CLOCK_PREFIX}{reserved.PREFIX_END}{hour:02d}" for hour in hours]


def _spacer_words(settings: TokenizerSettings) -> list[str]:
    labels = settings.spacers if settings.insert_spacers else {}
    return [f"{reserved.SPACER_PREFIX}{reserved.PREFIX_END}{label}" for label in labels]


def _number(columns: list[pa.Array]) -> tuple[pa.Array, Ints]:
    """The distinct words in byte order, and each column as places among them."""
    encoded = pa.concat_arrays(columns).dictionary_encode()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    place = np.full(len(order) + 1, NO_WORD)
    place[order] = np.arange(len(order))
    places = place[arrays.filled(encoded.indices, len(order))]
    return encoded.dictionary.take(order), places.reshape(len(columns), -1)


def _priority(codes: pa.Array, ordering: tuple[str, ...]) -> Ints:
    prefixes = pc.list_element(pc.split_pattern(codes, reserved.PREFIX_END, max_splits=1), 0)
    listed = ordering if reserved.SPACER_PREFIX in ordering else (reserved.SPACER_PREFIX, *ordering)
    return arrays.filled(pc.index_in(prefixes, value_set=pa.array(listed, _TEXT)), len(listed))


def _rank(priority: Ints, parts: Ints) -> tuple[Ints, Ints]:
    """Each phrase's rank, and the words of each rank."""
    order = np.lexsort([*parts[::-1], priority])
    firsts = np.logical_or.reduce([arrays.changes(key[order]) for key in (priority, *parts)])
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.cumsum(firsts) - 1
    return ranks, parts.T[order[firsts]]

"""What a tokenizer learns, bins and a lookup, and how another site's codes extend them."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenloom.events import stored
from tokenloom.events.settings import TokenizerSettings, identity
from tokenloom.events.words import spacer_word
from tokenloom.io.parquet_input import opened
from tokenloom.support.arrays import Floats, Ints, filled, offsets_of
from tokenloom.support.notices import Notice, first_few, named, plural

WITHHELD = -1  # in place of a count that is unknown, or too small to share
_FEW_STRINGS = 5000
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Bins:
    """Each numeric code's breaks: the values at which one bin ends and the next begins.

    `counts` and `subjects` hold each code's training values and subjects per bin, or WITHHELD.
    Files made by cocoa have neither, and `bins.parquet` has no subjects. `medians` holds each
    bin's lower median in training, which is NaN if the bin was empty or its median is withheld.
    """

    codes: Sequence[str]
    breaks: Sequence[NDArray[np.float32]]
    counts: Sequence[NDArray[np.int64]] | None = None
    subjects: Sequence[NDArray[np.int64]] | None = None
    code_subjects: Sequence[int] | None = None
    medians: Sequence[Floats] | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def indices(self, codes: pa.Array) -> Ints:
        """Find each of these codes in `self.codes`. One that has no breaks gets -1."""
        return self._index.find(codes, -1)

    @cached_property
    def _index(self) -> "_Index":
        return _Index(self.codes)

    @cached_property
    def sizes(self) -> Ints:
        """Each code's number of breaks."""
        return np.fromiter(map(len, self.breaks), np.int64, len(self))

    @cached_property
    def offsets(self) -> Ints:
        """Where each code's bins start, if all codes' are laid end to end. Last, their total."""
        return offsets_of(self.sizes + 1)

    @cached_property
    def padded(self) -> Floats:
        """The breaks of code i as row i + 1, filled with infinity up to a power of two."""
        width = 1 << int(self.sizes.max(initial=0)).bit_length()
        table = np.full((len(self) + 1, width), np.inf, np.float32)
        if len(self):
            table[1:][np.arange(width) < self.sizes[:, None]] = np.concatenate(self.breaks)
        return table

    def medians_or_nan(self) -> Sequence[Floats]:
        if self.medians is not None:
            return self.medians
        return [np.full(len(breaks) + 1, np.nan, np.float32) for breaks in self.breaks]

    def collapsed_codes(self) -> list[str]:
        """List codes with tied breaks or all values in one bin, the fewest bins first."""
        collapsed = []
        for index, (code, breaks) in enumerate(zip(self.codes, self.breaks, strict=True)):
            reachable = len(set(breaks.tolist())) + 1
            used = reachable if self.counts is None else np.count_nonzero(self.counts[index])
            if len(breaks) and (reachable <= len(breaks) or used == 1):
                collapsed.append((used, code))
        return [code for _, code in sorted(collapsed)]

    def notices(self) -> list[Notice]:
        codes = self.collapsed_codes()
        message = (
            f"Collapsed bins in {len(codes):,} of {plural(len(self), 'numeric code')}, where tied "
            f"values leave some bins empty: {first_few(codes)}."
        )
        note = Notice("collapsed_bins", len(codes), message, needs_action=False, codes=named(codes))
        return [note] if codes else []

    def write_parquet(self, path: Path) -> None:
        counts, medians = (each or [None] * len(self) for each in (self.counts, self.medians))
        columns = {
            "code": pa.array(self.codes, pa.string()),
            "breaks": pa.array(self.breaks, pa.list_(pa.float32())),
            "counts": pa.array(counts, pa.list_(pa.int64())),
            "medians": pa.array(medians, pa.list_(pa.float32())),
        }
        pq.write_table(pa.table(columns, metadata=stored.footer_for()), path, compression="zstd")

    @classmethod
    def read_parquet(cls, path: Path) -> "Bins":
        stored.read_footer(path)  # refuses a newer format
        with opened(path) as file:
            table = file.read()
        counts, medians = (
            list(table[name].to_numpy())
            if name in table.column_names and not table[name].null_count
            else None
            for name in ("counts", "medians")
        )
        codes, breaks = table["code"].to_pylist(), list(table["breaks"].to_numpy())
        return cls(codes, breaks, counts, medians=medians)


@dataclass(frozen=True)
class Lookup:
    """The vocabulary. A word's token is its index in `words`. `UNK` is first, and has no count.

    `text_lengths` says how many of each word's last characters are an event's text: 3 for
    `URINE_NEG`, and None for `HEART_RATE`. Spelling alone cannot tell those two apart.
    """

    words: tuple[str, ...]
    counts: tuple[int | None, ...] | None = None
    subjects: tuple[int | None, ...] | None = None  # training subjects that have each word
    text_lengths: tuple[int | None, ...] | None = None

    def __len__(self) -> int:
        return len(self.words)

    def token(self, word: str) -> int:
        return self._index.by_string.get(word, 0)

    def tokens(self, words: pa.Array) -> Ints:
        """Look up each word's token, which is 0 if the word is unknown."""
        return self._index.find(words, 0)

    @cached_property
    def _index(self) -> "_Index":
        return _Index(self.words)

    def write_parquet(self, path: Path, tokenizer_fingerprint: str) -> None:
        columns = {
            "word": pa.array(self.words, pa.string()),
            "token": np.arange(len(self), dtype=np.uint32),
            "count": pa.array(self.counts or [None] * len(self), pa.int64()),
        }
        table = pa.table(columns, metadata=stored.footer_for(tokenizer_fingerprint))
        pq.write_table(table, path, compression="zstd")


@dataclass(frozen=True)
class _Index:
    """Finds strings in a list of them."""

    strings: Sequence[str]

    @cached_property
    def by_string(self) -> dict[str, int]:
        return {string: at for at, string in enumerate(self.strings)}

    def find(self, wanted: pa.Array, absent: int) -> Ints:
        # Arrow hashes the whole list on every call, which one subject's few words do not repay.
        if len(wanted) <= _FEW_STRINGS:
            found = map(self.by_string.get, wanted.to_pylist(), repeat(absent))
            return np.fromiter(found, np.int64, len(wanted))
        indices = pc.index_in(wanted, value_set=pa.array(self.strings, wanted.type))
        return filled(indices, absent).astype(np.int64)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class NoteRange:
    """The tokens that notes take: two markers from `first` on, then `size` subwords.

    `fingerprint` identifies the subwords' strings, and `max_tokens` limits each note.
    """

    first: int
    size: int
    fingerprint: str
    max_tokens: int

    @property
    def opening(self) -> int:
        return self.first

    @property
    def closing(self) -> int:
        return self.first + 1

    @property
    def first_subword(self) -> int:
        return self.first + 2

    @property
    def end(self) -> int:
        return self.first_subword + self.size

    def holds(self, tokens: NDArray[Any]) -> NDArray[np.bool_]:
        return (tokens >= self.first) & (tokens < self.end)


@dataclass(frozen=True, eq=False)
class Learned:
    """A trained tokenizer: all that is needed to turn events into tokens, and back.

    `gaps` gives the label of each spacer that training saw the lower median of its minutes.
    """

    settings: TokenizerSettings
    bins: Bins
    lookup: Lookup
    created_dttm: str = field(default_factory=_now)
    notes: NoteRange | None = None
    gaps: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is equal for all tokenizers that give equal tokens."""
        sizes = [len(breaks) for breaks in self.bins.breaks]
        described = [identity(self.settings), self.lookup.words, list(self.bins.codes), sizes]
        if self.notes:
            described.append(asdict(self.notes))
        digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
        if sizes:
            digest.update(np.concatenate(self.bins.breaks).astype("<f4").tobytes())
        return digest.hexdigest()[:32]


def with_new_codes(base: Bins, learned: Bins) -> Bins:
    """Add to `base` the bins of the codes that only `learned` has."""
    indices = {code: len(base) + index for index, code in enumerate(learned.codes)}
    indices |= {code: index for index, code in enumerate(base.codes)}
    codes = sorted(indices)
    chosen = [indices[code] for code in codes]
    return Bins(
        codes,
        _pick(base.breaks, learned.breaks, chosen) or [],
        _pick(base.counts, learned.counts, chosen),
        _pick(base.subjects, learned.subjects, chosen),
        _pick(base.code_subjects, learned.code_subjects, chosen),
        _pick(base.medians_or_nan(), learned.medians_or_nan(), chosen),
    )


def with_new_gaps(base: Learned, learned: Learned) -> dict[str, int]:
    """Add to the median gaps of `base` those of the spacers that only `learned` has a word for."""
    known = base.lookup.token
    new = {label: gap for label, gap in learned.gaps.items() if not known(spacer_word(label))}
    return new | dict(base.gaps)


def with_new_words(base: Lookup, learned: Lookup) -> Lookup:
    """Append to `base` the words that only `learned` has. The others keep tokens and counts."""
    new = [len(base) + at for at, word in enumerate(learned.words) if at and not base.token(word)]
    chosen = [*range(len(base)), *new]
    counts, subjects = (
        _pick(old or (None,) * len(base), added, chosen) or []
        for old, added in ((base.counts, learned.counts), (base.subjects, learned.subjects))
    )
    words = (*base.words, *(learned.words[at - len(base)] for at in new))
    text_lengths = _pick(base.text_lengths, learned.text_lengths, chosen)
    return Lookup(
        words,
        tuple(counts),
        tuple(subjects) if base.subjects else None,
        tuple(text_lengths) if text_lengths else None,
    )


def _pick(
    old: Sequence[Item] | None, new: Sequence[Item] | None, chosen: list[int]
) -> list[Item] | None:
    """Take the `chosen` items of the two lists joined, or None if either is missing."""
    if old is None or new is None:
        return None
    both = [*old, *new]
    return [both[index] for index in chosen]


def optional_counts(counts: Ints) -> tuple[int | None, ...]:
    """Turn counts into Python's numbers, with None for WITHHELD."""
    return tuple(np.where(counts == WITHHELD, np.array(None), counts).tolist())

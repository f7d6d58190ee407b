"""Turning tokens back into timed events, for `Tokenizer.to_events`.

The tokens may come from a model, so no order is taken for granted. What each token means is worked
out once for a tokenizer, as a table. A sequence then takes its rows from that table.
"""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from tokenloom.events import words as reserved
from tokenloom.events.engine.clocks import instants_showing
from tokenloom.events.in_memory import Moment, read_moment
from tokenloom.events.learned import Bins, Learned
from tokenloom.events.settings import parts_of
from tokenloom.support import arrays
from tokenloom.support.arrays import YEAR_10000, Floats, Ints, Mask
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.support.notices import plural

NOTE_CODE = "NOTE"

_NONE = -1
_BIN = re.compile(r"Q(0|[1-9]\d{0,2})")
_BIN_IN_WORD = re.compile(rf"_{_BIN.pattern}(?=_|\Z)")
_SECOND = 10**6  # times are in microseconds
_MINUTE, _HOUR, _DAY = 60 * _SECOND, 3600 * _SECOND, 86_400 * _SECOND


class _Kind(IntEnum):
    CODE = 0  # fused, with its bin and text
    BIN = 1
    TEXT = 2
    SPACER = 3
    CLOCK = 4
    TIMELINE_END = 5  # BOS or EOS
    NOTE_START = 6
    NOTE_PIECE = 7
    NOTE_END = 8


@dataclass(frozen=True)
class _Meanings:
    """What each token stands for. `numbers` holds a bin, or a spacer's index, or a clock's hour."""

    kinds: Ints
    codes: pl.Series
    numbers: Ints
    texts: pl.Series
    index_in_bins: Ints


class Decoder:
    """Turns one tokenizer's tokens into events. It changes nothing, so threads may share it."""

    def __init__(self, learned: Learned) -> None:
        self._learned = learned
        self._meanings = _read_meanings(learned)
        self._bin_values = _bin_values(learned.bins)

    def to_events(self, given: Iterable[int], start: Moment | None) -> pl.DataFrame:
        meanings = self._meanings
        tokens = self._without_padding(_as_ids(given))
        kinds, numbers = meanings.kinds[tokens], meanings.numbers[tokens]
        opens, is_note = _openings(kinds)
        opens[self._broader_codes(tokens, kinds)] = False
        rows, row_of = np.flatnonzero(opens), np.cumsum(opens) - 1

        # Of an unfused event, the bin and the text are in later tokens than the code.
        bins, text_tokens = np.full(len(rows), _NONE), tokens[rows]
        has_bin = np.isin(kinds, (_Kind.CODE, _Kind.BIN)) & (numbers != _NONE)
        bins[row_of[has_bin]] = numbers[has_bin]
        text_tokens[row_of[kinds == _Kind.TEXT]] = tokens[kinds == _Kind.TEXT]
        texts = meanings.texts.gather(text_tokens)
        if len(notes := np.flatnonzero(is_note[rows])):
            pieces = kinds == _Kind.NOTE_PIECE
            texts = texts.scatter(notes, self._note_texts(notes, row_of[pieces], tokens[pieces]))

        values, lows, highs = self._values(tokens[rows], bins)
        return pl.DataFrame(
            {
                "time": _times(self._learned, kinds, numbers, start).gather(rows),
                "code": meanings.codes.gather(tokens[rows]),
                "numeric_value": values,
                "text_value": texts,
                "low": lows,
                "high": highs,
            },
            nan_to_null=True,
        )

    def _without_padding(self, tokens: Ints) -> Ints:
        """Drop ids that have no word, and the zeros that follow an `EOS` or precede a `BOS`."""
        lookup = self._learned.lookup
        if foreign := np.count_nonzero(tokens > len(lookup)):
            message = (
                f"Skipped {plural(int(foreign), 'id')} that no word has: this tokenizer's tokens "
                f"run from 0 to {len(lookup) - 1}. Check that the model was trained with it."
            )
            warnings.warn(message, TokenloomWarning, stacklevel=4)
        tokens = tokens[(tokens >= 0) & (tokens < len(lookup))]
        known, known_so_far = np.pad(tokens[tokens != 0], 1, constant_values=_NONE), tokens != 0
        before, after = known[known_so_far.cumsum()], known[known_so_far.cumsum() + 1]
        outside = (before == lookup.token(reserved.END)) | (after == lookup.token(reserved.BEGIN))
        kept: Ints = tokens[(tokens != 0) | ~outside]
        return kept

    def _broader_codes(self, tokens: Ints, kinds: Ints) -> Mask:
        """Flag the words that `code_parts` put before an event's own."""
        flagged = np.zeros(len(tokens), np.bool_)
        settings, lookup = self._learned.settings, self._learned.lookup
        if not settings.code_parts:
            return flagged
        owners = np.flatnonzero(kinds == _Kind.CODE)
        distinct, which = np.unique(tokens[owners], return_inverse=True)
        parts = parts_of(self._meanings.codes.gather(distinct).to_list(), settings)
        for back in range(1, max(map(len, parts), default=0) + 1):
            wanted = [lookup.token(own[-back]) if back <= len(own) else _NONE for own in parts]
            found = (owners >= back) & (
                tokens.take(owners - back, mode="clip") == np.take(wanted, which)
            )
            owners, which = owners[found], which[found]
            flagged[owners - back] = True
        return flagged

    def _values(self, tokens: Ints, bins: Ints) -> Floats:
        """Give the value, low bound and high bound of each event, from its first token and bin."""
        codes, learned = self._meanings.index_in_bins[tokens], self._learned.bins
        sizes = np.append(learned.sizes, _NONE)[codes]
        known = (bins != _NONE) & (bins <= sizes)
        values = self._bin_values[:, np.where(known, learned.offsets[codes] + bins, _NONE)]
        if self._learned.settings.insert_age:
            ages = self._age_bounds[:, tokens]
            values[1:] = np.where(np.isnan(ages), values[1:], ages)
        return values

    @cached_property
    def _age_bounds(self) -> Floats:
        """By token, the years from and up to which an age word runs, or NaN."""
        lookup, years = self._learned.lookup, np.arange(len(reserved.AGE_WORDS))
        bounds = np.full((2, len(lookup)), np.nan, np.float32)
        bounds[:, [*map(lookup.token, reserved.AGE_WORDS)]] = years, np.append(years[1:], np.inf)
        bounds[:, 0] = np.nan
        return bounds

    def _note_texts(self, notes: Ints, owners: Ints, pieces: Ints) -> list[str]:
        """Join the pieces of each note. `owners` gives each piece's note, in rising order."""
        strings = self._meanings.texts.gather(pieces).to_list()
        edges = [*owners.searchsorted(notes).tolist(), len(strings)]
        return [self._join_pieces(strings[first:end]).strip() for first, end in pairwise(edges)]

    @cached_property
    def _join_pieces(self) -> Callable[[list[str]], str]:
        """Choose how to join subwords, by the marks that their vocabulary uses."""
        from tokenizers import decoders

        pieces = self._meanings.texts.filter(self._meanings.kinds == _Kind.NOTE_PIECE)
        marked = [
            (pieces.str.starts_with("\u0120"), decoders.ByteLevel()),
            (pieces.str.starts_with("##"), decoders.WordPiece()),
            (pieces.str.ends_with("</w>"), decoders.BPEDecoder()),
            (
                pieces.str.starts_with("\u2581"),
                decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()]),
            ),
        ]
        marks, decoder = max(marked, key=lambda pair: pair[0].sum())
        join: Callable[[list[str]], str] = decoder.decode if marks.any() else " ".join
        return join


def _as_ids(tokens: Any) -> Ints:
    """Read a list, an array, a Polars or Arrow column, or a tensor on any device."""
    if hasattr(tokens, "tolist"):
        tokens = tokens.tolist()
    try:
        ids = np.asarray(tokens if hasattr(tokens, "__len__") else list(tokens))
    except (TypeError, ValueError):
        ids = np.array(None)
    if ids.ndim == 2 and len(ids) == 1:
        ids = ids[0]
    if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
        raise TokenloomError(
            "to_events takes one sequence of whole numbers, such as [1, 52, 7]. "
            "For a batch, call it on each row."
        )
    return ids.astype(np.int64)


def _openings(kinds: Ints) -> tuple[Mask, Mask]:
    """Flag the tokens that begin an event, and those that belong to a note.

    A bin or a text that follows no code begins an event of its own, as a note's piece does.
    """
    before = np.append(_NONE, kinds)[:-1]
    continues = (kinds == _Kind.BIN) & (before == _Kind.CODE)
    continues |= (kinds == _Kind.TEXT) & np.isin(before, (_Kind.CODE, _Kind.BIN))
    note_kinds = (_Kind.NOTE_START, _Kind.NOTE_PIECE)
    continues |= (kinds == _Kind.NOTE_PIECE) & np.isin(before, note_kinds)
    is_note = np.isin(kinds, note_kinds)
    return (is_note | np.isin(kinds, (_Kind.CODE, _Kind.BIN, _Kind.TEXT))) & ~continues, is_note


# Words.

_Meaning = tuple[_Kind, str, int, str | None]
"""A token's kind, code, number and text."""


def _read_meanings(learned: Learned) -> _Meanings:
    settings, lookup, numeric = learned.settings, learned.lookup, set(learned.bins.codes)
    fixed = dict.fromkeys((reserved.BEGIN, reserved.END), (_Kind.TIMELINE_END, _NONE))
    fixed |= {word: (_Kind.SPACER, at) for at, word in enumerate(settings.spacer_words)}
    clocks = zip(settings.clock_words, settings.clocks, strict=False)
    fixed |= {word: (_Kind.CLOCK, hour) for word, hour in clocks}

    def meaning(token: int, word: str) -> _Meaning:
        if learned.notes and learned.notes.first <= token < learned.notes.end:
            if token >= learned.notes.first_subword:
                piece = word.removeprefix(reserved.NOTE_PIECE_PREFIX)
                return _Kind.NOTE_PIECE, NOTE_CODE, _NONE, piece
            kind = _Kind.NOTE_START if token == learned.notes.opening else _Kind.NOTE_END
            return kind, NOTE_CODE, _NONE, None
        if word in fixed:
            return fixed[word][0], word, fixed[word][1], None
        if lookup.text_lengths is None:
            length = _guess_text_length(word, numeric, settings.fused, settings.ordering)
        else:
            length = lookup.text_lengths[token]
        return (_split_fused if settings.fused else _read_unfused)(word, length, numeric)

    kinds, codes, numbers, texts = zip(*map(meaning, range(len(lookup)), lookup.words), strict=True)
    return _Meanings(
        np.array(kinds, np.int8),
        pl.Series(codes, dtype=pl.String),
        np.array(numbers),
        pl.Series(texts, dtype=pl.String),
        learned.bins.indices(pa.array(codes, pa.string())),
    )


def _split_fused(word: str, text_length: int | None, numeric: set[str]) -> _Meaning:
    """Split a word into its code, bin and text.

    >>> _split_fused("HEART_RATE_Q3_at_rest", 7, {"HEART_RATE"})[1:]
    ('HEART_RATE', 3, 'at_rest')
    """
    text = None
    if text_length is not None and word[: -text_length or None].endswith("_"):
        word, text = word[: -text_length - 1], word[len(word) - text_length :]
    code, _, last = word.rpartition("_")
    if code in numeric and (found := _BIN.fullmatch(last)):
        return _Kind.CODE, code, int(found[1]), text
    return _Kind.CODE, word, _NONE, text


def _read_unfused(word: str, text_length: int | None, numeric: set[str]) -> _Meaning:
    if text_length is not None:
        return _Kind.TEXT, reserved.UNKNOWN, _NONE, word
    if word not in numeric and (found := _BIN.fullmatch(word)):
        return _Kind.BIN, reserved.UNKNOWN, int(found[1]), None
    return _Kind.CODE, word, _NONE, None


def _guess_text_length(
    word: str, numeric: set[str], fused: bool, prefixes: Sequence[str]
) -> int | None:
    """Find a word's text by its spelling, for a tokenizer that did not record it.

    Fused, only a text that follows a bin can be found. Unfused, a word with no prefix is a text.
    """
    if fused:
        after_bins = (m.end() for m in _BIN_IN_WORD.finditer(word) if word[: m.start()] in numeric)
        return next((len(word) - end - 1 for end in after_bins if end < len(word)), None)
    standard = (reserved.UNKNOWN, reserved.BIRTH, reserved.DEATH, *prefixes)
    is_code = reserved.PREFIX_END in word or word in numeric or word in standard
    return None if is_code or _BIN.fullmatch(word) else len(word)


# Values.


def _bin_values(bins: Bins) -> Floats:
    """Give three rows with each bin's value, low bound and high bound. The last column is NaN."""
    breaks = np.concatenate([np.empty(0, np.float32), *bins.breaks])
    offsets = arrays.offsets_of(bins.sizes)
    low, high = np.insert(breaks, offsets[:-1], -np.inf), np.insert(breaks, offsets[1:], np.inf)
    below_high = np.nextafter(high, np.float32("-inf"))  # a value at a break is in the next bin
    with np.errstate(invalid="ignore"):
        middle = np.maximum(np.minimum(low / 2 + high / 2, below_high), low)
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    guess = np.select([has_low & has_high, has_low, has_high], [middle, low, below_high], np.nan)
    medians = np.concatenate([np.empty(0, np.float32), *bins.medians_or_nan()])
    # Breaks that were edited by hand can leave a median outside its bin.
    values = np.where((low <= medians) & (medians < high), medians, guess)
    table = np.stack([values, low, high]).astype(np.float32)
    return np.pad(table, ((0, 0), (0, 1)), constant_values=np.nan)


# Times.


def _times(learned: Learned, kinds: Ints, numbers: Ints, start: Moment | None) -> pl.Series:
    """Give each token its time or, with no start, the time since the first token."""
    origin, zone = 0, None
    if start is not None:
        moment = read_moment(start, "start")
        zone = moment.type.tz
        origin = moment.cast(pa.timestamp("us", zone), safe=False).value
    usual, least = np.zeros((2, len(kinds)))
    spacers = kinds == _Kind.SPACER
    usual[spacers], least[spacers] = _spacer_lengths(learned)[:, numbers[spacers]]
    clocks = np.flatnonzero(kinds == _Kind.CLOCK)
    if origin + usual.sum() + 2.0 * _DAY * len(clocks) >= YEAR_10000 * _SECOND:
        raise TokenloomError("These tokens run past the year 9999. Give to_events fewer of them.")
    elapsed, least_elapsed = (np.cumsum(each.astype(np.int64)) for each in (usual, least))

    if len(clocks):
        hours, waits = numbers[clocks], np.diff(least_elapsed[clocks], prepend=0)
        if start is None:  # With no time of day to go by, the spacers place the first clock.
            waits[0] = max(elapsed[clocks[0]], 1)
            origin = hours[0] * _HOUR - waits[0]
        at = _clock_times(origin, hours, waits, zone) - origin
        if start is None:
            at -= at[0] - elapsed[clocks[0]]
        # From each clock, spacers count afresh, and never pass the next one.
        passed = np.cumsum(kinds == _Kind.CLOCK)
        elapsed += np.append(0, at - elapsed[clocks])[passed]
        elapsed = np.minimum(elapsed, np.append(at, arrays.LATEST_TIME)[passed])
    if start is None:
        return pl.Series(elapsed).cast(pl.Duration("us"))
    return pl.Series(origin + elapsed).cast(pl.Datetime("us", zone))


def _spacer_lengths(learned: Learned) -> np.ndarray:
    """Give two rows with each spacer's usual length, and the least that a clock waits for it."""
    spacers = learned.settings.spacers
    bounds = np.array(list(spacers.values()), np.float64)
    middles = (bounds + np.append(bounds[1:], bounds[-1:])) / 2
    usual = np.array(list(map(learned.gaps.get, spacers, middles))) * _MINUTE
    bounds *= _MINUTE
    # No gap between two true clocks is longer than this, so such a spacer keeps its usual length.
    return np.stack([usual, np.where(bounds > 2 * _DAY, usual, np.minimum(bounds, usual))])


def _clock_times(origin: int, hours: Ints, waits: Ints, zone: str | None) -> Ints:
    """Give each clock the next time that shows its hour, at least `waits[i]` after the last one."""
    # A clock can be two days from the last, where daylight saving skips its hour.
    days = origin // _DAY - 1 + np.arange(waits.sum() // _DAY + 2 * len(hours) + 4)
    showing = {}
    for hour in np.unique(hours).tolist():
        seconds = (days * _DAY + hour * _HOUR) // _SECOND
        if zone not in (None, "UTC"):
            seconds, _ = instants_showing(seconds, seconds, zone)
        showing[hour] = seconds * _SECOND
    times, now = [], origin
    for hour, wait in zip(hours.tolist(), waits.tolist(), strict=True):  # each needs the last
        now = showing[hour][showing[hour].searchsorted(now + max(wait, 1))]
        times.append(now)
    return np.array(times)

"""Ids, codes and text values as events spell them, with no work repeated for equal values."""

from collections.abc import Callable

import numpy as np
import polars as pl

from tokenloom.io.tables.values import as_text, is_rounded
from tokenloom.io.time_checks import BIRTH, DEATH
from tokenloom.support.errors import TokenloomError

STANDARD_CODES = {code.lower(): code for code in (BIRTH, DEATH)}

# Polars loads NumPy on first use, and fails if two threads get there at once. So use it now.
pl.Series(np.empty(0))


class _RoundedError(TokenloomError, ValueError):
    """Also a ValueError, so that `evaluating` adds the entry's name."""


def text_of(values: pl.Series) -> pl.Series:
    """Ids, keys or codes as text. Floats that may have lost digits are refused."""
    if is_rounded(values):
        raise _RoundedError(
            f'The column "{values.name}" holds ids or codes as floats, some too large to be exact, '
            "so that different ones may have become one. Export it as text or whole numbers."
        )
    return _as_text(values)


def _as_text(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String:
        return values
    return values.to_frame("value").select(as_text(pl.col("value"), values.dtype)).to_series()


def stretches(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The value of each stretch of equal rows, and each row's stretch."""
    lengths, firsts = values.rle().struct.unnest()
    numbers = np.repeat(np.arange(len(firsts), dtype=np.uint32), lengths.to_numpy())
    return firsts.alias(values.name), pl.Series(numbers)


class Speller:
    """Respells a column as an Enum, working on each distinct value once."""

    def __init__(self, respell: Callable[[pl.Series], pl.Series]) -> None:
        self._respell = respell
        self._last: tuple[pl.Enum, pl.Series] | None = None

    def spell(self, values: pl.Series) -> pl.Series:
        _, spelled, places = self._look_up(_as_text(values))
        return spelled.gather(places)

    def spell_codes(self, values: pl.Series) -> tuple[pl.Series, pl.DataFrame]:
        """The codes, and each distinct `text` with its `code` and its number of `rows`."""
        known, spelled, places = self._look_up(text_of(values))
        rows = np.bincount(places.drop_nulls().to_numpy(), minlength=len(spelled))
        seen = {"text": known.categories, "code": spelled.cast(pl.String), "rows": rows}
        return spelled.gather(places), pl.DataFrame(seen)

    def _look_up(self, text: pl.Series) -> tuple[pl.Enum, pl.Series, pl.Series]:
        # A batch seldom has a value that the one before lacked.
        known, spelled = self._last = self._last or self._learn(text)
        places = text.cast(known, strict=False)
        if places.null_count() > text.null_count():
            known, spelled = self._last = self._learn(text)
            places = text.cast(known)
        return known, spelled, places.to_physical()

    def _learn(self, text: pl.Series) -> tuple[pl.Enum, pl.Series]:
        distinct = text.unique(maintain_order=True).drop_nulls()
        spelled = self._respell(distinct)
        return pl.Enum(distinct), spelled.cast(pl.Enum(spelled.unique(maintain_order=True)))


def code_speller(prefix: str | None, compose: bool, keep_case: bool) -> Speller:
    """Makes `prefix//value`, except that MEDS_BIRTH and MEDS_DEATH always stand alone."""

    def respell(values: pl.Series) -> pl.Series:
        words = _tidy(values, r"[\s,_]+", compose, keep_case)
        codes = f"{prefix}//" + words if prefix else words
        named = ("meds_" + words if (prefix or "").lower() == "meds" else words).str.to_lowercase()
        standard = named.replace_strict(STANDARD_CODES, default=None, return_dtype=pl.String)
        return standard.zip_with(standard.is_not_null(), codes)

    return Speller(respell)


def text_speller(compose: bool, keep_case: bool) -> Speller:
    return Speller(lambda values: _tidy(values, r"\s+", compose, keep_case))


def _tidy(values: pl.Series, runs: str, compose: bool, keep_case: bool) -> pl.Series:
    """Lower case, with each of the `runs` made one underscore, unless the spelling is to be kept.

    `compose` joins accents to their letters, so that values which look alike are one.
    """
    values = values.str.normalize("NFC") if compose else values
    return values if keep_case else values.str.to_lowercase().str.replace_all(runs, "_")

"""Ids, codes and text values as events spell them, with no work repeated for equal values."""

import numpy as np
import polars as pl

from tokenloom.tables.values import as_text


def text_of(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String:
        return values
    return values.to_frame("value").select(as_text(pl.col("value"), values.dtype)).to_series()


def stretches(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The value of each stretch of equal rows, and each row's stretch."""
    lengths, firsts = values.rle().struct.unnest()
    numbers = np.repeat(np.arange(len(firsts), dtype=np.uint32), lengths.to_numpy())
    return firsts.alias(values.name), pl.Series(numbers)


class Speller:
    """Lower case, with each of the `runs` made one underscore, as an Enum.

    `compose` joins accents to their letters, so that values which look alike are one.
    """

    def __init__(self, runs: str, prefix: str, compose: bool) -> None:
        self._runs, self._prefix, self._compose = runs, prefix, compose
        self._last: tuple[pl.Enum, pl.Series] | None = None

    def spell(self, values: pl.Series) -> pl.Series:
        text = text_of(values)
        # A batch seldom has a value that the one before lacked.
        known, spelled = self._last = self._last or self._learn(text)
        places = text.cast(known, strict=False)
        if places.null_count() > text.null_count():
            known, spelled = self._last = self._learn(text)
            places = text.cast(known)
        return spelled.gather(places.to_physical())

    def _learn(self, text: pl.Series) -> tuple[pl.Enum, pl.Series]:
        distinct = text.unique(maintain_order=True).drop_nulls()
        composed = distinct.str.normalize("NFC") if self._compose else distinct
        spelled = self._prefix + composed.str.to_lowercase().str.replace_all(self._runs, "_")
        return pl.Enum(distinct), spelled.cast(pl.Enum(spelled.unique(maintain_order=True)))


def code_speller(prefix: str | None, compose: bool) -> Speller:
    return Speller(r"[\s,_]+", f"{prefix}//" if prefix else "", compose)


def text_speller(compose: bool) -> Speller:
    return Speller(r"\s+", "", compose)

"""Ids, codes and text values as events spell them, with no work repeated for equal values."""

import numpy as np
import polars as pl

from tokenloom.ingest.tables.values import as_text


def text_of(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String:
        return values
    return values.to_frame("value").select(as_text(pl.col("value"), values.dtype)).to_series()


def spell_codes(values: pl.Series, prefix: str | None) -> pl.Series:
    return _respell(values, r"[\s,_]+", f"{prefix}//" if prefix else "")


def spell_texts(values: pl.Series) -> pl.Series:
    return _respell(values, r"\s+", "")


def stretches(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The value of each stretch of equal rows, and each row's stretch."""
    lengths, firsts = values.rle().struct.unnest()
    numbers = np.repeat(np.arange(len(firsts), dtype=np.uint32), lengths.to_numpy())
    return firsts.alias(values.name), pl.Series(numbers)


def _respell(values: pl.Series, runs: str, prefix: str) -> pl.Series:
    """An Enum in lower case, with each of the runs made one underscore."""
    text = text_of(values)
    distinct = text.unique(maintain_order=True).drop_nulls()
    spelled = prefix + distinct.str.to_lowercase().str.replace_all(runs, "_")
    spelled = spelled.cast(pl.Enum(spelled.unique(maintain_order=True)))
    return spelled.gather(text.cast(pl.Enum(distinct)).to_physical())

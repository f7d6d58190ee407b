"""The readable steps that concern values: which are kept, their breaks, and their bins."""

import math
from collections import Counter
from itertools import pairwise

import polars as pl

from tokenloom.events.code_rules import rules_for
from tokenloom.events.readable.steps import code, per_code, value
from tokenloom.events.settings import TokenizerSettings, bins_of


def drop_implausible(events: pl.LazyFrame, settings: TokenizerSettings) -> pl.LazyFrame:
    """A value outside its code's range becomes null. The event stays."""
    if not settings.value_ranges:
        return events
    bounds = per_code(events, lambda codes: rules_for(codes, settings.value_ranges), pl.Float32)
    outside = (value < bounds.list.first()) | (value > bounds.list.last())
    return events.with_columns(
        numeric_value=pl.when(outside & value.is_not_nan()).then(None).otherwise(value)
    )


def get_breaks(training: pl.LazyFrame, settings: TokenizerSettings) -> dict[str, list[float]]:
    """The breaks of each code that has a finite, plausible value."""
    usable = drop_implausible(training, settings).filter(value.is_finite())
    by_code = usable.group_by(code).agg(value.sort()).sort(code).collect()
    codes, values = by_code["code"], by_code["numeric_value"]
    return {
        name: _breaks(own, bins, settings.tie_aware_bins)
        for name, own, bins in zip(codes, values, bins_of(settings, codes), strict=True)
    }


def _breaks(values: pl.Series, bins: int | tuple[float, ...], tie_aware: bool) -> list[float]:
    """Fixed edges, or values at evenly spaced places among the sorted ones."""
    if not isinstance(bins, int):
        return list(bins)
    breaks = [values[math.floor((len(values) - 1) * (i / bins) + 0.5)] for i in range(1, bins)]
    return _untied(breaks, values) if tie_aware else breaks


def _untied(breaks: list[float], values: pl.Series) -> list[float]:
    """A break that repeats, or is the least value, gets a bin that ends at the next value."""
    least, following = values[0], dict(pairwise(values.unique().sort()))
    heavy = [each for each, times in Counter(breaks).items() if times > 1 or each == least]
    return sorted({*breaks, *(following[each] for each in heavy if each in following)} - {least})


def bin_data(events: pl.LazyFrame, bins: pl.DataFrame, settings: TokenizerSettings) -> pl.LazyFrame:
    """`binned_value` is `Q<k>` for a finite value with k of its code's breaks at or below it."""
    breaks = bins.columns[1:]
    passed = pl.sum_horizontal(pl.lit(0), *(pl.col(name) <= value for name in breaks))
    gets_bin = value.is_finite()
    if not settings.bin_codes_without_breaks:
        gets_bin &= code.is_in(bins["code"].to_list())
    return (
        drop_implausible(events, settings)
        .join(bins.lazy(), on="code", how="left", maintain_order="left")
        .with_columns(binned_value=pl.when(gets_bin).then("Q" + passed.cast(pl.String)))
        .drop(breaks)
    )

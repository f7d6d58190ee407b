"""Dropping the values that lie outside their code's plausible range."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from tokenloom.events.code_rules import rules_for
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.tuned.runs import StoredRun
from tokenloom.events.tuned.scan import Dataset
from tokenloom.events.tuned.stems import Stems
from tokenloom.events.tuned.value_keys import NO_VALUE
from tokenloom.support.arrays import Floats, Ints
from tokenloom.support.compute import Compute
from tokenloom.support.shelf import Column


def drop_implausible(
    dataset: Dataset, stems: Stems, settings: TokenizerSettings, compute: Compute
) -> None:
    """Changes the dataset's runs in place, and counts what it drops among its flaws."""
    codes = stems.codes.to_pylist()
    ranges = rules_for(codes, settings.value_ranges)
    # None becomes NaN, which no value is less or greater than.
    bounds = np.array([each or (None, None) for each in ranges], np.float32)
    dropped = np.zeros(len(codes), np.int64)
    results = compute.spread("Checking values", partial(_drop, stems.code, bounds), dataset.runs)
    for run, (columns, own_codes, counts) in zip(dataset.runs, results, strict=True):
        run.columns |= columns
        dropped[own_codes] += counts
    dataset.flaws["out_of_range"].update(
        {codes[c]: int(dropped[c]) for c in np.flatnonzero(dropped)}
    )


def _drop(
    code_of_stem: Ints, bounds: Floats, run: StoredRun
) -> tuple[Mapping[str, Column], Ints, Ints]:
    code, values = code_of_stem[run["kinds"]].take(run["labels"]), run["values"]
    outside = (values < bounds[:, 0].take(code)) | (values > bounds[:, 1].take(code))
    kept = run.keep("plausible", values=np.where(outside, NO_VALUE, values))
    return kept, *np.unique(code[outside], return_counts=True)

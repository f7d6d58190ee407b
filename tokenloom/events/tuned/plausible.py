"""Dropping the values that lie outside their code's plausible range."""

from dataclasses import replace

import numpy as np

from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.tuned.arrays import NO_VALUE
from tokenloom.events.tuned.scan import Dataset, Stems


def drop_implausible(dataset: Dataset, stems: Stems, settings: TokenizerSettings) -> None:
    """Changes the dataset's runs in place, and counts what it drops among its flaws."""
    codes = stems.codes.to_pylist()
    # None becomes NaN, which no value is less or greater than.
    bounds = np.array([settings.range_of(code) or (None, None) for code in codes], np.float32)
    dropped = np.zeros(len(codes), np.int64)
    for index, run in enumerate(dataset.runs):
        code = stems.code[run.kinds].take(run.labels)
        outside = (run.values < bounds[:, 0].take(code)) | (run.values > bounds[:, 1].take(code))
        dropped += np.bincount(code[outside], minlength=len(codes))
        dataset.runs[index] = replace(run, values=np.where(outside, NO_VALUE, run.values))
    dataset.flaws["out_of_range"].update(
        {codes[c]: int(dropped[c]) for c in np.flatnonzero(dropped)}
    )

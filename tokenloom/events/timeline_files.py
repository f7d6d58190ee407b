"""Reading stored timelines, and only under the tokenizer that made them."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tokenloom.events.stored import require_made_by
from tokenloom.support.errors import TokenloomError


def scan_timelines(paths: Sequence[Path], fingerprint: str) -> pl.LazyFrame:
    for path in paths:
        require_made_by(path, fingerprint)
    frames = [pl.scan_parquet(path, glob=False, hive_partitioning=False) for path in paths]
    if len(frames) == 1:
        return frames[0]
    times = [frame.collect_schema()["times"] for frame in frames]
    for path, kind in zip(paths, times, strict=True):
        if kind != times[0]:
            raise TokenloomError(
                f"{paths[0]} has times as {times[0]}, and {path} as {kind}. Read them apart, "
                "and convert one before you combine them."
            )
    return pl.concat(
        frame.with_columns(pl.col("subject_id").cast(pl.String), source=pl.lit(place, pl.Int32))
        for place, frame in enumerate(frames)
    )

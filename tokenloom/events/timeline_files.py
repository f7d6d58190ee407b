"""Reading stored timelines, and only under the tokenizer that made them."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from tokenloom.collated.parquet_input import reading
from tokenloom.events import stored
from tokenloom.support.commits import finish_commit
from tokenloom.support.errors import TokenloomError


def require_made_by(path: Path, fingerprint: str) -> None:
    finish_commit(path.parent)
    with reading(path), pq.ParquetFile(path) as file:
        schema = file.schema_arrow
    theirs = (schema.metadata or {}).get(stored.TOKENIZER_KEY.encode(), b"").decode()
    if not theirs:
        raise TokenloomError(
            f"{path} does not record its tokenizer, so its tokens cannot be trusted. "
            "Make it again with `tokenloom tokenize -t`."
        )
    stored.check_version(path, schema)
    if theirs != fingerprint:
        raise TokenloomError(
            f"{path} was made by another tokenizer ({theirs[:8]}, not {fingerprint[:8]}), so its "
            "tokens stand for other words. Load that one, or tokenize the data again with this one."
        )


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

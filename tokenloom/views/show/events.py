"""The event behind each token of a timeline.

A stored timeline has only tokens, so an `UNK` says nothing, and a bin hides its value. The
subject's events go through the tokenizer's reference steps again, which keep each event's columns
beside its tokens.
"""

import polars as pl
import pyarrow as pa

from tokenloom.events.learned import Learned
from tokenloom.events.reference import frames, steps


def trace_events(events: pa.Table, learned: Learned) -> pl.DataFrame:
    """Tokenize one subject's events, and give a row for each token, in order.

    Its columns are `token`, its event's `code`, `value` and `text`, and `is_main`. That flags one
    token of each event: the one with its bin, or else with its code. Parent codes are not tried.
    """
    settings = learned.settings
    frame = frames.with_standard_types(pl.LazyFrame(events))
    frame = frame.filter(steps.code.str.strip_chars() != "")
    if settings.insert_age:
        keeping_values = settings.model_copy(update={"value_ranges": {}})
        frame = frames.transformed(frame.collect(), keeping_values).lazy()
    frame = steps.add_ends(frame.with_columns(value=steps.value))
    frame = steps.add_clocks(frame.collect().lazy(), settings)
    frame = steps.bin_data(frame, frames.bins_frame(learned.bins, settings.n_bins), settings)
    frame = steps.insert_time_spacers(frame.collect().lazy(), settings)
    frame = steps.get_pretokenized(frame.collect().lazy(), settings)
    frame = steps.add_tokens(frame, frames.lookup_frame(learned.lookup), settings, {})

    count = pl.col("token").list.len().cast(pl.Int64)
    ends_in_text = pl.col("text_value").is_not_null() & pl.lit(not settings.fused)
    return (
        steps.in_timeline_order(frame, settings)
        .with_columns(index=pl.int_ranges(count), main=count - 1 - ends_in_text.cast(pl.Int64))
        .explode("token", "index")
        .select(
            "token", "code", "value", text="text_value", is_main=pl.col("index") == pl.col("main")
        )
        .collect()
    )

"""The Polars frames that the reference steps take and give, to and from files and tokenizers."""

from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from tokenloom.events.engine.timelines import checked_end_times
from tokenloom.events.learned import Bins, Lookup
from tokenloom.events.reference import steps
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.transforms import apply_transforms, transforms_in_use
from tokenloom.io.collated import Collated, EventsFile, read_splits
from tokenloom.io.parquet_input import one_chunk
from tokenloom.support.errors import TokenloomError


def read_events(dataset: Collated, settings: TokenizerSettings) -> pl.LazyFrame:
    """Read the events that have a subject and a code, and run the transforms on them."""
    file = EventsFile(dataset.events)
    if not file.rows:
        raise TokenloomError(f"{dataset.events} holds no events.")
    parts = [pl.DataFrame(table) for table in file.read(range(len(file.row_groups)))]
    events = (
        pl.concat(with_standard_types(part.lazy()) for part in parts)
        .filter(_is_given("subject_id"), _is_given("code"))
        .collect()
    )
    for column in ["code"] if settings.fused else ["code", "text_value"]:
        if events[column].is_in(steps.ENDS).any():
            raise TokenloomError(
                f'{dataset.events}, column "{column}": BOS and EOS mark the ends of a timeline. '
                'Rename them in the data, for example EOS to "eosinophils".'
            )
    # `value_ranges` waits for `bin_data`, which also takes events from elsewhere.
    settings = settings.model_copy(update={"value_ranges": {}})
    return (transformed(events, settings) if transforms_in_use(settings) else events).lazy()


def transformed(events: pl.DataFrame, settings: TokenizerSettings) -> pl.DataFrame:
    """Run the transforms, which take and give Arrow tables, on a frame."""
    table = events.to_arrow(compat_level=pl.CompatLevel.oldest()).combine_chunks()
    columns = {name: one_chunk(table[name]) for name in table.column_names}
    encoded = {n: columns[n].dictionary_encode() for n in ("subject_id", "code", "text_value")}
    subjects = encoded["subject_id"]
    table, _ = apply_transforms(
        pa.table(columns | encoded | {"subject_id": subjects.indices}), settings
    )
    table = table.set_column(0, "subject_id", subjects.dictionary.take(table["subject_id"]))
    return with_standard_types(pl.LazyFrame(table)).collect()


def with_standard_types(events: pl.LazyFrame) -> pl.LazyFrame:
    """Give a frame's columns the types that a whole run reads them as.

    Values are compared as float32: a float64 3.9 lies below the break learned from 3.9.
    """
    schema = events.collect_schema()
    kinds: dict[str, pl.DataType] = {
        "code": pl.String(),
        "text_value": pl.String(),
        "numeric_value": pl.Float32(),
    }
    if isinstance(schema.get("subject_id"), pl.Categorical | pl.Enum):
        kinds["subject_id"] = pl.String()
    if schema.get("time") == pl.Date:
        kinds["time"] = pl.Datetime("us")
    events = events.lazy().cast({name: kind for name, kind in kinds.items() if name in schema})
    if "numeric_value" not in schema:
        return events
    value = pl.col("numeric_value")
    return events.with_columns(numeric_value=pl.when(value == 0).then(value.abs()).otherwise(value))


def _is_given(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.String).str.strip_chars() != ""


def read_end_times(dataset: Collated) -> pl.LazyFrame:
    splits = read_splits(dataset.splits)
    ends = checked_end_times(dataset.splits, splits, EventsFile(dataset.events).time_type)
    return pl.LazyFrame(splits.select(["subject_id"]).append_column("end_time", ends))


def training_events(events: pl.LazyFrame, dataset: Collated) -> pl.LazyFrame:
    splits = pl.DataFrame(read_splits(dataset.splits).select(["subject_id", "split"]))
    training = steps.keep_training(with_standard_types(events), splits.lazy()).collect()
    if training.is_empty():
        raise TokenloomError(
            f"{dataset.splits}: no training subject has an event, so there is nothing to learn "
            'from. Give the split "train" to some of the subjects that have events.'
        )
    return training.lazy()


def bins_frame(bins: Bins, n_bins: int) -> pl.DataFrame:
    width = max(map(len, bins.breaks), default=n_bins - 1)
    breaks = np.full((len(bins.codes), width), np.nan, dtype=np.float32)
    for row, values in zip(breaks, bins.breaks, strict=True):
        row[: len(values)] = values
    columns = [pl.Series(f"break_{i + 1}", breaks[:, i], nan_to_null=True) for i in range(width)]
    return pl.DataFrame([pl.Series("code", bins.codes, dtype=pl.String), *columns])


def learn_bins(training: pl.LazyFrame, settings: TokenizerSettings) -> Bins:
    """Learn the breaks, with each bin's median and its counts of values and subjects."""
    by_code = steps.get_breaks(training, settings)
    codes = list(by_code)
    # Adding zero turns an edge of -0.0 into 0.0.
    breaks = [np.array(each, np.float32) + np.float32(0) for each in by_code.values()]
    frame = bins_frame(Bins(codes, breaks), settings.n_bins)
    binned = steps.bin_data(training, frame, settings).drop_nulls("binned_value").collect()
    counts, subjects = (
        {code: np.zeros(len(by_code[code]) + 1, np.int64) for code in codes} for _ in range(2)
    )
    people = steps.subject.n_unique()
    medians = {code: np.full(len(by_code[code]) + 1, np.nan, np.float32) for code in codes}
    lower_median = steps.value.sort().get((pl.len() - 1) // 2)
    by_bin = binned.group_by("code", "binned_value").agg(pl.len(), people, lower_median)
    for code, label, *found in by_bin.rows():
        index = int(label.removeprefix("Q"))
        counts[code][index], subjects[code][index], medians[code][index] = found
    of_codes = binned.group_by("code").agg(people).sort("code")["subject_id"].to_list()
    return Bins(
        codes,
        breaks,
        list(counts.values()),
        list(subjects.values()),
        of_codes,
        list(medians.values()),
    )


def with_text_lengths(lookup: Lookup, training: pl.LazyFrame) -> Lookup:
    """Give each word the length of the text that it ends in, as training events spell it.

    Where different events are spelled alike, the shortest text holds, and no text is shortest.
    """
    length = pl.col("text_value").str.len_chars().cast(pl.Int64).fill_null(-1)
    last = training.select(steps.word.list.last(), length=length)
    others = training.select(steps.word.list.head(steps.word.list.len() - 1))
    others = others.explode("to_tokenize").with_columns(length=pl.lit(-1, pl.Int64))
    shortest = pl.concat([last, others]).group_by(steps.word).agg(pl.col("length").min())
    lengths = dict(shortest.filter(pl.col("length") >= 0, steps.word != "UNK").collect().rows())
    return replace(lookup, text_lengths=tuple(map(lengths.get, lookup.words)))


def lookup_frame(lookup: Lookup) -> pl.DataFrame:
    counts = lookup.counts or [None] * len(lookup)
    return pl.DataFrame(
        {"to_tokenize": lookup.words, "token": range(len(lookup)), "count": counts},
        schema={"to_tokenize": pl.String, "token": pl.UInt32, "count": pl.Int64},
    )


def to_lookup(frame: pl.DataFrame) -> Lookup:
    return Lookup(tuple(frame["to_tokenize"]), tuple(frame["count"]), tuple(frame["subjects"]))

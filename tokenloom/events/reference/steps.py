"""The rules that turn events into timelines, as one plain Polars function each.

These are written to be read. An event with no time keeps its null until `tokenize_data` places it.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

import polars as pl

from tokenloom.events.learned import Bins
from tokenloom.events.parents import Parents, ancestors
from tokenloom.events.patterns import rules_for
from tokenloom.events.settings import MAX_CLOCKS, MAX_SPACERS, TokenizerSettings, bins_of, parts_of
from tokenloom.events.spacers import too_many_spacers
from tokenloom.events.word_choice import choose_words
from tokenloom.support.errors import TokenloomError

ENDS = ["BOS", "EOS"]

subject, time, code = pl.col("subject_id"), pl.col("time"), pl.col("code")
value, word = pl.col("numeric_value"), pl.col("to_tokenize")


def per_code(
    events: pl.LazyFrame, lists_for: Callable[[list[str]], Sequence[object]], of: type[pl.DataType]
) -> pl.Expr:
    """The list that `lists_for` gives for each event's code."""
    codes = events.select(code.unique()).collect().to_series()
    lists = pl.Series(lists_for(codes.to_list()), dtype=pl.List(of))
    return code.replace_strict(codes, lists, return_dtype=lists.dtype)


def add_ends(events: pl.LazyFrame) -> pl.LazyFrame:
    """`BOS` at each subject's first time and `EOS` at the last."""
    first = events.group_by(subject).agg(time.min()).with_columns(code=pl.lit("BOS"))
    last = events.group_by(subject).agg(time.max()).with_columns(code=pl.lit("EOS"))
    return pl.concat([events, first, last], how="diagonal")


def add_clocks(events: pl.LazyFrame, settings: TokenizerSettings) -> pl.LazyFrame:
    """`CLCK//HH` whenever the wall clock shows a listed hour, in (first time, last time]."""
    if not settings.insert_clocks:
        return events
    time_type = events.collect_schema()["time"]
    assert isinstance(time_type, pl.Datetime)
    first, last, hour = pl.col("first"), pl.col("last"), pl.col("hour")
    spans = (
        events.filter(~code.is_in([*ENDS, "MEDS_BIRTH"]), time.is_not_null())
        .group_by(subject)
        .agg(first=time.min())
        .join(events.group_by(subject).agg(last=time.max()), on="subject_id")
    )
    _refuse_too_many_clocks(spans, len(settings.clocks))
    hours = pl.LazyFrame({"hour": settings.clocks}, schema={"hour": pl.Int64})
    # The night the clocks go back shows an hour twice. The night they go forward skips one.
    readings = pl.LazyFrame({"reading": ["earliest", "latest"]})
    wall = pl.col("day").cast(pl.Datetime(time_type.time_unit)) + pl.duration(hours=hour)
    instant = wall.dt.replace_time_zone(
        time_type.time_zone, ambiguous=pl.col("reading"), non_existent="null"
    )
    clocks = (
        spans.with_columns(day=pl.date_ranges(first.dt.date(), last.dt.date()))
        .explode("day")
        .join(hours.join(readings, how="cross"), how="cross")
        .with_columns(time=instant.cast(time_type))
        .filter(time > first, time <= last)
        .select(subject, time, code="CLCK//" + hour.cast(pl.String).str.zfill(2))
        .unique()
    )
    return pl.concat([events, clocks], how="diagonal")


def _refuse_too_many_clocks(spans: pl.LazyFrame, per_day: int) -> None:
    days = (pl.col("last").dt.date() - pl.col("first").dt.date()).dt.total_days()
    overlong = spans.filter(days * per_day > MAX_CLOCKS).select(subject.min()).collect().item()
    if overlong is not None:
        raise TokenloomError(
            f"A subject would get more than {MAX_CLOCKS:,} clock tokens. "
            "Look for a placeholder date, such as 9999-12-31, among its events.",
            private=f"The subject is {overlong}.",
        )


def keep_training(events: pl.LazyFrame, splits: pl.LazyFrame) -> pl.LazyFrame:
    """The only events that anything is learned from."""
    training = splits.filter(pl.col("split") == "train")
    return events.join(training, on=subject.cast(pl.String), how="semi")


def insert_time_spacers(events: pl.LazyFrame, settings: TokenizerSettings) -> pl.LazyFrame:
    """`TIME//label` at the end of each long enough gap between a subject's distinct times."""
    if not settings.insert_spacers:
        return events
    spacers = _spacers(events, settings).drop("gap")
    return pl.concat([events, spacers], how="diagonal")


def _spacers(events: pl.LazyFrame, settings: TokenizerSettings) -> pl.LazyFrame:
    """A row for each spacer, with the minutes that it stands for in `gap`."""
    labels = dict(enumerate(settings.spacer_words))
    smallest, *later = settings.spacers.values()
    gap = pl.col("gap")
    exceeded = pl.sum_horizontal(pl.lit(0), *(gap > bound for bound in later))
    label = exceeded.replace_strict(labels, return_dtype=pl.String)
    elapsed = _nanoseconds(time) - _nanoseconds(time.shift().over(subject))
    gaps = (
        events.select(subject, time)
        .drop_nulls()
        .unique()
        .sort(subject, time)
        .with_columns(gap=(elapsed // (60 * 10**9)).cast(pl.Int64))
    )
    if not settings.repeat_spacers:
        return gaps.filter(gap >= smallest).with_columns(code=label)
    longest = int(max(settings.spacers.values()))
    if not gaps.filter(gap.sum().over(subject) // longest > MAX_SPACERS).collect().is_empty():
        raise too_many_spacers()
    repeats = (
        gaps.filter(gap > longest)
        .with_columns(gap=pl.lit(longest, pl.Int64).repeat_by(gap // longest))
        .explode("gap")
        .with_columns(code=pl.lit(settings.spacer_words[-1]))
    )
    rests = gaps.with_columns(gap=pl.when(gap > longest).then(gap % longest).otherwise(gap))
    return pl.concat([repeats, rests.filter(gap >= smallest).with_columns(code=label)])


def get_gaps(training: pl.LazyFrame, settings: TokenizerSettings) -> dict[str, int]:
    """For the label of each spacer in training, the lower median of its minutes."""
    if not settings.insert_spacers:
        return {}
    lower_median = pl.col("gap").sort().get((pl.len() - 1) // 2)
    medians = dict(_spacers(training, settings).group_by(code).agg(lower_median).collect().rows())
    labels = zip(settings.spacers, settings.spacer_words, strict=True)
    return {label: medians[spacer] for label, spacer in labels if spacer in medians}


def get_priority(settings: TokenizerSettings) -> pl.DataFrame:
    """The position of each listed code prefix among simultaneous events."""
    prefixes = pl.Series("code_type", settings.ordering, dtype=pl.String)
    return prefixes.unique(maintain_order=True).to_frame().with_row_index("priority")


def tokenize_data(
    events: pl.LazyFrame, end_times: pl.LazyFrame | None, settings: TokenizerSettings
) -> pl.LazyFrame:
    """A row per subject, with the tokens of its events and their times in timeline order."""
    tokens = (
        in_timeline_order(events, settings)
        .with_columns(time.fill_null(time.min().over(subject)))
        .explode("token")
    )
    lists = {"tokens": pl.col("token"), "times": time}
    if settings.include_numeric_values:
        lists["numeric_values"] = value
    if end_times is not None:
        tokens = _with_hours_to_end_time(tokens, end_times)
        lists["hours_to_end_time"] = pl.col("hours")
    timelines = tokens.group_by(subject, maintain_order=True).agg(**lists)
    if settings.shuffle_rows:
        return timelines.sort(subject.map_elements(_shuffle_key, return_dtype=pl.Binary))
    return timelines


def in_timeline_order(events: pl.LazyFrame, settings: TokenizerSettings) -> pl.LazyFrame:
    priorities = {prefix: at for at, prefix in enumerate(settings.prefix_order)}
    section = (
        pl.when(code == "BOS").then(0)
        .when(code == "EOS").then(3)
        .when(time.is_null()).then(1)
        .otherwise(2)
    )  # fmt: skip
    prefix = code.str.split("//").list.first()
    priority = prefix.replace_strict(priorities, default=len(priorities), return_dtype=pl.Int64)
    # The repeated spacer goes before the remainder's.
    repeats = [code != settings.spacer_words[-1]] if settings.repeat_spacers else []
    # Events that are spelled alike get different tokens only by falling back.
    spelling = [word, code] if settings.falls_back else [word]
    return events.sort(subject, section, time, priority, *repeats, *spelling, value)


def _with_hours_to_end_time(tokens: pl.LazyFrame, end_times: pl.LazyFrame) -> pl.LazyFrame:
    ends = end_times.select(ending=subject.cast(pl.String), end_time="end_time")
    left = _nanoseconds(pl.col("end_time")) - _nanoseconds(time)
    whole_seconds = (left.abs() // 10**9).cast(pl.Int64) * left.sign().cast(pl.Int64)
    return tokens.join(
        ends, left_on=subject.cast(pl.String), right_on="ending", how="left", maintain_order="left"
    ).with_columns(hours=whole_seconds / 3600)


def _nanoseconds(times: pl.Expr) -> pl.Expr:
    """Since 1970, in 128 bits: 64 hold only 292 years, less than a placeholder date can span."""
    seconds = times.dt.epoch("ms").cast(pl.Int128) // 1000
    return seconds * 10**9 + times.dt.nanosecond()


def _shuffle_key(subject_id: str | int) -> bytes:
    return hashlib.blake2b(str(subject_id).encode(), digest_size=8).digest()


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
    """Fixed edges, or values at evenly spaced ranks among the sorted ones."""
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


def get_pretokenized(events: pl.LazyFrame, settings: TokenizerSettings) -> pl.LazyFrame:
    """`to_tokenize` lists any broader codes, then the code, bin and text, joined or apart."""
    parts = pl.concat_list("code", "binned_value", "text_value").list.drop_nulls()
    words = pl.concat_list(parts.list.join("_")) if settings.fused else parts
    if settings.code_parts:
        broader = per_code(events, lambda codes: parts_of(codes, settings), pl.String)
        words = pl.concat_list(broader, words)
    return events.with_columns(to_tokenize=words)


def get_lookup(
    training: pl.LazyFrame, bins: Bins, settings: TokenizerSettings, parents: Parents
) -> pl.DataFrame:
    """`UNK` as token 0, then the words chosen from the common ones of training, in byte order."""
    seen = training.select(subject, word).explode("to_tokenize")
    if settings.fall_back_to_code:
        codes = training.filter(word.list.last() != code).select(subject, to_tokenize=code)
        seen = pl.concat([seen, codes])
    if parents:
        above = training.select(subject, to_tokenize=_ancestors(training, parents))
        seen = pl.concat([seen, above.filter(word.list.len() > 0).explode("to_tokenize")])
    counts = seen.group_by(word).agg(count=pl.len(), subjects=subject.n_unique()).collect()
    exempt = word.is_in(ENDS) | word.str.starts_with("CLCK//") | word.str.starts_with("TIME//")
    frequent = pl.col("count") >= settings.min_training_ct
    widespread = pl.col("subjects") >= settings.min_training_subjects
    common = counts.filter(word != "UNK", exempt | (frequent & widespread))
    chosen = choose_words(dict(common.select(word, "subjects").rows()), bins, settings)
    words = pl.DataFrame({"to_tokenize": chosen}).join(
        counts, on="to_tokenize", how="left", maintain_order="left"
    )
    unknown = pl.DataFrame({"to_tokenize": ["UNK"]})
    return pl.concat([unknown, words.fill_null(0)], how="diagonal").with_row_index("token")


def _ancestors(events: pl.LazyFrame, parents: Parents) -> pl.Expr:
    return per_code(events, lambda codes: [ancestors(each, parents) for each in codes], pl.String)


def add_tokens(
    events: pl.LazyFrame, lookup: pl.DataFrame, settings: TokenizerSettings, parents: Parents
) -> pl.LazyFrame:
    """`token` lists each event's tokens.

    If the word with its code is unknown, the bare code or the nearest known ancestor may stand in.
    """

    def token_of(words: pl.Expr) -> pl.Expr:
        known, tokens = lookup["to_tokenize"], lookup["token"]
        return words.replace_strict(known, tokens, default=0, return_dtype=pl.UInt32)

    tokens = word.list.eval(token_of(pl.element()))
    if settings.falls_back:
        after = pl.sum_horizontal(pl.col("binned_value", "text_value").is_not_null())
        own = word.list.len() - 1 - (0 if settings.fused else after)
        candidates = pl.concat_list(
            word.list.get(own),
            *([code] if settings.fall_back_to_code else []),
            *([_ancestors(events, parents)] if parents else []),
        )
        known = candidates.list.eval(token_of(pl.element())).list.filter(pl.element() != 0)
        first = known.list.first().fill_null(0)
        tokens = pl.concat_list(tokens.list.head(own), first, tokens.list.slice(own + 1))
    return events.with_columns(token=tokens)

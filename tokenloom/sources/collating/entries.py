"""Turning a batch of an entry's raw rows into events.

An `EntryPlan` reads what it needs to infer formats, once. Then `batch_to_events` depends only
on the plan and the batch, so batches can run in any order, on any thread or in another process.
"""

from collections.abc import Mapping

import polars as pl
import pyarrow as pa

from tokenloom.io.tables.dictionaries import ARROW_TYPE, Dictionary
from tokenloom.io.tables.reading import ROW, Batch, DecimalMark
from tokenloom.io.tables.times import TimeOptions, read_times
from tokenloom.io.tables.values import read_limits, text_series
from tokenloom.io.time_checks import BIRTH
from tokenloom.sources.budget import compacted
from tokenloom.sources.collating.findings import CODE, DESCRIPTION, RowCounts
from tokenloom.sources.collating.formats import (
    ColumnFormats,
    at_time_of_day,
    check_times,
    day_bounds,
    read_offsets,
    to_numbers,
)
from tokenloom.sources.collating.reference import END, START, SUBJECT, Subjects
from tokenloom.sources.collating.texts import (
    STANDARD_CODES,
    CodeNormalizer,
    TextNormalizer,
    encode_text,
    exact,
    exact_text,
    joined_parts,
)
from tokenloom.sources.collating.transforms import TableTransform, evaluating
from tokenloom.sources.config import CollationConfig, Entry

# Working columns, named so as not to clash with the table's own.
_TIME = "__time__"
_EARLIEST = "__earliest__"  # differs from _TIME where a date was moved to the end of its day
_ANCHOR = "__anchor__"  # the time that offsets count from
_KNOWN = "__known__"  # true if the subject is in the reference, and else null
_SUBJECT_INDEX = "__subject_index__"  # among the batch's distinct ids
_ORDER, _INDEX = "__order__", "__index__"

# The distinct values of some columns. In those columns, rows hold an index among them.
_Distinct = Mapping[str, pl.Series]


class EntryPlan:
    """All that is needed to turn an entry's rows into events. It can be pickled.

    Making one infers how the entry's numbers and times are written, which may read its table.
    """

    def __init__(
        self, config: CollationConfig, entry: Entry, transform: TableTransform, subjects: Subjects
    ) -> None:
        self.config, self.entry, self.transform = config, entry, transform
        spec, no_rows = transform.spec, transform.empty
        if transform.aggregates:
            no_rows = transform.plan_aggregation(no_rows)
        # An entry with a reference_key may name columns that only the reference has.
        from_reference = [name for name in spec.fields if name not in no_rows.columns]

        def own_column(field: str | None) -> str | None:
            """Name the column of the entry's own table that a field is read from, if any."""
            name = field and field not in from_reference and transform.before_aggregation(field)
            return name if name and name in transform.empty.columns else None

        def source(field: str | None) -> tuple[ColumnFormats, str] | None:
            """Give the formats of the table that a field is read from, and its column there."""
            if field in from_reference:
                return subjects.formats, subjects.column_name(field)
            return transform.source_of(name) if (name := own_column(field)) else None

        def decimal_mark(field: str | None) -> DecimalMark:
            formats, *names = source(field) or (transform.formats,)
            return formats.decimal_mark(names)

        def time_format(field: str | None) -> tuple[TimeOptions, str | None]:
            """Give how a field's times are read, and the zone whose midnights are its dates."""
            if not (found := source(field)):
                return spec.time_options, None
            (formats, name), own = found, own_column(field)
            options = transform.infer_time_options(own) if own else subjects.time_options(name)
            return options, formats.date_zone(name, options) if entry.ends_days else None

        self.number_mark = decimal_mark(entry.numeric_value)
        self.offset_mark = decimal_mark(entry.time if entry.offset_unit else None)
        self.time_options, self.date_zone = time_format(None if entry.offset_unit else entry.time)
        self.fallback_options, self.fallback_zone = time_format(entry.fallback_date)
        self.subject_lookup = subjects.lookup
        self.subject_columns = _subject_columns(config, entry, subjects, from_reference)
        is_text = transform.table.is_text  # Parquet's accents stay as stored, as cocoa leaves them
        self.codes = CodeNormalizer(is_text, entry.keep_case, entry.prefix)
        self.texts = TextNormalizer(is_text, entry.keep_case)
        # Groups are sorted by time, so aggregation gets that column as times and no longer as text.
        self.order_column = own_column(entry.time) if transform.aggregates else None
        if self.order_column:
            transform.plan_aggregation(_add_sort_key(self, transform.empty, RowCounts()))


def batch_to_events(plan: EntryPlan, raw: Batch, counts: RowCounts) -> pa.Table:
    """Turn raw rows into events, with text in dictionaries, and count each row that is dropped."""
    with evaluating(plan.transform.spec.label):
        events = _to_events(plan, plan.transform.prepare(raw, counts), counts)
        if plan.entry.hierarchy:  # whose ancestors are made from the raw rows
            examples = counts.examples.pop()
            rows = raw[ROW].search_sorted(examples[ROW])
            own = Batch.of(raw.columns[name].gather(rows) for name in plan.transform.raw_columns)
            counts.examples.append(examples.hstack(compacted(own.frame)))
        return events


def describe_rows(plan: EntryPlan, raw: Batch) -> pl.DataFrame:
    """Give the ROW, CODE and DESCRIPTION of raw rows, whether or not they pass the filter."""
    rows, distinct = _as_indices(plan, plan.transform.prepare(raw, RowCounts(), filtered=False))
    codes = _codes(plan, rows, distinct, RowCounts())
    return _described(plan, rows.hstack([codes.alias(CODE)]), distinct)


def batch_to_groups(plan: EntryPlan, raw: Batch, counts: RowCounts) -> pl.DataFrame:
    """Prepare raw rows for `groups_to_events`. They must wait, since a group may span batches."""
    with evaluating(plan.transform.spec.label):
        needed = {*plan.transform.aggregation_inputs, plan.order_column}
        prepared = plan.transform.prepare(raw, counts)
        rows = prepared.select(name for name in prepared.columns if name in needed)
        return _add_sort_key(plan, rows, counts)


def groups_to_events(plan: EntryPlan, rows: pl.DataFrame) -> tuple[pa.Table, RowCounts]:
    """Aggregate rows that make up whole groups, and turn each group into an event."""
    counts = RowCounts()
    with evaluating(plan.transform.spec.label):
        if plan.order_column:
            rows = rows.sort(_ORDER, maintain_order=True)
        return _to_events(plan, Batch.of(plan.transform.aggregate(rows, counts)), counts), counts


def _to_events(plan: EntryPlan, batch: Batch, counts: RowCounts) -> pa.Table:
    """Give each row its subject, code, time and values, in that order."""
    config, entry = plan.config, plan.entry
    rows, distinct = _as_indices(plan, batch)
    if entry.reference_key:
        rows = _join_by_key(plan, rows, distinct, counts)
    ids = _dictionary(rows, SUBJECT if entry.reference_key else config.subject_id, distinct)
    rows = rows.hstack([ids.indices.alias(_SUBJECT_INDEX)])
    if not entry.reference_key:
        rows = _join_by_id(plan, rows, ids.values, counts)
    rows = rows.hstack([_codes(plan, rows, distinct, counts).alias(CODE)])
    rows = counts.drop_nulls(rows, CODE, "no_code")
    if entry.time is None:
        time_type = pl.Datetime(config.default_time_unit, config.default_timezone)
        rows = rows.with_columns(pl.lit(None, time_type).alias(_TIME))
    else:
        rows = _add_times(plan, rows, entry.time, distinct, counts)
        rows = _drop_outside_limits(plan, rows, counts)
    if _KNOWN in rows.columns:
        unknown = rows[_KNOWN].is_null()
        counts.note_codes("subject_not_in_reference", config.subject_id, rows[CODE], unknown)
    if entry.describes_codes:
        counts.examples.append(_examples(plan, rows, distinct))

    events = {
        "subject_id": Dictionary(ids.values, rows[_SUBJECT_INDEX]).to_arrow(),
        "time": rows[_TIME].to_arrow(),
        "code": rows[CODE].to_arrow().cast(ARROW_TYPE),
        "numeric_value": pa.nulls(len(rows), pa.float32()),
        "text_value": pa.nulls(len(rows), ARROW_TYPE),
    }
    if name := entry.numeric_value:
        events["numeric_value"] = _numbers(plan, rows, name, distinct, counts).to_arrow()
    if name := entry.text_value:
        texts = plan.texts.normalize(_dictionary(rows, name, distinct, is_exact=False))
        events["text_value"] = texts.to_arrow().cast(ARROW_TYPE)
        if plan.transform.may_hold_na and name != entry.numeric_value:
            counts.note_na(name, _decoded(rows, name, distinct))
    return pa.table(events)


def _as_indices(plan: EntryPlan, batch: Batch) -> tuple[pl.DataFrame, _Distinct]:
    """Put the entry's fields in one frame, with indices in place of the values of dictionaries."""
    names = dict.fromkeys((*plan.transform.spec.fields, ROW))
    columns = [batch.columns[name] for name in names if name in batch.columns]
    distinct = {column.name: column.values for column in columns if isinstance(column, Dictionary)}
    indices = [c.indices.alias(c.name) if isinstance(c, Dictionary) else c for c in columns]
    return pl.DataFrame(indices), distinct


def _examples(plan: EntryPlan, rows: pl.DataFrame, distinct: _Distinct) -> pl.DataFrame:
    """Describe each code's first row, and its first row that has a description."""
    if plan.transform.aggregates:  # groups come in no order
        rows = rows.sort(ROW)
    kinds = rows[CODE].to_physical().cast(pl.UInt32) * 2
    if name := plan.entry.description:
        kinds += rows[name].is_null()
    return compacted(_described(plan, rows[kinds.arg_unique()], distinct))


def _described(plan: EntryPlan, rows: pl.DataFrame, distinct: _Distinct) -> pl.DataFrame:
    name = plan.entry.description
    texts = text_series(_decoded(rows, name, distinct)) if name else pl.lit(None, pl.String)
    # Accents are joined to their letters, so that a transfer report can match the words.
    texts = texts.str.normalize("NFC")
    return rows.select(ROW, pl.col(CODE).cast(pl.String), texts.alias(DESCRIPTION))


def _decoded(rows: pl.DataFrame, name: str, distinct: _Distinct) -> pl.Series:
    return distinct[name].gather(rows[name]) if name in distinct else rows[name]


def _dictionary(
    rows: pl.DataFrame, name: str, distinct: _Distinct, is_exact: bool = True
) -> Dictionary:
    if name in distinct:
        return Dictionary(distinct[name], rows[name])
    return encode_text(exact(rows[name]) if is_exact else rows[name])


def _join_by_id(
    plan: EntryPlan, rows: pl.DataFrame, ids: pl.Series, counts: RowCounts
) -> pl.DataFrame:
    """Add the subject's columns to each row. A subject that the reference lacks keeps its rows."""
    rows = counts.drop_nulls(rows, _SUBJECT_INDEX, "no_subject")
    found = plan.subject_columns[plan.subject_lookup.rows_of(ids)].drop(SUBJECT)
    if found.width == 1 and not found[_KNOWN].has_nulls():
        counts.matches[True] += len(rows)
        return rows
    rows = rows.hstack(found[rows[_SUBJECT_INDEX]])
    unknown = rows[_KNOWN].null_count()
    counts.matches.update({True: len(rows) - unknown, False: unknown})
    if unknown and plan.transform.may_hold_na:
        counts.note_na(plan.config.subject_id, ids.gather(rows[_SUBJECT_INDEX]))
    return rows


def _join_by_key(
    plan: EntryPlan, rows: pl.DataFrame, distinct: _Distinct, counts: RowCounts
) -> pl.DataFrame:
    """Repeat each row for every subject that has its `reference_key`, and drop it if none has."""
    keys = [_key(name) for name in plan.entry.reference_key]
    rows = rows.with_columns(
        exact_text(_decoded(rows, name, distinct)).alias(_key(name))
        for name in plan.entry.reference_key
    )
    joined = rows.with_row_index(_INDEX).join(
        plan.subject_columns, on=keys, how="left", maintain_order="left_right"
    )
    counts.added_by_joins += int((~joined[_INDEX].is_first_distinct()).sum())
    counts.matches.update({True: joined[_KNOWN].count(), False: joined[_KNOWN].null_count()})
    return counts.drop_nulls(joined, _KNOWN, "key_not_in_reference")


def _codes(
    plan: EntryPlan, rows: pl.DataFrame, distinct: _Distinct, counts: RowCounts
) -> pl.Series:
    """Make each row's code: `prefix//value` from the code column, or one fixed code for all."""
    entry, names = plan.entry, plan.entry.code_columns
    # The prefix MEDS_BIRTH or MEDS_DEATH is a whole code, as a literal_code is.
    stated = entry.literal_code or entry.prefix or ""
    fixed = STANDARD_CODES.get(stated.lower(), entry.literal_code)
    if names and not fixed:
        parts = [_dictionary(rows, name, distinct) for name in names]
        values = parts[0] if isinstance(entry.code, str) else joined_parts(parts)
        codes, counts.spellings = plan.codes.normalize_and_count(values)
        return codes
    codes = pl.repeat(fixed, len(rows), dtype=pl.Enum([fixed or ""]), eager=True)
    # Under a prefix that is a standard code, the column only says which rows count.
    if isinstance(name := entry.code, str):
        counts.note("code_not_used", name, rows[name].is_not_null())
        return codes.set(rows[name].is_null(), None)
    return codes


def _add_times(
    plan: EntryPlan, rows: pl.DataFrame, name: str, distinct: _Distinct, counts: RowCounts
) -> pl.DataFrame:
    """Parse the time column, and drop the rows that have no time."""
    if plan.entry.offset_unit:
        rows = counts.drop_nulls(rows, _ANCHOR, "no_time_to_count_from")
        offsets = _decoded(rows, name, distinct)
        parsed = read_offsets(offsets, plan.offset_mark, plan.entry.offset_unit, rows[_ANCHOR])
    else:
        values = distinct.get(name, rows[name])
        parsed = read_times(values, plan.time_options)
        if name in distinct:
            parsed = parsed.gather(rows[name])
        # A birth needs no time of day.
        if not (_has_births(rows) and (rows[CODE] == BIRTH).all()):
            counts.note_times(name, parsed, values.dtype)
    if parsed.unreadable.any():
        typed = pl.DataFrame([_decoded(rows, name, distinct), rows[ROW]])
        check_times(parsed.unreadable, typed, name, plan.transform.table, plan.entry)
    counts.note_codes("moved_out_of_skipped_hour", name, rows[CODE], parsed.moved)
    earliest = times = parsed.times
    if plan.entry.ends_days:
        earliest, times = day_bounds(times, plan.date_zone)
    rows = rows.hstack([times.alias(_TIME), earliest.alias(_EARLIEST)])
    rows = counts.drop(rows, parsed.unreadable, "bad_time")
    if plan.entry.fallback_date:
        rows = _fall_back_to_date(plan, rows, plan.entry.fallback_date, distinct, counts)
    return counts.drop_nulls(rows, _TIME, "no_time")


def _fall_back_to_date(
    plan: EntryPlan, rows: pl.DataFrame, name: str, distinct: _Distinct, counts: RowCounts
) -> pl.DataFrame:
    """Put each row whose time is missing, or only midnight, at the end of the date in `name`.

    A row that has a `fallback_time` stands at that time of day instead.
    """
    dates = read_times(distinct.get(name, rows[name]), plan.fallback_options)
    columns = [*day_bounds(dates.times, plan.fallback_zone), dates.unreadable]
    first, last, unreadable = (c.gather(rows[name]) if name in distinct else c for c in columns)
    times = rows[_TIME]
    unreadable = (unreadable & times.is_null()).fill_null(False)
    if unreadable.any():
        typed = pl.DataFrame([_decoded(rows, name, distinct), rows[ROW]])
        check_times(unreadable, typed, name, plan.transform.table, plan.entry)
    # Warehouses turn a date into its midnight in UTC, which is another hour in default_timezone.
    is_utc_midnight = times.to_physical() == first.dt.replace_time_zone(None).to_physical()
    is_date = first.is_not_null() & (times.is_null() | (times != rows[_EARLIEST]) | is_utc_midnight)
    if clock := plan.entry.fallback_time:
        clocks = _dictionary(rows, clock, distinct, is_exact=False)
        timed, is_unknown = at_time_of_day(first, clocks)
        counts.note("unreadable_time_of_day", clock, is_date & is_unknown)
        first, last = (timed.zip_with(timed.is_not_null(), each) for each in (first, last))
    rows = rows.with_columns(
        last.zip_with(is_date, times).alias(_TIME),
        first.zip_with(is_date, rows[_EARLIEST]).alias(_EARLIEST),
    )
    return counts.drop(rows, unreadable, "bad_time")


def _drop_outside_limits(plan: EntryPlan, rows: pl.DataFrame, counts: RowCounts) -> pl.DataFrame:
    """Drop the rows that are too early or too late for their subject.

    A date is inside the limits if any of its day is. A birth is never too early.
    """

    def unless_birth(early: pl.Series) -> pl.Series:
        return early & (rows[CODE] != BIRTH) if _has_births(rows) else early

    if plan.entry.reference_key:
        outside = unless_birth((rows[_TIME] < rows[START]).fill_null(True))
        if plan.config.reference.end_time is not None:
            outside |= (rows[_EARLIEST] > rows[END]).fill_null(False)  # a stay may be open
        rows = counts.drop(rows, outside, "outside_start_and_end")
    if (days := plan.config.max_lookback_days) is not None:
        early = unless_birth(_days_from(rows[_TIME], rows[START]) > days)
        rows = counts.drop(rows, early, "before_lookback")
    if (days := plan.config.max_lookahead_days) is not None:
        late = _days_from(rows[END], rows[_EARLIEST]) > days
        rows = counts.drop(rows, late, "after_lookahead")
    return rows


def _numbers(
    plan: EntryPlan, rows: pl.DataFrame, name: str, distinct: _Distinct, counts: RowCounts
) -> pl.Series:
    """Convert values to float32, and count those that are not finite numbers."""
    entry, values, codes = plan.entry, rows[name], rows[CODE]
    numbers, not_numbers = to_numbers(distinct.get(name, values), plan.number_mark)
    if name in distinct:
        numbers, not_numbers = (each.gather(rows[name]) for each in (numbers, not_numbers))
    if not_numbers.any():
        indices = not_numbers.arg_true()
        texts, own_codes = (
            _decoded(rows[indices], name, distinct).cast(pl.String),
            codes.gather(indices),
        )
        limits = read_limits(texts, plan.number_mark)
        is_limit = limits.is_not_null()
        if entry.comparators == "bound":
            numbers = numbers.scatter(indices, limits)
            counts.note_codes("read_as_bound", name, own_codes, is_limit)
        else:
            counts.note_codes("comparator", name, own_codes, is_limit)
        counts.note_codes("not_a_number", name, own_codes, numbers.gather(indices).is_null())
        is_na = (texts == "NA") & plan.transform.may_hold_na
        counts.note("na_text", name, is_na)
        is_lost = ~is_limit & ~is_na
        if entry.text_value:
            is_lost &= rows[entry.text_value].gather(indices).is_null()
        counts.note_codes("lost_text", name, own_codes, is_lost)
    numbers = numbers.cast(pl.Float32)
    if not (finite := numbers.is_finite()).all():
        counts.note_codes("not_finite", name, codes, ~finite)
        counts.note_codes("infinite", name, codes, numbers.is_infinite())
    return numbers


def _add_sort_key(plan: EntryPlan, rows: pl.DataFrame, counts: RowCounts) -> pl.DataFrame:
    """Add the column that sorts each group. Text times are parsed now, for `min` and the like."""
    name = plan.order_column
    if name is None:
        return rows
    if plan.entry.offset_unit:
        order, unreadable = to_numbers(rows[name], plan.offset_mark)
    else:
        parsed = read_times(rows[name], plan.time_options)
        order, unreadable = parsed.times, parsed.unreadable
    check_times(unreadable, rows, name, plan.transform.table, plan.entry)
    if rows.schema[name] == pl.String and not plan.entry.offset_unit:
        counts.note("moved_out_of_skipped_hour", name, parsed.moved)
        rows = rows.with_columns(order.alias(name))
    return counts.drop(rows.with_columns(order.alias(_ORDER)), unreadable, "bad_time")


def _subject_columns(
    config: CollationConfig, entry: Entry, subjects: Subjects, from_reference: list[str]
) -> pl.DataFrame:
    """Select what this entry's rows need from the reference, to be joined on by id or key."""
    anchors = subjects.bounds[START]
    if entry.offset_from and entry.offset_from == config.reference.end_time:
        anchors = subjects.bounds[END]
    elif entry.offset_from:
        anchors = subjects.times(entry.offset_from).times
    limits = (config.max_lookback_days, config.max_lookahead_days)
    is_limited = entry.reference_key or limits != (None, None)
    return subjects.bounds.select(
        SUBJECT,
        *([START, END] if is_limited else []),
        *([anchors.alias(_ANCHOR)] if entry.offset_unit else []),
        pl.lit(True).alias(_KNOWN),
        *(subjects.values(name) for name in from_reference),
        *(exact_text(subjects.values(key)).alias(_key(key)) for key in entry.reference_key),
    )


def _has_births(rows: pl.DataFrame) -> bool:
    codes = rows[CODE].dtype
    return isinstance(codes, pl.Enum) and (codes.categories == BIRTH).any()


def _key(name: str) -> str:
    return f"__key__{name}"


def _days_from(start: pl.Series, end: pl.Series) -> pl.Series:
    return (end.dt.epoch("us") - start.dt.epoch("us")) / 86_400_000_000

"""Loading the reference: one row for each subject, with the augmentation tables joined on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from tokenloom.io.columns import first_match
from tokenloom.io.spill import SpillStore
from tokenloom.io.tables.reading import ROW
from tokenloom.io.tables.times import ParsedTimes, TimeOptions, read_times
from tokenloom.sources.budget import within_budget
from tokenloom.sources.collating.findings import RowCounts
from tokenloom.sources.collating.formats import (
    ColumnFormats,
    DerivedTable,
    check_times,
    read_offsets,
)
from tokenloom.sources.collating.joins import MOST_MATCHES
from tokenloom.sources.collating.texts import TextIndex, exact_text
from tokenloom.sources.collating.transforms import TableTransform, evaluating, transformed_batches
from tokenloom.sources.config import Augmentation, CollationConfig
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

SUBJECT, START, END = "__subject__", "__start__", "__end__"


@dataclass(frozen=True)
class Subjects:
    """The reference's rows, one for each subject, with the augmentation tables joined on."""

    rows: pl.DataFrame
    bounds: pl.DataFrame  # SUBJECT, START and END for each of `rows`
    formats: ColumnFormats
    stated_time_options: TimeOptions
    counts: RowCounts

    @cached_property
    def lookup(self) -> TextIndex:
        return TextIndex(self.bounds[SUBJECT])

    def column_name(self, name: str) -> str:
        return first_match(name, self.rows.columns) or name

    def values(self, name: str) -> pl.Series:
        return self.rows[self.column_name(name)].alias(name)

    def time_options(self, name: str) -> TimeOptions:
        return self.formats.time(self.column_name(name), self.stated_time_options)

    def times(self, name: str) -> ParsedTimes:
        return read_times(self.values(name), self.time_options(name))


def read_in_memory(
    transform: TableTransform, counts: RowCounts, store: SpillStore, compute: Compute
) -> pl.DataFrame:
    """Read and transform a whole table. Only what aggregation leaves has to fit in memory."""
    what = f"{transform.spec.label}: the reference's rows, and those joined to them,"
    remedy = "reduce the table with filter_expr or agg_expr"
    with evaluating(transform.spec.label):
        frames = transformed_batches(transform, counts, store, compute)
        held = list(within_budget(frames, compute.memory, what, remedy))
    return pl.concat(held).sort(ROW)


def augment(
    rows: pl.DataFrame, transform: TableTransform, other: pl.DataFrame, counts: RowCounts
) -> pl.DataFrame:
    """Left-join an augmentation table's rows onto the reference's, checking its `validation`."""
    settings = transform.spec.settings
    assert isinstance(settings, Augmentation)
    own_keys = [first_match(name, rows.columns) or name for name in settings.left_names]
    left, right = (
        pl.DataFrame({str(index): exact_text(frame[name]) for index, name in enumerate(names)})
        for frame, names in ((rows, own_keys), (other, settings.key))
    )
    # A validation such as "m:1" has the reference's side first, and the table's last.
    for side, keys, frame in ((0, left, rows), (-1, right, other)):
        repeated = (
            keys.is_duplicated() & keys.select(pl.all_horizontal(pl.all().is_not_null()))[:, 0]
        )
        if settings.validation[side] == "1" and repeated.any():
            first = repeated.arg_true()[0]
            where = transform.table.locate(frame[ROW][first]) if side else "The reference"
            raise TokenloomError(
                f"{where}: the key {', '.join(settings.key)} is repeated, which validation "
                f'"{settings.validation}" of {transform.spec.label} forbids. Remove the '
                "repeats, or merge them with agg_expr.",
                private=f"The key is {', '.join(keys.row(first))}.",
            )
    if settings.validation == "m:m":
        _refuse_too_many_matches(left, right, settings.table)
    pairs = left.with_row_index("left").join(
        right.with_row_index("right"), on=left.columns, how="left", maintain_order="left_right"
    )
    counts.added_by_joins += int((~pairs["left"].is_first_distinct()).sum())
    unmatched, key = pairs["right"].is_null(), f"{settings.table}.{', '.join(settings.key)}"
    counts.note("no_match", key, unmatched)
    if unmatched.all() and len(other):
        counts.note("nothing_joined", key, unmatched)
    own_key_names = {transform.inputs.get(name, name) for name in settings.key}
    added = {
        settings.column_prefix + name: name
        for name in other.columns
        if name not in {ROW, *settings.key, *own_key_names}
    }
    # Under its own name too where only the case differs, as cocoa tells "AGE" from "age".
    renamed = {
        f"{name}_right": own for name, own in added.items() if first_match(name, rows.columns)
    }
    renamed |= {name: own for name, own in added.items() if name not in rows.columns}
    with evaluating(transform.spec.label):
        gathered = [other[own].gather(pairs["right"]).alias(new) for new, own in renamed.items()]
        return rows[pairs["left"]].hstack(gathered)


def find_subjects(
    config: CollationConfig, transform: TableTransform, rows: pl.DataFrame, counts: RowCounts
) -> Subjects:
    """Check that the joined rows are one for each subject, and parse their starts and ends."""
    id_column = first_match(config.subject_id, rows.columns) or config.subject_id
    rows = counts.drop(rows, exact_text(rows[id_column]).is_null(), "no_subject")
    ids = exact_text(rows[id_column])
    _refuse_repeats(ids, rows, transform)
    formats = ColumnFormats(DerivedTable.of_frame(transform.table, rows))
    # Its bounds have only the ids until the starts and ends are parsed, below.
    subjects = Subjects(rows, ids.to_frame(SUBJECT), formats, transform.spec.time_options, counts)

    reference = config.reference
    for name in filter(None, dict.fromkeys([config.subject_id, config.group_id])):
        values = subjects.values(name)
        exact_text(values)  # which refuses rounded ids
        if transform.may_hold_na:
            counts.note_na(name, values)
    start = _read_bound(subjects, config, reference.start_time, None)
    end = start.clear(len(start))
    if reference.end_time:
        end = _read_bound(subjects, config, reference.end_time, start)
        counts.note("ends_before_start", reference.end_time, end < start)
    counts.kept += len(rows)
    return replace(subjects, bounds=pl.DataFrame({SUBJECT: ids, START: start, END: end}))


def _read_bound(
    subjects: Subjects, config: CollationConfig, name: str, start: pl.Series | None
) -> pl.Series:
    """Parse the start or end column. Given `start`, an end may be an offset from it."""
    own = subjects.column_name(name)
    if start is not None and config.reference.offset_unit:
        mark = subjects.formats.decimal_mark([own])
        parsed = read_offsets(subjects.rows[own], mark, config.reference.offset_unit, start)
    else:
        parsed = subjects.times(own)
        subjects.counts.note_times(name, parsed, subjects.rows[own].dtype)
    check_times(parsed.unreadable, subjects.rows, own, subjects.formats.table, config.reference)
    subjects.counts.note("unreadable_bound", name, parsed.unreadable)
    subjects.counts.note("moved_out_of_skipped_hour", name, parsed.moved)
    return parsed.times


def _refuse_too_many_matches(left: pl.DataFrame, right: pl.DataFrame, table: str) -> None:
    """Count the rows that joining these keys would make, before it takes their memory."""
    ours, theirs = (keys.group_by(left.columns).len() for keys in (left, right))
    sizes = ours.join(theirs, on=left.columns)
    rows = int((sizes["len"].cast(pl.Int64) * sizes["len_right"]).sum())
    if rows > max(MOST_MATCHES, len(left) + len(right)):
        raise TokenloomError(
            f'The join to "{table}" would make {rows:,} rows of the reference, more than the limit '
            f"of {MOST_MATCHES:,}. Check its key, or merge its rows with agg_expr."
        )


def _refuse_repeats(ids: pl.Series, rows: pl.DataFrame, transform: TableTransform) -> None:
    if ids.n_unique() == len(ids):
        return
    second = (~ids.is_first_distinct()).arg_true()[0]
    numbers: Sequence[int] = rows[ROW].filter(ids == ids[second]).head(2).to_list()
    cause = (
        f"repeats the subject of {transform.table.locate(numbers[0])}"
        if numbers[0] != numbers[1]
        else "matches several rows of an augmentation table"
    )
    raise TokenloomError(
        f"{transform.table.locate(numbers[1])} {cause}. The reference needs one row per subject: "
        "remove the repeats, or merge them with agg_expr.",
        private=f'The subject is "{ids[second]}".',
    )

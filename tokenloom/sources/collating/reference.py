"""The reference: one row per subject, with the augmentation tables joined on, held in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from tokenloom.io.columns import first_match
from tokenloom.io.tables.reading import ROW
from tokenloom.io.tables.times import ParsedTimes, TimeOptions, read_times
from tokenloom.sources.budget import batch_rows, fitting
from tokenloom.sources.collating.buckets import Buckets
from tokenloom.sources.collating.findings import Tally
from tokenloom.sources.collating.formats import (
    DerivedTable,
    Spelling,
    check_readable,
    read_offsets,
)
from tokenloom.sources.collating.texts import text_of
from tokenloom.sources.collating.transforms import Shape, evaluating, whole
from tokenloom.sources.config import Augmentation, CollationConfig
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

SUBJECT, START, END = "__subject__", "__start__", "__end__"


@dataclass(frozen=True)
class Subjects:
    """`bounds` holds SUBJECT, START and END for each row of `rows`."""

    rows: pl.DataFrame
    bounds: pl.DataFrame
    spelling: Spelling
    reading: TimeOptions
    tally: Tally

    def values(self, name: str) -> pl.Series:
        return self.rows[first_match(name, self.rows.columns) or name].alias(name)

    def places(self, ids: pl.Series) -> pl.Series:
        """The row of each id, or null. A join would hash all subjects again for every batch."""
        order, known = self._in_order
        if known.is_empty():
            return order.clear(len(ids))
        found = known.search_sorted(ids).clip(upper_bound=len(known) - 1)
        return order.gather(found).set(known.gather(found) != ids, None)

    @cached_property
    def _in_order(self) -> tuple[pl.Series, pl.Series]:
        order = self.bounds[SUBJECT].arg_sort()
        return order, self.bounds[SUBJECT].gather(order)

    def times(self, name: str) -> ParsedTimes:
        reading = self.spelling.time(first_match(name, self.rows.columns) or name, self.reading)
        return read_times(self.values(name), reading)


def read_whole(shape: Shape, tally: Tally, scratch: Path, compute: Compute) -> pl.DataFrame:
    """A table's shaped rows. Only what aggregation leaves of it has to fit in memory."""
    what = f"{shape.use.label}: the reference's rows, and those joined to them,"
    with evaluating(shape.use.label):
        shaped = _shaped(shape, tally, scratch, compute)
        held = list(fitting(shaped, compute, what, "reduce the table with filter_expr or agg_expr"))
    return pl.concat(held).sort(ROW)


def _shaped(shape: Shape, tally: Tally, scratch: Path, compute: Compute) -> Iterator[pl.DataFrame]:
    columns = list(shape.inputs.values())
    batches = shape.table.batches(columns, batch_rows(compute))
    frames: Iterable[pl.DataFrame] = (tally.count_batch(batch, columns) for batch in batches)
    if not shape.row_wise:
        frames = whole(frames, shape.use.label, compute)
    prepared = (shape.prepare(frame, tally) for frame in frames)
    if not shape.aggregates:
        yield shape.empty
        yield from prepared
        return
    groups = Buckets(shape.use.label, shape.use.group_key, scratch, compute)
    for rows in prepared:
        groups.add(rows)
    shape.plan_aggregation(shape.empty.schema)
    yield shape.aggregate(shape.empty, tally)
    yield from (shape.aggregate(rows, tally) for rows in groups.drain())


def augment(rows: pl.DataFrame, shape: Shape, more: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    settings = shape.use.settings
    assert isinstance(settings, Augmentation)
    own_keys = [first_match(name, rows.columns) or name for name in settings.key]
    left = pl.DataFrame({str(at): text_of(rows[name]) for at, name in enumerate(own_keys)})
    right = pl.DataFrame({str(at): text_of(more[name]) for at, name in enumerate(settings.key)})
    for side, keys, frame in ((0, left, rows), (-1, right, more)):
        repeated = (
            keys.is_duplicated() & keys.select(pl.all_horizontal(pl.all().is_not_null()))[:, 0]
        )
        if settings.validation[side] == "1" and repeated.any():
            first = repeated.arg_true()[0]
            place = shape.table.locate(frame[ROW][first]) if side else "The reference"
            raise TokenloomError(
                f"{place}: the key {', '.join(settings.key)} is repeated, which validation "
                f'"{settings.validation}" of {shape.use.label} forbids. Remove the repeats, or '
                "merge them with agg_expr.",
                private=f"The key is {', '.join(keys.row(first))}.",
            )
    pairs = left.with_row_index("left").join(
        right.with_row_index("right"), on=left.columns, how="left", maintain_order="left_right"
    )
    tally.added_by_joins += int((~pairs["left"].is_first_distinct()).sum())
    unmatched, key = pairs["right"].is_null(), f"{settings.table}.{', '.join(settings.key)}"
    tally.note("no_match", key, unmatched)
    if unmatched.all() and len(more):
        tally.note("nothing_joined", key, unmatched)
    keys_as_spelled = {shape.inputs.get(name, name) for name in settings.key}
    added = [name for name in more.columns if name not in {ROW, *settings.key, *keys_as_spelled}]
    # Under its own name too where only the case differs, as cocoa tells "AGE" from "age".
    renamed = {f"{name}_right": name for name in added if first_match(name, rows.columns)}
    renamed |= {name: name for name in added if name not in rows.columns}
    with evaluating(shape.use.label):
        gathered = [more[own].gather(pairs["right"]).alias(new) for new, own in renamed.items()]
        return rows[pairs["left"]].hstack(gathered)


def find_subjects(
    config: CollationConfig, shape: Shape, rows: pl.DataFrame, tally: Tally
) -> Subjects:
    """The joined rows, checked to be one per subject, with their start and end times."""
    id_column = first_match(config.subject_id, rows.columns) or config.subject_id
    rows = tally.drop(rows, text_of(rows[id_column]).is_null(), "no_subject")
    ids = text_of(rows[id_column])
    _refuse_repeats(ids, rows, shape)
    spelling = Spelling(DerivedTable.of_frame(shape.table, rows))
    subjects = Subjects(rows, ids.to_frame(SUBJECT), spelling, shape.use.reading, tally)

    reference = config.reference
    for name in filter(None, dict.fromkeys([config.subject_id, config.group_id])):
        values = subjects.values(name)
        text_of(values)  # which refuses rounded ids
        if shape.may_hold_na:
            tally.note_na(name, values)
    start = _bound(subjects, config, reference.start_time, None)
    end = start.clear(len(start))
    if reference.end_time:
        end = _bound(subjects, config, reference.end_time, start)
        tally.note("ends_before_start", reference.end_time, end < start)
    tally.kept += len(rows)
    bounds = pl.DataFrame({SUBJECT: ids, START: start, END: end})
    return Subjects(rows, bounds, spelling, shape.use.reading, tally)


def _bound(
    subjects: Subjects, config: CollationConfig, name: str, start: pl.Series | None
) -> pl.Series:
    own = first_match(name, subjects.rows.columns) or name
    if start is not None and config.reference.offset_unit:
        mark = subjects.spelling.decimal_mark([own])
        read = read_offsets(subjects.rows[own], mark, config.reference.offset_unit, start)
    else:
        read = subjects.times(own)
        subjects.tally.note_times(name, read, subjects.rows[own].dtype)
    check_readable(read.unreadable, subjects.rows, own, subjects.spelling.table, config.reference)
    subjects.tally.note("unreadable_bound", name, read.unreadable)
    subjects.tally.note("moved_out_of_skipped_hour", name, read.moved)
    return read.times


def _refuse_repeats(ids: pl.Series, rows: pl.DataFrame, shape: Shape) -> None:
    if ids.n_unique() == len(ids):
        return
    second = (~ids.is_first_distinct()).arg_true()[0]
    places: Sequence[int] = rows[ROW].filter(ids == ids[second]).head(2).to_list()
    cause = (
        f"repeats the subject of {shape.table.locate(places[0])}"
        if places[0] != places[1]
        else "matches several rows of an augmentation table"
    )
    raise TokenloomError(
        f"{shape.table.locate(places[1])} {cause}. The reference needs one row per subject: "
        "remove the repeats, or merge them with agg_expr.",
        private=f'The subject is "{ids[second]}".',
    )

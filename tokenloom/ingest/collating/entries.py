"""One entry: from a table's shaped rows to events."""

import polars as pl

from tokenloom.ingest.collating.derived import resolve
from tokenloom.ingest.collating.reference import END, START, SUBJECT, Subjects
from tokenloom.ingest.collating.shaping import Shape, evaluating
from tokenloom.ingest.collating.spelling import numbers_in
from tokenloom.ingest.collating.tally import Tally
from tokenloom.ingest.collating.texts import code_speller, stretches, text_of, text_speller
from tokenloom.ingest.collating.timing import check_readable, end_of_day_for_dates, read_offsets
from tokenloom.ingest.config import CollationConfig, Entry
from tokenloom.tables.reading import ROW, DecimalMark
from tokenloom.tables.times import ReadTimes, TimeReading, read_times

_ANCHOR, _ORDER, _CODE, _TIME = "__anchor__", "__order__", "__code__", "__time__"
_KNOWN, _PLACE = "__known__", "__place__"


class EntryReader:
    """Building one settles how its numbers and times are spelled. Threads may share it."""

    def __init__(self, config: CollationConfig, entry: Entry, shape: Shape, subjects: Subjects):
        self.config, self.entry, self.shape, self.subjects = config, entry, shape, subjects
        self._time_type = pl.Datetime(config.default_time_unit, config.default_timezone)
        shaped = shape.empty
        self._order_column = None
        if shape.aggregates:
            shape.plan_aggregation(shaped.schema)
            with evaluating(shape.use.label):
                shaped = shape.aggregate(shaped, Tally(""))
        self._borrowed = [name for name in shape.use.fields if name not in shaped.columns]
        self._number_mark = self._decimal_mark(entry.numeric_value)
        self._offset_mark = self._decimal_mark(entry.time if entry.offset_unit else None)
        self._reading = self._time_reading()
        self._bounds = self._subject_table()
        compose = shape.table.is_text  # Parquet values are taken as stored, as cocoa takes them
        self._codes, self._texts = code_speller(entry.prefix, compose), text_speller(compose)
        if shape.aggregates and (own := self._prepared_name(entry.time)):
            self._order_column = own
            shape.plan_aggregation(self._ordered(shape.empty, Tally("")).schema)

    def read(self, raw: pl.DataFrame) -> tuple[pl.DataFrame, Tally]:
        """Events, or for an entry that aggregates, the rows to give to `read_groups`."""
        tally = Tally("")
        with evaluating(self.shape.use.label):
            rows = self.shape.prepare(raw, tally)
            finish = self._ordered if self.shape.aggregates else self._events
            return finish(rows, tally), tally

    def read_groups(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, Tally]:
        tally = Tally("")
        with evaluating(self.shape.use.label):
            if self._order_column:
                rows = rows.sort(_ORDER, maintain_order=True)
            return self._events(self.shape.aggregate(rows, tally), tally), tally

    def _prepared_name(self, name: str | None) -> str | None:
        """The column before aggregation that a field comes from, if it is this table's."""
        own = name and name not in self._borrowed and self.shape.before_aggregation(name)
        return own if own and own in self.shape.empty.columns else None

    def _decimal_mark(self, name: str | None) -> DecimalMark:
        if name in self._borrowed:
            own = resolve(name, self.subjects.rows.columns)
            return self.subjects.spelling.decimal_mark([own] if own else [])
        own = self._prepared_name(name)
        return self.shape.decimal_mark([own] if own else [])

    def _time_reading(self) -> TimeReading:
        name = None if self.entry.offset_unit else self.entry.time
        if name in self._borrowed:
            own = resolve(name, self.subjects.rows.columns) or name
            return self.subjects.spelling.time(own, self.subjects.reading)
        prepared = self._prepared_name(name)
        return self.shape.time_reading(prepared) if prepared else self.shape.use.reading

    def _subject_table(self) -> pl.DataFrame:
        """What each event needs to know about its subject, and the keys to find it by."""
        entry, subjects = self.entry, self.subjects
        anchors = subjects.bounds[START]
        if entry.offset_from and entry.offset_from == self.config.reference.end_time:
            anchors = subjects.bounds[END]
        elif entry.offset_from:
            anchors = subjects.times(entry.offset_from).times
        limits = (self.config.max_lookback_days, self.config.max_lookahead_days)
        is_limited = entry.reference_key or limits != (None, None)
        return subjects.bounds.select(
            SUBJECT,
            *([START, END] if is_limited else []),
            *([anchors.alias(_ANCHOR)] if entry.offset_unit else []),
            pl.lit(True).alias(_KNOWN),
            *(subjects.values(name) for name in self._borrowed),
            *(text_of(subjects.values(key)).alias(_key(key)) for key in entry.reference_key),
        )

    def _ordered(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        """With a column to sort each group by. Text times are read now, for `min` and the like."""
        name = self._order_column
        if name is None:
            return rows
        if self.entry.offset_unit:
            order, unreadable = numbers_in(rows[name], self._offset_mark)
        else:
            read = read_times(rows[name], self._reading)
            order, unreadable = read.times, read.unreadable
        check_readable(unreadable, rows, name, self.shape.table, self.entry)
        if rows.schema[name] == pl.String and not self.entry.offset_unit:
            tally.note("moved_out_of_skipped_hour", name, read.moved)
            rows = rows.with_columns(order.alias(name))
        return tally.drop(rows.with_columns(order.alias(_ORDER)), unreadable, "bad_time")

    def _events(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        entry = self.entry
        rows = rows[[name for name in (*self.shape.use.fields, ROW) if name in rows.columns]]
        rows = self._by_key(rows, tally) if entry.reference_key else self._by_subject(rows, tally)
        rows = rows.hstack([self._codes_of(rows).alias(_CODE)])
        rows = tally.drop(rows, rows[_CODE].is_null(), "no_code")
        if entry.time is None:
            rows = rows.with_columns(pl.lit(None, self._time_type).alias(_TIME))
        else:
            rows = self._within_limits(self._timed(rows, entry.time, tally), tally)
        tally.note_codes("subject_not_in_reference", rows[_CODE], rows[_KNOWN].is_null())

        numbers = pl.Series(dtype=pl.Float32).clear(len(rows))
        texts = pl.Series(dtype=pl.Enum([])).clear(len(rows))
        if entry.numeric_value:
            numbers, not_numbers = numbers_in(rows[entry.numeric_value], self._number_mark)
            tally.note_codes("not_a_number", rows[_CODE], not_numbers)
            numbers = numbers.cast(pl.Float32)
            tally.note_codes("not_finite", rows[_CODE], ~numbers.is_finite())
        if entry.text_value:
            texts = self._texts.spell(rows[entry.text_value])
        return pl.DataFrame(
            {
                "subject_id": rows[SUBJECT],
                "time": rows[_TIME],
                "code": rows[_CODE],
                "numeric_value": numbers,
                "text_value": texts,
            }
        )

    def _codes_of(self, rows: pl.DataFrame) -> pl.Series:
        if self.entry.code:
            return self._codes.spell(rows[self.entry.code])
        code = self.entry.literal_code or ""
        return pl.repeat(code, len(rows), dtype=pl.Enum([code]), eager=True)

    def _by_subject(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        rows = rows.hstack([text_of(rows[self.config.subject_id]).alias(SUBJECT)])
        rows = tally.drop(rows, rows[SUBJECT].is_null(), "no_subject")
        # A subject's rows mostly lie together, so look up each stretch and not each row.
        ids, stretch = stretches(rows[SUBJECT])
        found = self._bounds[self.subjects.places(ids)].drop(SUBJECT)
        if found.columns == [_KNOWN] and not found[_KNOWN].has_nulls():
            return rows.with_columns(pl.lit(True).alias(_KNOWN))
        return rows.hstack(found[stretch])

    def _by_key(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        """One row for each subject that has the row's key."""
        keys = [_key(name) for name in self.entry.reference_key]
        rows = rows.with_columns(text_of(rows[n]).alias(_key(n)) for n in self.entry.reference_key)
        joined = rows.with_row_index(_PLACE).join(
            self._bounds, on=keys, how="left", maintain_order="left_right"
        )
        tally.added_by_joins += int((~joined[_PLACE].is_first_distinct()).sum())
        return tally.drop(joined, joined[_KNOWN].is_null(), "key_not_in_reference")

    def _timed(self, rows: pl.DataFrame, name: str, tally: Tally) -> pl.DataFrame:
        read: ReadTimes
        if self.entry.offset_unit:
            rows = tally.drop(rows, rows[_ANCHOR].is_null(), "no_time_to_count_from")
            read = read_offsets(
                rows[name], self._offset_mark, self.entry.offset_unit, rows[_ANCHOR]
            )
        else:
            read = read_times(rows[name], self._reading)
        check_readable(read.unreadable, rows, name, self.shape.table, self.entry)
        tally.note_codes("moved_out_of_skipped_hour", rows[_CODE], read.moved)
        times = end_of_day_for_dates(read.times) if self.entry.fix_date_to_time else read.times
        rows = tally.drop(rows.hstack([times.alias(_TIME)]), read.unreadable, "bad_time")
        return tally.drop(rows, rows[_TIME].is_null(), "no_time")

    def _within_limits(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        if self.entry.reference_key:
            inside = (rows[_TIME] >= rows[START]) & (rows[_TIME] <= rows[END])
            if self.config.reference.end_time is None:
                inside = rows[_TIME] >= rows[START]
            rows = tally.drop(rows, ~inside.fill_null(False), "outside_start_and_end")
        if (days := self.config.max_lookback_days) is not None:
            rows = tally.drop(rows, _days_from(rows[_TIME], rows[START]) > days, "before_lookback")
        if (days := self.config.max_lookahead_days) is not None:
            rows = tally.drop(rows, _days_from(rows[END], rows[_TIME]) > days, "after_lookahead")
        return rows


def _key(name: str) -> str:
    return f"__key__{name}"


def _days_from(start: pl.Series, end: pl.Series) -> pl.Series:
    return (end.dt.epoch("us") - start.dt.epoch("us")) / 86_400_000_000

"""One entry: from a table's shaped rows to events."""

import polars as pl

from tokenloom.io.columns import first_match
from tokenloom.io.tables.reading import ROW, DecimalMark
from tokenloom.io.tables.times import ParsedTimes, TimeOptions, read_times
from tokenloom.io.tables.values import read_limits
from tokenloom.io.time_checks import BIRTH
from tokenloom.sources.collating.findings import Tally
from tokenloom.sources.collating.formats import (
    check_readable,
    numbers_in,
    read_offsets,
    whole_days,
)
from tokenloom.sources.collating.reference import END, START, SUBJECT, Subjects
from tokenloom.sources.collating.texts import (
    STANDARD_CODES,
    code_speller,
    stretches,
    text_of,
    text_speller,
)
from tokenloom.sources.collating.transforms import Shape, evaluating
from tokenloom.sources.config import CollationConfig, Entry

_ANCHOR, _ORDER, _CODE, _TIME = "__anchor__", "__order__", "__code__", "__time__"
_KNOWN, _PLACE, _EARLIEST = "__known__", "__place__", "__earliest__"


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
        self._codes = code_speller(entry.prefix, compose, entry.keep_case)
        self._texts = text_speller(compose, entry.keep_case)
        whole = entry.literal_code or entry.prefix or ""
        self._literal_code = STANDARD_CODES.get(whole.lower(), entry.literal_code)
        self._date_zone = self._find_date_zone()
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
            own = first_match(name, self.subjects.rows.columns)
            return self.subjects.spelling.decimal_mark([own] if own else [])
        own = self._prepared_name(name)
        return self.shape.decimal_mark([own] if own else [])

    def _time_reading(self) -> TimeOptions:
        name = None if self.entry.offset_unit else self.entry.time
        if name in self._borrowed:
            own = first_match(name, self.subjects.rows.columns) or name
            return self.subjects.spelling.time(own, self.subjects.reading)
        prepared = self._prepared_name(name)
        return self.shape.time_reading(prepared) if prepared else self.shape.use.reading

    def _find_date_zone(self) -> str | None:
        """The zone whose midnights stand for the dates that `fix_date_to_time` is to move."""
        name = self.entry.time
        if not (name and self.entry.fix_date_to_time) or self.entry.offset_unit:
            return None
        if name in self._borrowed:
            own = first_match(name, self.subjects.rows.columns) or name
            return self.subjects.spelling.date_zone(own, self._reading)
        prepared = self._prepared_name(name)
        return self.shape.date_zone(prepared, self._reading) if prepared else None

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
        rows = rows.hstack([self._codes_of(rows, tally).alias(_CODE)])
        rows = tally.drop(rows, rows[_CODE].is_null(), "no_code")
        if entry.time is None:
            rows = rows.with_columns(pl.lit(None, self._time_type).alias(_TIME))
        else:
            rows = self._within_limits(self._timed(rows, entry.time, tally), tally)
        unknown = rows[_KNOWN].is_null()
        tally.note_codes("subject_not_in_reference", self.config.subject_id, rows[_CODE], unknown)

        numbers = pl.Series(dtype=pl.Float32).clear(len(rows))
        texts = pl.Series(dtype=pl.Enum([])).clear(len(rows))
        if entry.numeric_value:
            numbers = self._numbers(rows[entry.numeric_value], rows[_CODE], tally)
        if entry.text_value:
            texts = self._texts.spell(rows[entry.text_value])
            if self.shape.may_hold_na and entry.text_value != entry.numeric_value:
                tally.note_na(entry.text_value, rows[entry.text_value])
        return pl.DataFrame(
            {
                "subject_id": rows[SUBJECT],
                "time": rows[_TIME],
                "code": rows[_CODE],
                "numeric_value": numbers,
                "text_value": texts,
            }
        )

    def _codes_of(self, rows: pl.DataFrame, tally: Tally) -> pl.Series:
        name, code = self.entry.code, self._literal_code
        if name and not code:
            codes, tally.spellings = self._codes.spell_codes(rows[name])
            return codes
        codes = pl.repeat(code, len(rows), dtype=pl.Enum([code or ""]), eager=True)
        if name:  # under a prefix that is a standard code, the column only says which rows count
            tally.note("code_not_used", name, rows[name].is_not_null())
            return codes.set(rows[name].is_null(), None)
        return codes

    def _numbers(self, values: pl.Series, codes: pl.Series, tally: Tally) -> pl.Series:
        entry, name = self.entry, values.name
        numbers, not_numbers = numbers_in(values, self._number_mark)
        if not_numbers.any():
            at = not_numbers.arg_true()
            texts, own_codes = values.gather(at).cast(pl.String), codes.gather(at)
            limits = read_limits(texts, self._number_mark)
            is_limit = limits.is_not_null()
            if entry.comparators == "bound":
                numbers = numbers.scatter(at, limits)
                tally.note_codes("read_as_bound", name, own_codes, is_limit)
            else:
                tally.note_codes("comparator", name, own_codes, is_limit)
            tally.note_codes("not_a_number", name, own_codes, numbers.gather(at).is_null())
            is_na = (texts == "NA") & self.shape.may_hold_na
            tally.note("na_text", name, is_na)
            if not entry.text_value:
                tally.note_codes("lost_text", name, own_codes, ~is_limit & ~is_na)
        numbers = numbers.cast(pl.Float32)
        if not (finite := numbers.is_finite()).all():
            tally.note_codes("not_finite", name, codes, ~finite)
            tally.note_codes("infinite", name, codes, numbers.is_infinite())
        return numbers

    def _by_subject(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        rows = rows.hstack([text_of(rows[self.config.subject_id]).alias(SUBJECT)])
        rows = tally.drop(rows, rows[SUBJECT].is_null(), "no_subject")
        # A subject's rows mostly lie together, so look up each stretch and not each row.
        ids, stretch = stretches(rows[SUBJECT])
        found = self._bounds[self.subjects.places(ids)].drop(SUBJECT)
        unknown = found[_KNOWN].gather(stretch).null_count() if found[_KNOWN].has_nulls() else 0
        tally.matches.update({True: len(rows) - unknown, False: unknown})
        if unknown and self.shape.may_hold_na:
            tally.note_na(self.config.subject_id, rows[SUBJECT])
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
        tally.matches.update({True: joined[_KNOWN].count(), False: joined[_KNOWN].null_count()})
        return tally.drop(joined, joined[_KNOWN].is_null(), "key_not_in_reference")

    def _timed(self, rows: pl.DataFrame, name: str, tally: Tally) -> pl.DataFrame:
        read: ParsedTimes
        if self.entry.offset_unit:
            rows = tally.drop(rows, rows[_ANCHOR].is_null(), "no_time_to_count_from")
            read = read_offsets(
                rows[name], self._offset_mark, self.entry.offset_unit, rows[_ANCHOR]
            )
        else:
            read = read_times(rows[name], self._reading)
            # A birth needs no time of day.
            if not (_has_births(rows) and (rows[_CODE] == BIRTH).all()):
                tally.note_times(name, read, rows[name].dtype)
        check_readable(read.unreadable, rows, name, self.shape.table, self.entry)
        tally.note_codes("moved_out_of_skipped_hour", name, rows[_CODE], read.moved)
        earliest = times = read.times
        if self.entry.fix_date_to_time:
            earliest, times = whole_days(times, self._date_zone)
        rows = rows.hstack([times.alias(_TIME), earliest.alias(_EARLIEST)])
        rows = tally.drop(rows, read.unreadable, "bad_time")
        return tally.drop(rows, rows[_TIME].is_null(), "no_time")

    def _within_limits(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        """A date is inside the limits if any of its day is. A birth is never too early."""

        def unless_birth(early: pl.Series) -> pl.Series:
            return early & (rows[_CODE] != BIRTH) if _has_births(rows) else early

        if self.entry.reference_key:
            outside = unless_birth((rows[_TIME] < rows[START]).fill_null(True))
            if self.config.reference.end_time is not None:
                outside |= (rows[_EARLIEST] > rows[END]).fill_null(False)  # a stay may be open
            rows = tally.drop(rows, outside, "outside_start_and_end")
        if (days := self.config.max_lookback_days) is not None:
            early = unless_birth(_days_from(rows[_TIME], rows[START]) > days)
            rows = tally.drop(rows, early, "before_lookback")
        if (days := self.config.max_lookahead_days) is not None:
            late = _days_from(rows[END], rows[_EARLIEST]) > days
            rows = tally.drop(rows, late, "after_lookahead")
        return rows


def _has_births(rows: pl.DataFrame) -> bool:
    codes = rows[_CODE].dtype
    return isinstance(codes, pl.Enum) and BIRTH in codes.categories


def _key(name: str) -> str:
    return f"__key__{name}"


def _days_from(start: pl.Series, end: pl.Series) -> pl.Series:
    return (end.dt.epoch("us") - start.dt.epoch("us")) / 86_400_000_000

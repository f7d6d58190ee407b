"""Counting the rows that collation drops or finds remarkable, and the notices that follow."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from tokenloom.io.tables.reading import ROW, Batch
from tokenloom.io.tables.times import ParsedTimes, date_zone
from tokenloom.io.time_checks import DROP_IN_COLLATION, time_warnings
from tokenloom.sources.accounting import Ledger
from tokenloom.sources.config import REFERENCE, Augmentation, CollationConfig, Entry
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, first_few, named, plural, worst_codes

# Kinds that serve a message alone. The report counts their rows under a wider kind, or not at all.
_NOT_IN_REPORT = (
    *("comparator", "lost_text", "na_text", "infinite"),
    *("nothing_joined", "unreadable_time_of_day"),
)

# Working columns, named so as not to clash with a table's own.
CODE, DESCRIPTION = "__code__", "__description__"

EntryCounts = Sequence[tuple[Entry, "RowCounts"]]

# For each kind, what happened to so many rows, and the remedy. One with no remedy is a note.
_MESSAGES = {
    "comparator": (
        "Kept {} with no numeric value, since theirs is a limit such as <0.02",
        "Set comparators: bound to read each as its limit.",
    ),
    "lost_text": (
        "Kept {} with no numeric value, since theirs is not a number",
        "Name that column as text_value to keep such results, or list those that mean missing in "
        "null_values.",
    ),
    "read_as_bound": ("Read a result such as <0.02 as its limit in {}", ""),
    "null_text": ("Read a text of null_values as missing in {}", ""),
    "na_text": (
        "Found NA, which is how R writes a missing value, in {}",
        "Set null_values: [NA] for that table. An NA in quotes, such as sodium, then stays.",
    ),
    "infinite": (
        "Kept {} whose value is infinite as a float32, and will get no bin",
        "Correct the values, or drop them with a filter_expr.",
    ),
    "unreadable_in_expression": (
        "Read as missing, in {}, text that an expression needs as a number, time or boolean",
        "Correct the text, or list it in null_values if it means missing.",
    ),
    "unreadable_time_of_day": (
        "Put {} at the end of their date, since the fallback_time cannot be read",
        "Write it as 14:05:30 or 2:05 PM, with no zone.",
    ),
    "moved_out_of_skipped_hour": ("Moved the time of {} out of an hour that clocks skipped", ""),
    "code_not_used": ("Gave {} the standard code that their prefix names, and no more", ""),
    "subject_not_in_reference": (
        "Kept {} of subjects that have no reference row, and so no split",
        "Add them to the reference, or spell their ids as it does (7, 007 and 7.0 differ). To keep "
        "only rows within a subject's start and end, set reference_key to the id column.",
    ),
    "unreadable_bound": ("Left empty an unreadable start or end in {}", ""),
    "ends_before_start": (
        "Kept {} whose end_time is before its start_time",
        "Check that the two are not swapped, and correct the rows or drop them with a filter_expr.",
    ),
    "no_match": ("Kept {} with no match in an augmentation table, counted once for each join", ""),
    "nothing_joined": (
        "Found no match at all in an augmentation table, for {}",
        "Check that its key names the right column, and that both tables spell its values alike.",
    ),
}
_REPORTED_AS = {"lost_text": "not_a_number", "infinite": "not_finite"}


@dataclass
class RowCounts(Ledger):
    """The report's counts for one table or batch, with the detail that the notices need."""

    name: str = ""
    # For each kind of note, the rows by column and code. The code is empty where none is known.
    notes: dict[str, Counter[tuple[str, str]]] = field(default_factory=lambda: defaultdict(Counter))
    # Rows by whether their id or key is in the reference.
    matches: Counter[bool] = field(default_factory=Counter)
    # Times by column and by form: "date" or "clock", and "zoned" or "local".
    time_forms: Counter[tuple[str, str]] = field(default_factory=Counter)
    # Each distinct `text` of the code column, with its `code` and its number of `rows`.
    spellings: pl.DataFrame | None = field(default=None, compare=False)
    # Rows that have a key, by the table that an entry joins and by whether they match there.
    joined: Counter[tuple[str, bool]] = field(default_factory=Counter)
    # Rows with a CODE and its DESCRIPTION, among them the first of each code. See `first_rows`.
    examples: list[pl.DataFrame] = field(default_factory=list, compare=False)

    def drop(self, rows: pl.DataFrame, where: pl.Series, reason: str) -> pl.DataFrame:
        """Remove the rows where the mask is true, and count them under `reason`."""
        if count := int(where.sum()):
            self.dropped[reason] += count
            return rows.filter(~where.fill_null(False))
        return rows

    def drop_nulls(self, rows: pl.DataFrame, column: str, reason: str) -> pl.DataFrame:
        return self.drop(rows, rows[column].is_null(), reason) if rows[column].has_nulls() else rows

    def note(self, kind: str, column: str, where: pl.Series) -> None:
        """Count the rows where the mask is true, which are kept but worth knowing of."""
        self._note(kind, {(column, ""): int(where.sum())})

    def note_codes(self, kind: str, column: str, codes: pl.Series, where: pl.Series) -> None:
        if where.any():
            found = codes.filter(where).alias("code").value_counts().iter_rows()
            self._note(kind, {(column, code): count for code, count in found})

    def note_join(self, join: Augmentation, matched: int, unmatched: int) -> None:
        self.joined.update({(join.table, True): matched, (join.table, False): unmatched})
        self._note("no_match", {(", ".join(join.left_names), ""): unmatched})

    def note_na(self, column: str, values: pl.Series) -> None:
        """Count R's NA in a column where it can mean nothing else."""
        if values.dtype == pl.String:
            self.note("na_text", column, values == "NA")

    def note_times(self, column: str, read: ParsedTimes, stored: pl.DataType) -> None:
        count, zoned = read.times.count(), int(read.zoned.sum())
        self.time_forms[column, "date" if date_zone(read.times, stored) else "clock"] += count
        self.time_forms[column, "zoned"] += zoned
        self.time_forms[column, "local"] += count - zoned

    def time_columns(self, form: str) -> dict[str, int]:
        return {column: n for (column, own), n in self.time_forms.items() if own == form and n > 0}

    def date_columns(self) -> dict[str, int]:
        """Give the columns that held nothing but dates, with their numbers of rows."""
        timed = self.time_columns("clock")
        return {name: n for name, n in self.time_columns("date").items() if name not in timed}

    def _note(self, kind: str, found: dict[tuple[str, str], int]) -> None:
        if kind not in _NOT_IN_REPORT:
            self.noted[kind] += sum(found.values())
        self.notes[kind] += Counter(found)

    def add(self, other: Ledger) -> None:
        super().add(other)
        if not isinstance(other, RowCounts):
            return
        for kind, found in other.notes.items():
            self.notes[kind].update(found)
        self.matches.update(other.matches)
        self.time_forms.update(other.time_forms)
        self.joined.update(other.joined)
        self.examples += other.examples
        if self.examples[1:] and sum(map(len, self.examples[1:])) > len(self.examples[0]):
            self.examples = [first_rows(self.examples)]
        if self.spellings is None or other.spellings is None:
            self.spellings = other.spellings if self.spellings is None else self.spellings
        elif self.spellings["text"].equals(other.spellings["text"]):
            rows = self.spellings["rows"] + other.spellings["rows"]
            self.spellings = self.spellings.with_columns(rows)
        else:
            both = pl.concat([other.spellings, self.spellings])
            self.spellings = both.group_by("text", "code", maintain_order=True).sum()

    def add_notes(self, other: "RowCounts", table: str) -> None:
        """Take over the notes on a table that was joined to this one."""
        self.noted += other.noted
        for kind, found in other.notes.items():
            self.notes[kind].update({(f"{table}.{c}", code): n for (c, code), n in found.items()})

    def count_batch(self, batch: Batch, columns: Collection[str]) -> Batch:
        """Count what the reader left out or read as missing in these columns. Returns the batch."""
        self.read += batch.blank_rows + batch.closing_lines
        self.dropped["blank_row"] += batch.blank_rows
        self.dropped["closing_line"] += batch.closing_lines
        self._note("null_text", {(c, ""): n for c, n in batch.null_texts.items() if c in columns})
        return batch


def first_rows(examples: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Keep each code's first row that has a description, or else its first row."""
    rows = pl.concat(examples).sort(pl.col(DESCRIPTION).is_null(), ROW, maintain_order=True)
    return rows.filter(rows[CODE].is_first_distinct())


def refuse_unmatched(config: CollationConfig, entries: EntryCounts) -> None:
    """Refuse a table in which no row belongs to any subject: its ids cannot be ids."""
    if config.reference.filter_expr:  # a chosen cohort may well have no row in some table
        return
    matches: dict[tuple[str, str], Counter[bool]] = defaultdict(Counter)
    for entry, counts in entries:
        column = ", ".join(entry.reference_key) or entry.subject_id_str or config.subject_id
        matches[entry.table, column].update(counts.matches)
    for (table, column), found in matches.items():
        if found[False] and not found[True]:
            raise TokenloomError(
                f'The table "{table}", column "{column}": none of {plural(found[False], "row")} '
                f'matches a subject of "{config.reference.table}". Check that the header names the '
                "columns in their true order, and that both tables spell ids alike (7, 007 and "
                "7.0 differ)."
            )


def collation_notices(
    config: CollationConfig, entries: EntryCounts, reference: RowCounts
) -> list[Notice]:
    """Word the notices that follow from the counts of a whole collation."""
    all_counts = [*(counts for _, counts in entries), reference]
    return [
        *_noted_rows(all_counts),
        *_nothing_joined(entries),
        *_code_spellings(entries),
        *_bare_dates(config, entries, reference),
        *_mixed_zones(config, all_counts),
        *_lost_rows(all_counts),
    ]


def impossible_times(
    config: CollationConfig, entries: EntryCounts, events: Counter[str], starts: int
) -> Iterator[Notice]:
    """Warn of these events, counted by code, and of so many subjects' starts."""

    def makes_such_events(entry: Entry, counts: RowCounts) -> bool:
        if counts.spellings is not None:
            return bool(counts.spellings["code"].is_in(list(events)).any())
        whole = entry.literal_code or entry.prefix or ""
        return whole in events or whole.upper() in events

    if events:
        columns = [
            (counts.name, entry.time)
            for entry, counts in entries
            if entry.time and makes_such_events(entry, counts)
        ]
        yield from time_warnings(events, f"See {_listed(columns)}. {DROP_IN_COLLATION}")
    if starts:
        where = _listed([(f'"{config.reference.table}"', config.reference.start_time)])
        message = (
            f"Found {plural(starts, 'subject')} whose start_time is a placeholder, such as "
            f"1900-01-01, or over 120 years before the last event. See {where}. Cuts and splits by "
            "time rest on it. Correct it, or drop such subjects with the reference's filter_expr."
        )
        yield Notice("impossible_start", starts, message)


def _listed(columns: Iterable[tuple[str, str]]) -> str:
    return first_few([f'column "{column}" of {name}' for name, column in columns])


def _noted_rows(all_counts: Sequence[RowCounts]) -> Iterator[Notice]:
    for kind, (what, remedy) in _MESSAGES.items():
        columns: Counter[tuple[str, str]] = Counter()
        codes: Counter[str] = Counter()
        for counts in all_counts:
            for (column, code), count in (+counts.notes[kind]).items():
                columns[counts.name, column] += count
                codes.update({code: count} if code else {})
        if count := columns.total():
            where = _listed(column for column, _ in columns.most_common())
            worst = f": {worst_codes(codes)}" if codes else ""
            amount = plural(count, "cell" if kind in ("null_text", "na_text") else "row")
            message = f"{what.format(amount)}. See {where}{worst}. {remedy}"
            reported_as = _REPORTED_AS.get(kind, kind)
            yield Notice(reported_as, count, message.strip(), bool(remedy), named(codes))


def _nothing_joined(entries: EntryCounts) -> Iterator[Notice]:
    """Warn of entries that have keys for a table, of which none is there."""
    anywhere = sum((counts.joined for _, counts in entries), Counter[tuple[str, bool]]())
    found = {}
    for entry, counts in entries:
        for join in entry.augmentation_tables:
            # A dictionary that serves the other entries may well lack the few keys of this one.
            matched = (anywhere if join.optional else counts.joined)[join.table, True]
            if not matched and (count := counts.joined[join.table, False]):
                found[f'"{join.table}" in {counts.name}'] = count
    if count := sum(found.values()):
        what, remedy = _MESSAGES["nothing_joined"]
        message = f"{what.format(plural(count, 'row'))}. See {first_few(list(found))}. {remedy}"
        yield Notice("nothing_joined", count, message)


def _lost_rows(all_counts: Sequence[RowCounts]) -> Iterator[Notice]:
    if count := sum(counts.dropped["bad_time"] for counts in all_counts):
        names = first_few([counts.name for counts in all_counts if counts.dropped["bad_time"]])
        message = f"Dropped {plural(count, 'row')} whose time cannot be read: {names}."
        yield Notice("bad_time", count, message, needs_action=False)
    # An empty table, or a filter that finds nothing, is ordinary. Losing all that passed is not.
    expected = {"filtered_out", "blank_row", "closing_line"}
    lost, empty = [], []
    for counts in all_counts:
        if counts.kept:
            continue
        if reasons := [(why, n) for why, n in (+counts.dropped).items() if why not in expected]:
            why, count = max(reasons, key=lambda reason: reason[1])
            lost.append(f"{counts.name} ({count:,} {why.replace('_', ' ')})")
        else:
            empty.append(counts.name)
    if lost:
        message = (
            f"Dropped every row of {first_few(lost)}. Check that it names the right columns, or "
            "remove it."
        )
        yield Notice("all_rows_dropped", len(lost), message)
    if empty:
        message = f"Kept nothing from {first_few(empty)}: no row is there, or passes the filter."
        yield Notice("empty_entries", len(empty), message, needs_action=False)


def _code_spellings(entries: EntryCounts) -> Iterator[Notice]:
    """Warn of codes that were merged by letter case, or that look like floats or R's NA."""
    frames = [
        counts.spellings.with_columns(
            name=pl.lit(counts.name),
            column=pl.lit(", ".join(entry.code_columns)),
            case_chosen=pl.lit("keep_case" in entry.model_fields_set),
            na_is_known=pl.lit("NA" in entry.null_values),
        )
        for entry, counts in entries
        if counts.spellings is not None
    ]
    if not frames:
        return
    spellings, text = pl.concat(frames), pl.col("text")

    def notice(kind: str, rows: pl.DataFrame, what: str, remedy: str) -> Iterator[Notice]:
        if count := int(rows["rows"].sum()):
            codes = Counter(dict(rows.group_by("code").agg(pl.col("rows").sum()).iter_rows()))
            where = _listed(rows.select("name", "column").unique(maintain_order=True).iter_rows())
            message = f"{what.format(plural(count, 'row'))}. See {where}: {worst_codes(codes)}."
            yield Notice(kind, count, f"{message} {remedy}".strip(), bool(remedy), named(codes))

    # SODIUM is Sodium. Case carries meaning in symbols of a letter or two, as in Anti-c and mU.
    letters = text.str.normalize("NFC").str.replace_all(r"[\s,_]+", "_")
    is_merged = letters.n_unique().over("code") > 1
    merged = spellings.filter(is_merged & ~pl.col("case_chosen"))
    long_words = text.str.extract_all(r"\p{L}{3,}").list.join(" ").alias("long_words")
    in_symbols = merged.with_columns(long_words).select(
        letters.n_unique().over("code", "long_words") > 1
    )[:, 0]
    what = "Merged codes that differ only in letter case, in {}"
    remedy = "Set keep_case: true in the entry to keep them apart, or false if they mean the same."
    yield from notice("letter_case", merged.filter(in_symbols), what, remedy)
    yield from notice("letter_case_of_words", merged.filter(~in_symbols), what, "")

    # Where other codes have true decimals, as in ICD-9, 250.0 is a code too.
    has_decimals = text.str.contains(r"\.\d*[1-9]\d*(//|$)").any().over("name")
    is_float = text.str.contains(r"(^|//)-?\d+\.0+(//|$)") & ~has_decimals
    yield from notice(
        "float_codes",
        spellings.filter(is_float | text.str.contains(r"^\d(\.\d+)?[eE]\+\d+$")),
        "Kept as typed, in {}, codes that look like numbers saved as floats, such as 5081.0",
        "They differ from the same codes without a fraction. Export the column as text, or read it "
        "as whole numbers with a with_col_expr such as CAST(item AS BIGINT) AS item.",
    )

    is_number, is_na = text.str.contains(r"^\d+$"), (text == "NA") & ~pl.col("na_is_known")
    among_numbers = (is_number.any() & (is_number | is_na).all()).over("name")
    yield from notice("na_code", spellings.filter(is_na & among_numbers), *_MESSAGES["na_text"])


def _bare_dates(
    config: CollationConfig, entries: EntryCounts, reference: RowCounts
) -> Iterator[Notice]:
    """Warn of dates with no time of day, where other events have one."""
    if not any(counts.time_columns("clock") for _, counts in entries):
        return
    dated = {
        (counts.name, column): count
        for entry, counts in entries
        for column, count in counts.date_columns().items()
        if not entry.ends_days
        and (entry.table, entry.time) != (REFERENCE, config.reference.start_time)
    }
    if count := sum(dated.values()):
        message = (
            f"Placed {plural(count, 'row')} with a date alone at the start of the day, before that "
            f"day's timed events. See {_listed(dated)}. Set fix_date_to_time: true in the entry, "
            "so that they are not known too early."
        )
        yield Notice("date_only", count, message)
    end = config.reference.end_time
    late = ("after_lookahead", "outside_start_and_end")
    count = sum(counts.dropped[reason] for _, counts in entries for reason in late)
    if count and end and end in reference.date_columns():
        message = (
            f"Dropped {plural(count, 'row')} outside their subject's time, which ends as its last "
            f"day begins, since {_listed([(reference.name, end)])} holds dates alone. Move it to "
            "the end of the day with a with_col_expr that adds INTERVAL '86399 seconds'."
        )
        yield Notice("date_only_end", count, message)


def _mixed_zones(config: CollationConfig, all_counts: Sequence[RowCounts]) -> Iterator[Notice]:
    """Warn of times that state no zone beside times that do, unless a zone was chosen."""
    if "default_timezone" in config.model_fields_set:
        return
    zoned = [
        (counts.name, column) for counts in all_counts for column in counts.time_columns("zoned")
    ]
    local = {
        (counts.name, column): count
        for counts in all_counts
        for column, count in counts.time_columns("local").items()
        if column not in counts.date_columns()
    }
    if zoned and (count := sum(local.values())):
        message = (
            f"Took {plural(count, 'time')} with no zone as UTC, in {_listed(local)}, while "
            f"{_listed(zoned[:1])} states its zone. If they are local times, they are shifted "
            "against it. Set default_timezone to their zone, or to UTC if that is right."
        )
        yield Notice("mixed_zones", count, message)

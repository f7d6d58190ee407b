"""What becomes of rows on their way into or out of MEDS: drops, integer ids and code modifiers.

A code modifier is a column, such as a unit, that changes what a row's code means.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.io.collated import EventsFile
from tokenloom.io.columns import folded
from tokenloom.io.parquet_input import as_ids, is_blank, opened
from tokenloom.io.time_checks import BIRTH, DEATH
from tokenloom.sources.accounting import Ledger
from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.support.notices import Notice, first_few, named, plural

STANDARD_CODES = (BIRTH, DEATH)
_CODE_RESTORED = "standard_code_restored"
_TIME_TRUNCATED = "time_truncated"

_REQUIRED = {"subject_id": "no_subject", "code": "no_code"}  # with the reason for dropping a row
_UNIT_COLUMNS = {"unit", "units", "uom", "valueuom", "unit_of_measure", "unit_concept_id"}
_MISSING = "UNK"
_MAX_UNMERGED_COUNTS = 32


def usable_rows(table: pa.Table, ledger: Ledger) -> pa.Table:
    """Keep the rows with a subject and a code, and give them MEDS's times and standard codes."""
    ledger.read += len(table)
    for column, reason in _REQUIRED.items():
        blank = is_blank(table[column])
        if dropped := count(blank):
            ledger.dropped[reason] += dropped
            table = table.filter(pc.invert(blank))
    # Collation used to lower-case these like any other code, and other tools then miss them.
    for code in STANDARD_CODES:
        is_lowered = pc.equal(table["code"], code.lower())
        if lowered := count(is_lowered):
            ledger.noted[_CODE_RESTORED] += lowered
            table = with_column(table, "code", pc.if_else(is_lowered, code, table["code"]))
    times = table["time"]
    ledger.noted["static"] += times.null_count
    if times.type.unit == "ns":
        times = pc.floor_temporal(times.cast(pa.timestamp("ns")), unit="microsecond")
        ledger.noted[_TIME_TRUNCATED] += count(pc.not_equal(times, table["time"].cast(times.type)))
    # Casting away a zone keeps the instant, in UTC.
    return with_column(table, "time", times.cast(pa.timestamp("us")))


def row_notices(ledger: Ledger, origin: str) -> list[Notice]:
    """Report what `usable_rows` did to the rows of `origin`."""
    notices = []
    for column, reason in _REQUIRED.items():
        if rows := ledger.dropped[reason]:
            message = (
                f"Dropped {plural(rows, 'row')} of {origin} with no {column}. "
                "Fill it in, or remove those rows."
            )
            notices.append(Notice(reason, rows, message))
    if cut := ledger.noted[_TIME_TRUNCATED]:
        message = f"Cut {plural(cut, 'time')} to the microsecond, the precision of MEDS."
        notices.append(Notice(_TIME_TRUNCATED, cut, message, needs_action=False))
    if rows := ledger.noted[_CODE_RESTORED]:
        message = (
            f"Gave {plural(rows, 'row')} of meds_birth or meds_death the standard code, "
            "in capitals."
        )
        notices.append(Notice(_CODE_RESTORED, rows, message, needs_action=False))
    return notices


def count(mask: pa.ChunkedArray) -> int:
    return int(pc.sum(mask).as_py() or 0)


def with_column(table: pa.Table, name: str, values: pa.ChunkedArray) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)


def count_events(events: EventsFile) -> pl.DataFrame:
    """Count the `rows` of each `original` id, as text. Only the column of ids is read."""
    column = events.columns["subject_id"]
    counts = [pl.DataFrame(schema={"original": pl.String, "rows": pl.Int64})]
    with opened(events.path, dictionaries=[column]) as file:
        for batch in file.iter_batches(1 << 20, columns=[column], use_threads=False):
            ids, rows = batch[column].value_counts().flatten()
            ids = as_ids(events.path, "subject_id", ids).cast(pa.string())
            counts.append(pl.DataFrame(pa.table({"original": ids, "rows": rows})))
            if len(counts) > _MAX_UNMERGED_COUNTS:
                counts = [pl.concat(counts).group_by("original").sum()]
    return pl.concat(counts).group_by("original").sum()


def are_integers(ids: pl.Series) -> bool:
    """Whether all ids are plainly written integers, which MEDS can keep. `007` is not one."""
    return bool(ids.cast(pl.Int64, strict=False).cast(pl.String).eq_missing(ids).all())


def number_subjects(ids: pl.Series) -> pl.DataFrame:
    """Number the distinct ids that are not blank, as `original` and `subject_id`."""
    originals = ids.filter(ids.str.strip_chars() != "").unique().sort().to_frame("original")
    return originals.with_columns(subject_id=pl.int_range(1, pl.len() + 1))


def modified_code(columns: Sequence[str]) -> pl.Expr:
    """Append the values of `columns` to the column `code`.

    Missing values at the end add nothing. Earlier ones are `UNK`, so that each column keeps its
    position. A code that already ends in its modifiers stays as it is, as do births and deaths.

    >>> rows = pl.DataFrame({"code": "T", "unit": ["C", None, None], "site": [None, "ear", None]})
    >>> rows.select(modified_code(["unit", "site"]))["code"].to_list()
    ['T//C', 'T//UNK//ear', 'T']
    """
    code, suffix = pl.col("code"), pl.lit(None, pl.String)
    for column in reversed(columns):
        value = pl.col(column).cast(pl.String).str.strip_chars().replace("", None)
        suffix = pl.coalesce("//" + value.fill_null(_MISSING) + suffix, "//" + value)
    joins = ~code.str.ends_with(suffix) & ~code.is_in(STANDARD_CODES)
    return pl.when(joins).then(code + suffix).otherwise(code).alias("code")


class CodeModifiers:
    """Joins the chosen columns to the codes, and looks for others that should have been chosen.

    `available` names the shards' columns outside the standard, and `declared` those that the
    dataset itself lists as code modifiers. Names are compared in any letter case.
    """

    def __init__(self, chosen: Sequence[str], available: Collection[str], declared: object) -> None:
        self.chosen = list(dict.fromkeys(folded(name) for name in chosen))
        for name in self.chosen:
            if name not in available:
                raise TokenloomError(
                    f'code_modifiers names "{name}", but no shard has such a column beside the '
                    f"standard five. {suggest(name, sorted(available))}"
                )
        listed = declared if isinstance(declared, list) else []
        suspects = _UNIT_COLUMNS.union(folded(str(name)) for name in listed)
        self._watched = sorted(suspects.intersection(available).difference(self.chosen))
        self.columns = self.chosen + self._watched  # to be read from the shards
        self._base_codes: dict[str, str] = {}
        # For each watched column, the rows of each code and value.
        self._rows: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)

    def apply(self, table: pa.Table) -> pa.Table:
        """Give a batch its modified codes, and drop the columns outside the standard."""
        if not self.columns:
            return table
        rows = pl.DataFrame(table.select(["code", "numeric_value", *self.columns]))
        if self.chosen:
            base = rows["code"]
            rows = rows.with_columns(modified_code(self.chosen))
            self._base_codes.update(rows.select("code", base=base).unique().sort("base").rows())
            table = with_column(table, "code", rows.select("code").to_arrow()["code"])
        for column in self._watched:
            # A unit matters only to a number.
            matters = pl.col("numeric_value").is_not_nan() if column in _UNIT_COLUMNS else True
            counts = (
                rows.filter(pl.col(column).is_not_null(), matters).group_by("code", column).len()
            )
            for code, value, count in counts.iter_rows():
                if value.strip():
                    self._rows[column][code, value.strip().casefold()] += count
        return table.drop_columns(self.columns)

    def describe(self, descriptions: pl.DataFrame) -> pl.DataFrame:
        """Give each modified code that has no description of its own that of its base code."""
        codes = pl.DataFrame(
            list(self._base_codes.items()), {"modified": pl.String, "code": pl.String}, orient="row"
        )
        inherited = codes.join(descriptions, on="code").drop("code").rename({"modified": "code"})
        return pl.concat([descriptions, inherited]).unique("code", keep="first").sort("code")

    def notices(self) -> list[Notice]:
        notices = []
        for column, counts in self._rows.items():
            values = Counter(code for code, _ in counts)
            mixed = Counter[str]()
            for (code, _), rows in sorted(counts.items()):
                if values[code] > 1:
                    mixed[code] += rows
            if not mixed:
                continue
            codes = [code for code, _ in mixed.most_common()]
            shown = [f"{code} ({values[code]:,} values)" for code in codes]
            wanted = [*self.chosen, column]
            message = (
                f'The column "{column}" differs within {plural(len(mixed), "code")}, on '
                f"{plural(mixed.total(), 'row')}: {first_few(shown)}. Each code's rows would share "
                f"their tokens and bins. To keep them apart, set `code_modifiers: "
                f"[{', '.join(wanted)}]`, or pass --code-modifiers {','.join(wanted)}."
            )
            notices.append(Notice("mixed_modifiers", len(mixed), message, codes=named(codes)))
        return notices

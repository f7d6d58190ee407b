"""What is done to any table before its rows are used: filters, new columns and aggregation."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import polars as pl

from tokenloom.io.columns import first_match
from tokenloom.io.tables.reading import ROW, DecimalMark, ReadOptions, Table
from tokenloom.io.tables.times import TimeOptions, as_instants, wall_clock
from tokenloom.io.tables.values import as_number
from tokenloom.sources.budget import fitting
from tokenloom.sources.collating.findings import Tally
from tokenloom.sources.collating.formats import (
    DerivedTable,
    Kind,
    Spelling,
    check_readable,
    column,
)
from tokenloom.sources.config import REFERENCE, CollationConfig, Entry, TableUse
from tokenloom.sources.expressions import Expression, TextReaders, parse_expression
from tokenloom.sources.expressions.text_uses import as_boolean
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError


@dataclass(frozen=True)
class Use:
    """`fields` are the columns named outside expressions, with what each is read as."""

    label: str
    settings: TableUse
    subject_id: str
    reading: TimeOptions
    fields: Mapping[str, Kind]
    group_key: tuple[str, ...]

    @property
    def options(self) -> ReadOptions:
        settings = self.settings
        return ReadOptions(
            settings.encoding, settings.delimiter, settings.decimal_mark, settings.null_values
        )

    @property
    def row_expressions(self) -> list[Expression]:
        return self.expressions("filter_expr") + self.expressions("with_col_expr")

    @property
    def row_inputs(self) -> list[str]:
        """The columns that only the table can supply."""
        named = sorted({name for each in self.row_expressions for name in each.columns})
        alias = self.settings.subject_id_str
        return [alias, *(name for name in named if name != self.subject_id)] if alias else named

    @property
    def aggregation_inputs(self) -> list[str]:
        named = sorted({name for each in self.expressions("agg_expr") for name in each.columns})
        return [*self.group_key, *named] if self.settings.agg_expr else []

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.row_inputs, *self.aggregation_inputs, *self.fields]))

    def expressions(self, key: str) -> list[Expression]:
        return [parse_expression(text) for text in getattr(self.settings, key)]


def reference_use(config: CollationConfig) -> Use:
    reference = config.reference
    keys = [name for table in reference.augmentation_tables for name in table.key]
    fields: dict[str | None, Kind] = {
        **dict.fromkeys([config.subject_id, config.group_id, *keys], "text"),
        reference.start_time: "time",
        reference.end_time: "number" if reference.offset_unit else "time",
    }
    return _use(config, f"reference ({reference.table})", reference, fields)


def augmentation_uses(config: CollationConfig) -> list[Use]:
    return [
        _use(config, f"augmentation table {table.table}", table, dict.fromkeys(table.key, "text"))
        for table in config.reference.augmentation_tables
    ]


def entry_uses(config: CollationConfig) -> list[tuple[Entry, Use]]:
    uses = []
    for number, listed in enumerate(config.entries, 1):
        entry = _with_reference_time(config, listed)
        owner = entry.reference_key or (config.subject_id,)
        fields: dict[str | None, Kind] = {
            **dict.fromkeys([*owner, entry.code, entry.text_value], "text"),
            entry.numeric_value: "number",
            entry.time: "number" if entry.offset_unit else "time",
        }
        names = filter(None, [entry.prefix, entry.literal_code, entry.table])
        label = f"entry {number} ({', '.join(names)})"
        uses.append((entry, _use(config, label, entry, fields, owner)))
    return uses


def _use(
    config: CollationConfig,
    label: str,
    settings: TableUse,
    fields: Mapping[str | None, Kind],
    owner: tuple[str, ...] = (),
) -> Use:
    zone, unit = config.default_timezone, config.default_time_unit
    return Use(
        label,
        settings,
        config.subject_id,
        TimeOptions(zone, unit, settings.time_format, settings.epoch_unit),
        {name: kind for name, kind in fields.items() if name is not None},
        settings.key or owner or (config.subject_id,),
    )


def _with_reference_time(config: CollationConfig, entry: Entry) -> Entry:
    """An entry that is timed by the reference's start or end reads it as the reference does."""
    reference = config.reference
    bound = first_match(entry.time or "", filter(None, [reference.start_time, reference.end_time]))
    if entry.table != REFERENCE or not bound or entry.epoch_unit or entry.offset_unit:
        return entry
    if bound == reference.end_time and reference.offset_unit:
        return entry.model_copy(update={"offset_unit": reference.offset_unit})
    time_format = reference.time_format or entry.time_format
    return entry.model_copy(update={"time_format": time_format, "epoch_unit": reference.epoch_unit})


# Parts of an expression that make, drop or replace a zone, and so need times that have none.
_HANDLES_ZONES = re.compile(r"(?i)cast\s*\(|::|time_zone|\btimestamp\b|datetime\s*\(|\bepoch\b")


@contextmanager
def evaluating(where: str) -> Iterator[None]:
    """Polars quotes values in its errors, so they are for the user's terminal only."""
    try:
        yield
    except ValueError as error:
        raise TokenloomError(f"{where}: {str(error).removesuffix('.')}.") from error
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n\n")[0]
        raise TokenloomError(f"{where}: an expression or a column's type failed.", cause) from error


@dataclass(frozen=True)
class _Stage:
    """Built expressions, and how each text column in them is converted."""

    expressions: list[pl.Expr]
    conversions: dict[str, pl.Expr]
    times: Collection[str] = ()

    def note_unreadable(self, rows: pl.DataFrame, tally: Tally) -> dict[str, pl.Series]:
        """Returns where each column of times is unreadable."""
        lost = {
            name: rows.select(converted.is_null() & (column(name) != "")).to_series()
            for name, converted in self.conversions.items()
        }
        for name, where in lost.items():
            tally.note("unreadable_in_expression", name, where)
        return {name: lost[name] for name in self.times}


class Shape:
    """With `judged` off nothing but headers is read, which is enough to check a config."""

    def __init__(
        self,
        use: Use,
        source: Spelling,
        *,
        judged: bool,
        all_columns: bool,
        compute: Compute | None = None,
    ) -> None:
        self.compute = compute or Compute()
        self.use, self.source, self.table, self.judged = use, source, source.table, judged
        self.row_wise = all(expression.row_wise for expression in use.row_expressions)
        self.aggregates = bool(use.settings.agg_expr)
        # Only in a text file can an NA be R's missing value, and only until `null_values` says so.
        self.may_hold_na = self.table.is_text and "NA" not in use.settings.null_values
        self.inputs = find_inputs(use, self.table, all_columns)
        schema = {name: self.table.schema[own] for name, own in self.inputs.items()}
        self._new_columns: set[str] = set()
        self._aggregate = _Stage([], {})
        with evaluating(use.label):
            self._filter = self._stage("filter_expr", schema)
            self._add = self._stage("with_col_expr", schema)
            empty = pl.DataFrame(schema={**self.table.schema, ROW: pl.Int64})
            self.empty = self.prepare(empty, Tally(""))
            added = empty.lazy().select(self._selection).select(self._add.expressions)
            self._new_columns = set(added.collect_schema())
        self._prepared = Spelling(DerivedTable(self.table, self.empty.schema, self._prepared_rows))

    def prepare(self, raw: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        rows = raw.select(self._selection)
        tally.read += len(rows)
        # Expressions never see ROW, which a wildcard would take in.
        if self._filter.expressions:
            self._filter.note_unreadable(rows, tally)
            condition = pl.all_horizontal(self._filter.expressions).alias(ROW)
            passes = rows.drop(ROW).with_columns(condition)[ROW]
            rows = tally.drop(rows, ~passes.fill_null(False), "filtered_out")
        if not self._add.expressions:
            return rows
        for name, unreadable in self._add.note_unreadable(rows, tally).items():
            check_readable(unreadable, rows, name, self.table, self.use.settings)
        return rows.drop(ROW).with_columns(self._add.expressions).with_columns(rows[ROW])

    def plan_aggregation(self, schema: Mapping[str, pl.DataType]) -> None:
        """`schema` is that of the rows which `aggregate` will get."""
        with evaluating(self.use.label):
            self._aggregate = self._stage("agg_expr", schema)

    def aggregate(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        """One row per key. Expressions see each group's rows in the order given."""
        self._aggregate.note_unreadable(rows, tally)
        key = [column(name) for name in self.use.group_key]
        is_first = rows.select(pl.struct(key).is_first_distinct()).to_series()
        groups = rows.drop(ROW).group_by(key, maintain_order=True).agg(self._aggregate.expressions)
        tally.merged += int((~is_first).sum())
        return groups.with_columns(rows[ROW].filter(is_first))

    def before_aggregation(self, name: str) -> str:
        """The prepared column that a column of the aggregated rows is made from."""
        for expression in self._aggregate.expressions:
            roots = expression.meta.root_names()
            if roots and expression.meta.output_name(raise_if_undetermined=False) == name:
                if name not in roots and self.use.fields.get(name) == "time":
                    roots.sort(key=lambda root: not self._holds_times(root))
                return name if name in roots else roots[0]
        return name

    def _holds_times(self, name: str) -> bool:
        dtype = self.empty.schema[name]
        return dtype.is_temporal() or (dtype == pl.String and self._guess_kind(name) == "time")

    def _as_named_later(self, expression: pl.Expr) -> pl.Expr:
        """A new column that is named later in another letter case is that column."""
        name = expression.meta.output_name(raise_if_undetermined=False)
        later = [*self.use.aggregation_inputs, *self.use.fields]
        used = first_match(name, later) if name else None
        return expression.alias(used) if used else expression

    def _is_changed(self, name: str) -> bool:
        return name in self._new_columns

    def decimal_mark(self, names: Collection[str]) -> DecimalMark:
        if not self.judged:
            return "."
        if any(map(self._is_changed, names)):
            return self._prepared.decimal_mark(names)
        return self.source.decimal_mark(self.inputs[name] for name in names)

    def date_zone(self, name: str, reading: TimeOptions) -> str | None:
        spelling, own = self._origin(name)
        return spelling.date_zone(own, reading)

    def time_reading(self, name: str) -> TimeOptions:
        if not self.judged:
            return self.use.reading
        spelling, own = self._origin(name)
        try:
            return spelling.time(own, self.use.reading)
        except TokenloomError:
            # The rows that confuse it may be those that the filter removes.
            return self._prepared.time(name, self.use.reading)

    @property
    def _selection(self) -> list[pl.Expr]:
        return [*(column(own).alias(name) for name, own in self.inputs.items()), pl.col(ROW)]

    def _prepared_rows(self, rows: int) -> Iterator[pl.DataFrame]:
        frames: Iterable[pl.DataFrame] = (
            batch.frame for batch in self.table.batches(list(self.inputs.values()), rows)
        )
        for frame in frames if self.row_wise else whole(frames, self.use.label, self.compute):
            with evaluating(self.use.label):
                prepared = self.prepare(frame, Tally(""))
            yield prepared

    def _stage(self, key: str, schema: Mapping[str, pl.DataType]) -> _Stage:
        expressions = self.use.expressions(key)
        if key != "agg_expr" and not all(expression.keeps_rows for expression in expressions):
            raise ValueError(f"{key} must give one value for each row")
        kinds: dict[str, Kind] = {}

        def kind_of(name: str) -> Kind:
            if name not in kinds:
                kinds[name] = self.use.fields.get(name) or self._guess_kind(name)
            return kinds[name]

        condition = key == "filter_expr"
        converted = [
            p for e in expressions for p in e.converted(schema, kind_of, condition).items()
        ]
        mark = self.decimal_mark({name for name, kind in converted if kind == "number"})
        times = {name: self._expression_time(name) for name, kind in converted if kind == "time"}

        def readers_with(read: Callable[[pl.Expr, TimeOptions], pl.Expr]) -> TextReaders:
            def read_time(text: pl.Expr) -> pl.Expr:
                names = text.meta.root_names()
                return read(text, times.get(names[0] if names else "", self.use.reading))

            return TextReaders(lambda text: as_number(text, mark), read_time, kind_of)

        readers = readers_with(wall_clock)
        by_kind = {"number": readers.number, "time": readers.time, "boolean": as_boolean}
        built = [expression.build(schema, readers, condition) for expression in expressions]
        # Text that states its zone is an instant, which the wall clock cannot hold in the hour that
        # repeats. An expression that mixes it with times of no zone stays on the wall clock.
        zoned = {name for name, reading in times.items() if self._has_zones(name, reading)}
        for at, text in enumerate(getattr(self.use.settings, key)):
            if zoned.intersection(built[at].meta.root_names()) and not _HANDLES_ZONES.search(text):
                with suppress(ValueError, pl.exceptions.PolarsError):
                    exact = expressions[at].build(schema, readers_with(as_instants), condition)
                    pl.DataFrame(schema=dict(schema)).select(exact)
                    built[at] = exact
        return _Stage(
            built if condition else list(map(self._as_named_later, built)),
            {name: by_kind[kind](column(name)) for name, kind in converted if kind in by_kind},
            times.keys(),
        )

    def _origin(self, name: str) -> tuple[Spelling, str]:
        return (
            (self._prepared, name) if self._is_changed(name) else (self.source, self.inputs[name])
        )

    def _has_zones(self, name: str, reading: TimeOptions) -> bool:
        spelling, own = self._origin(name)
        return self.judged and spelling.has_zones(own, reading)

    def _guess_kind(self, name: str) -> Kind:
        spelling, own = self._origin(name)
        return spelling.kind(own, self.use.reading)

    def _expression_time(self, name: str) -> TimeOptions:
        spelling, own = self._origin(name)
        return spelling.time(own, self.use.reading) if self.judged else self.use.reading


def find_inputs(use: Use, table: Table, all_columns: bool) -> dict[str, str]:
    """The table's own name for each column that the use reads, under the config's spelling."""
    inputs = {name: own for name in use.names if (own := table.resolve(name))}
    expressions = use.row_expressions + use.expressions("agg_expr")
    patterns = [pl.all()] if all_columns else [p for each in expressions for p in each.patterns]
    no_rows = pl.LazyFrame(schema=table.schema if patterns else {})
    picked = {own for pattern in patterns for own in no_rows.select(pattern).collect_schema()}
    inputs = {own: own for own in table.schema if own in picked} | inputs
    if use.settings.subject_id_str in inputs:
        inputs[use.subject_id] = inputs[use.settings.subject_id_str]
    return inputs


def whole(frames: Iterable[pl.DataFrame], label: str, compute: Compute) -> list[pl.DataFrame]:
    """All rows in one frame, for expressions that compare a row with the others."""
    what = f"{label}: an expression compares rows, as .over() does, so the columns that it reads"
    held = list(fitting(frames, compute, what, "use agg_expr with a key, which spills to disk"))
    return [pl.concat(held)] if held else []

"""Applying `filter_expr`, `with_col_expr` and `agg_expr` to a table's rows."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import cast

import polars as pl

from tokenloom.io.columns import first_match
from tokenloom.io.spill import SpillStore
from tokenloom.io.tables.dictionaries import Dictionary, distinct_rows
from tokenloom.io.tables.reading import ROW, Batch, DecimalMark
from tokenloom.io.tables.times import TimeOptions, as_instants, wall_clock
from tokenloom.io.tables.values import as_number, column_named
from tokenloom.sources.budget import KeyBuckets, batch_rows, within_budget
from tokenloom.sources.collating.findings import RowCounts
from tokenloom.sources.collating.formats import ColumnFormats, DerivedTable, ValueKind, check_times
from tokenloom.sources.collating.specs import TableSpec, find_inputs
from tokenloom.sources.expressions import Expression, TextReaders
from tokenloom.sources.expressions.text_uses import as_boolean
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

# Parts of an expression that make, drop or replace a zone, and so need times that have none.
_HANDLES_ZONES = re.compile(r"(?i)cast\s*\(|::|time_zone|\btimestamp\b|datetime\s*\(|\bepoch\b")
_HASHABLE = (pl.String, pl.Boolean, pl.Int32, pl.Int64, pl.Float32, pl.Float64)


@dataclass(frozen=True)
class _BuiltExpressions:
    """Polars expressions, and how each text column in them is converted."""

    expressions: list[pl.Expr]
    inputs: list[list[str]]  # the columns that each reads
    conversions: dict[str, pl.Expr]
    times: Collection[str] = ()

    def note_unreadable(self, rows: Batch, counts: RowCounts) -> dict[str, pl.Series]:
        """Count the text that cannot be converted, and give its mask for each column of times."""
        lost = {}
        for name, converted in self.conversions.items():
            fails = converted.is_null() & (column_named(name) != "")
            where = rows.values(name).to_frame().select(fails).to_series()
            if isinstance(column := rows.columns[name], Dictionary):
                where = where.gather(column.indices)
            counts.note("unreadable_in_expression", name, where)
            lost[name] = where
        return {name: lost[name] for name in self.times}


class TableTransform:
    """A spec's expressions, built for one table's column types and formats.

    `inputs` maps the config's name of each column that is used to its name in a batch with the
    spec's added columns. `raw_columns` are those that the table has. `empty` has the columns that
    `prepare` gives, and no rows. A `dry_run` infers no decimal mark or time format, which makes it
    quick, and is enough to check a config. Each batch goes through `prepare`.
    """

    def __init__(
        self, spec: TableSpec, formats: ColumnFormats, memory: int, *, dry_run: bool = False
    ) -> None:
        self.spec, self.formats, self.table = spec, formats, formats.table
        self._memory, self._dry_run = memory, dry_run
        self.row_wise = all(expression.row_wise for expression in spec.row_expressions)
        self.aggregates = bool(spec.settings.agg_expr)
        # Only in a text file can an NA be R's missing value, and only until `null_values` says so.
        self.may_hold_na = self.table.is_text and "NA" not in spec.settings.null_values
        self.inputs, added = find_inputs(spec, self.table), spec.added_columns
        self.raw_columns = list(dict.fromkeys(self.inputs.values()))
        self.inputs |= {name: name for name in added}
        if spec.settings.subject_id_str in added:
            self.inputs[spec.subject_id] = spec.settings.subject_id_str
        self._joined = {name: join for join in spec.joins for name in join.columns}
        dtypes = self.table.schema | added
        schema = {name: dtypes[own] for name, own in self.inputs.items()}
        self._new_columns: set[str] = set()  # those that with_col_expr makes or replaces
        self._aggregate = _BuiltExpressions([], [], {})
        with evaluating(spec.label):
            self._filter = self._build("filter_expr", schema)
            self._with_columns = self._build("with_col_expr", schema)
            no_rows = pl.DataFrame(schema=schema)
            no_rows.with_columns(self._with_columns.expressions)  # which refuses a name made twice
            self._outputs = [no_rows.select(each).schema for each in self._with_columns.expressions]
            empty = pl.DataFrame(schema={**self.table.schema, ROW: pl.Int64})
            self.empty = self.prepare(Batch.of(empty), RowCounts()).frame
            self._new_columns = {name for outputs in self._outputs for name in outputs}
        # The formats of the rows that `prepare` gives, where `formats` has those of the raw rows.
        self._prepared = ColumnFormats(
            DerivedTable(self.table, self.empty.schema, self._prepared_rows)
        )

    def rebatch(self, batches: Iterable[Batch]) -> Iterable[Batch]:
        """Join all raw batches into one if an expression compares rows. Otherwise pass them on."""
        if self.row_wise:
            return batches
        what = (
            f"{self.spec.label}: an expression compares rows, as .over() does, so the columns "
            "that it reads"
        )
        remedy = "use agg_expr with a key, which spills to disk"
        held = list(within_budget((batch.frame for batch in batches), self._memory, what, remedy))
        return [Batch.of(pl.concat(held))] if held else []

    def prepare(self, raw: Batch, counts: RowCounts, filtered: bool = True) -> Batch:
        """Make a batch's joins, give it the config's names, filter it, and add the new columns."""
        counts.read += len(raw)
        if self.spec.absent:
            nulls = {name: pl.Series(name).clear(len(raw)) for name in self.spec.absent}
            raw = Batch({**raw.columns, **nulls})
        for join in self.spec.joins:
            raw = join.apply(raw, [self.inputs[name] for name in join.settings.left_names], counts)
        batch = Batch.of([*(raw.columns[own].alias(n) for n, own in self.inputs.items()), raw[ROW]])
        if self._filter.expressions and filtered:
            self._filter.note_unreadable(batch, counts)
            passes = self._passes(batch, raw)
            if dropped := len(passes) - int(passes.sum()):
                counts.dropped["filtered_out"] += dropped
                batch = batch.filter(passes)
        built = self._with_columns
        for name, unreadable in built.note_unreadable(batch, counts).items():
            check_times(unreadable, batch.select([name, ROW]), name, self.table, self.spec.settings)
        columns = {name: column for name, column in batch.columns.items() if name != ROW}
        for each in zip(built.expressions, built.inputs, self._outputs, strict=True):
            columns |= {new.name: new for new in self._new_values(batch, *each)}
        return Batch({**columns, ROW: batch[ROW]})

    def _passes(self, batch: Batch, raw: Batch) -> pl.Series:
        """Evaluate the filters. Those that parse or rewrite text run once for each combination."""
        condition = pl.all_horizontal(self._filter.expressions).fill_null(False).alias(ROW)
        inputs = [name for name in self.inputs if any(name in read for read in self._filter.inputs)]
        is_costly = self._filter.conversions or ".str." in "".join(self.spec.settings.filter_expr)
        if is_costly and (found := self._distinct_inputs(batch, inputs)):
            return found[0].with_columns(condition)[ROW].gather(found[1])
        # From `raw`, so that a dictionary is decoded once for all the entries.
        rows = pl.DataFrame([raw[self.inputs[name]].alias(name) for name in inputs] or [raw[ROW]])
        return rows.with_columns(condition)[ROW]

    def _new_values(
        self, batch: Batch, expression: pl.Expr, inputs: list[str], outputs: pl.Schema
    ) -> Iterable[pl.Series | Dictionary]:
        """Evaluate a with_col_expr. Text is made once for each combination of its inputs."""
        if set(outputs.values()) == {pl.String} and (found := self._distinct_inputs(batch, inputs)):
            made = found[0].with_columns(expression)[list(outputs)]
            return [Dictionary.encode(column).gather(found[1]) for column in made]
        return batch.select(inputs or [ROW]).with_columns(expression)[list(outputs)]

    def _distinct_inputs(
        self, batch: Batch, inputs: list[str]
    ) -> tuple[pl.DataFrame, pl.Series] | None:
        """Find the distinct rows of these columns, and each row's index among them.

        Gives None where expressions must see every row.
        """
        varying = [name for name in inputs if batch.values(name).dtype != pl.Null]
        is_hashable = all(batch.values(name).dtype in _HASHABLE for name in varying)
        if not (self.row_wise and len(batch) and is_hashable):
            return None
        chosen, indices = distinct_rows((batch.columns[name] for name in varying), len(batch))
        few = Batch.of(batch.columns[name].gather(chosen) for name in inputs or [ROW])
        return few.frame, indices

    def plan_aggregation(self, no_rows: pl.DataFrame) -> pl.DataFrame:
        """Build agg_expr for rows with the columns of `no_rows`, and give its empty result."""
        with evaluating(self.spec.label):
            self._aggregate = self._build("agg_expr", no_rows.schema)
            return self.aggregate(no_rows, RowCounts())

    def aggregate(self, rows: pl.DataFrame, counts: RowCounts) -> pl.DataFrame:
        """Reduce the rows to one for each key. Expressions see a group's rows in their order."""
        self._aggregate.note_unreadable(Batch.of(rows), counts)
        key = [column_named(name) for name in self.spec.group_key]
        is_first = rows.select(pl.struct(key).is_first_distinct()).to_series()
        groups = rows.drop(ROW).group_by(key, maintain_order=True).agg(self._aggregate.expressions)
        counts.merged += int((~is_first).sum())
        return groups.with_columns(rows[ROW].filter(is_first))

    @property
    def aggregation_inputs(self) -> set[str]:
        """The prepared columns that `aggregate` needs."""
        return {*self.spec.group_key, ROW}.union(*self._aggregate.inputs)

    def before_aggregation(self, name: str) -> str:
        """Name the prepared column that a column of the aggregated rows is made from."""
        for expression in self._aggregate.expressions:
            roots = expression.meta.root_names()
            if roots and expression.meta.output_name(raise_if_undetermined=False) == name:
                if name not in roots and self.spec.fields.get(name) == "time":
                    roots.sort(key=lambda root: not self._holds_times(root))
                return name if name in roots else roots[0]
        return name

    def as_stored(self, names: Sequence[str]) -> list[str] | None:
        """Give the table's own names of prepared columns, or None if any is computed or added."""
        own = [self.inputs.get(name, "") for name in names if name not in self._new_columns]
        return own if len(own) == len(names) and set(own) <= set(self.raw_columns) else None

    def source_of(self, name: str) -> tuple[ColumnFormats, str]:
        """Give the formats that describe a prepared column, and its name there."""
        if name in self._new_columns:
            return self._prepared, name
        own = self.inputs[name]
        if join := self._joined.get(own):
            return join.sources[join.columns[own]]
        return self._no_values(own) if own in self.spec.absent else (self.formats, own)

    def source_of_result(self, name: str) -> tuple[ColumnFormats, str]:
        """Give the formats and the name there of a column that aggregation may have made."""
        prepared = self.before_aggregation(name)
        return self.source_of(prepared) if prepared in self.empty.columns else self._no_values(name)

    def _no_values(self, name: str) -> tuple[ColumnFormats, str]:
        no_rows = pl.DataFrame(schema={name: pl.Null, ROW: pl.Int64})
        return ColumnFormats(DerivedTable.of_frame(self.table, no_rows)), name

    def infer_time_options(self, name: str) -> TimeOptions:
        try:
            return self._time_options(name)
        except TokenloomError:
            # The ambiguous rows may be those that the filter removes.
            return self._prepared.time(name, self.spec.time_options)

    def _holds_times(self, name: str) -> bool:
        dtype = self.empty.schema[name]
        return dtype.is_temporal() or (dtype == pl.String and self._guess_kind(name) == "time")

    def _as_named_later(self, expression: pl.Expr) -> pl.Expr:
        """Rename a new column that the config names later in another letter case."""
        name = expression.meta.output_name(raise_if_undetermined=False)
        later = [*self.spec.aggregation_inputs, *self.spec.fields]
        used = first_match(name, later) if name else None
        return expression.alias(used) if used else expression

    def _prepared_rows(self, rows: int) -> Iterator[pl.DataFrame]:
        for batch in self.rebatch(self.table.batches(self.raw_columns, rows)):
            with evaluating(self.spec.label):
                prepared = self.prepare(batch, RowCounts()).frame
            yield prepared

    def _build(self, key: str, schema: Mapping[str, pl.DataType]) -> _BuiltExpressions:
        """Build the expressions of one setting, reading text as numbers or times where needed."""
        expressions = self.spec.expressions(key)
        if not expressions:
            return _BuiltExpressions([], [], {})
        known_as = (self.spec.label, key, getattr(self.spec.settings, key), *schema.items())
        if known_as in self.formats.built:
            return cast(_BuiltExpressions, self.formats.built[known_as])
        if key != "agg_expr" and not all(expression.keeps_rows for expression in expressions):
            raise ValueError(f"{key} must give one value for each row")
        kinds: dict[str, ValueKind] = {}

        def kind_of(name: str) -> ValueKind:
            if name not in kinds:
                kinds[name] = self.spec.fields.get(name) or self._guess_kind(name)
            return kinds[name]

        condition = key == "filter_expr"
        converted = [
            p for e in expressions for p in e.converted(schema, kind_of, condition).items()
        ]
        numbers = {name for name, kind in converted if kind == "number"}
        # A joined table may write its numbers another way.
        joined = {n for n in numbers - self._new_columns if self.inputs[n] in self._joined}
        mark = self._decimal_mark(numbers - joined)
        marks = {name: self._joined_mark(name) for name in joined}
        times = {name: self._time_options(name) for name, kind in converted if kind == "time"}

        def readers_with(read: Callable[[pl.Expr, TimeOptions], pl.Expr]) -> TextReaders:
            def read_time(text: pl.Expr) -> pl.Expr:
                names = text.meta.root_names()
                return read(text, times.get(names[0] if names else "", self.spec.time_options))

            def read_number(text: pl.Expr) -> pl.Expr:
                return as_number(text, marks.get(next(iter(text.meta.root_names()), ""), mark))

            return TextReaders(read_number, read_time, kind_of)

        readers = readers_with(wall_clock)
        by_kind = {"number": readers.number, "time": readers.time, "boolean": as_boolean}
        built = [expression.build(schema, readers, condition) for expression in expressions]
        # Text that states its zone is an instant, which the wall clock cannot hold in the hour that
        # repeats. An expression that mixes it with times of no zone stays on the wall clock.
        zoned = {name for name in times if self._has_zones(name, times[name])}
        for index, text in enumerate(getattr(self.spec.settings, key)):
            reads_zoned = zoned.intersection(built[index].meta.root_names())
            if reads_zoned and not _HANDLES_ZONES.search(text):
                with suppress(ValueError, pl.exceptions.PolarsError):
                    exact = expressions[index].build(schema, readers_with(as_instants), condition)
                    pl.DataFrame(schema=dict(schema)).select(exact)
                    built[index] = exact
        result = _BuiltExpressions(
            built if condition else list(map(self._as_named_later, built)),
            [_columns_read([expression], schema) for expression in expressions],
            {
                name: by_kind[kind](column_named(name))
                for name, kind in converted
                if kind in by_kind
            },
            tuple(times),
        )
        if not (converted or self.table.decimal_mark):  # so a dry run builds the same
            self.formats.built[known_as] = result
        return result

    def _decimal_mark(self, names: set[str]) -> DecimalMark:
        if self._dry_run:
            return "."
        if names & self._new_columns:
            return self._prepared.decimal_mark(names)
        return self.formats.decimal_mark(self.inputs[name] for name in names)

    def _joined_mark(self, name: str) -> DecimalMark:
        formats, own = self.source_of(name)
        return "." if self._dry_run else formats.decimal_mark([own])

    def _has_zones(self, name: str, time_options: TimeOptions) -> bool:
        formats, own = self.source_of(name)
        return not self._dry_run and formats.has_zones(own, time_options)

    def _guess_kind(self, name: str) -> ValueKind:
        formats, own = self.source_of(name)
        return formats.kind(own, self._stated_time_options(name))

    def _time_options(self, name: str) -> TimeOptions:
        formats, own = self.source_of(name)
        stated = self._stated_time_options(name)
        return stated if self._dry_run else formats.time(own, stated)

    def _stated_time_options(self, name: str) -> TimeOptions:
        """Give what the config says of a column's times. A joined table may have its own say."""
        join = None if name in self._new_columns else self._joined.get(self.inputs[name])
        if join and (join.time_options.time_format or join.time_options.epoch_unit):
            return join.time_options
        return self.spec.time_options


def transformed_batches(
    transform: TableTransform,
    counts: RowCounts,
    store: SpillStore,
    compute: Compute,
    choose: Callable[[Batch, Sequence[str]], Batch] = lambda batch, key: batch,
) -> Iterator[pl.DataFrame]:
    """Read and transform a table.

    `choose` may leave out rows by their key. It gets a batch, and the key's names in it. If the
    table itself has the key, that happens first, so that no expression runs on the other rows.
    """
    columns = transform.raw_columns
    batches = transform.table.batches(columns, batch_rows(compute))
    counted = transform.rebatch(counts.count_batch(batch, columns) for batch in batches)
    key = transform.spec.settings.key
    if raw_key := transform.row_wise and transform.as_stored(key):
        prepared = (transform.prepare(choose(batch, raw_key), counts).frame for batch in counted)
    else:
        prepared = (choose(transform.prepare(batch, counts), key).frame for batch in counted)
    if not transform.aggregates:
        yield transform.empty
        yield from prepared
        return
    groups = KeyBuckets(transform.spec.label, transform.spec.group_key, store, compute)
    for rows in prepared:
        groups.add(rows)
    yield transform.plan_aggregation(transform.empty)
    yield from (transform.aggregate(rows, counts) for rows in groups.drain())


@contextmanager
def evaluating(where: str) -> Iterator[None]:
    """Say `where` in any error from Polars. Its text may quote values, so it is kept private."""
    try:
        yield
    except ValueError as error:
        raise TokenloomError(f"{where}: {str(error).removesuffix('.')}.") from error
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n\n")[0]
        raise TokenloomError(f"{where}: an expression or a column's type failed.", cause) from error


def _columns_read(
    expressions: Iterable[Expression], schema: Mapping[str, pl.DataType]
) -> list[str]:
    """List the columns that expressions name or pick by a pattern, in the schema's order."""
    read: set[str] = set()
    for expression in expressions:
        read |= expression.columns
        for pattern in expression.patterns:
            read.update(pl.LazyFrame(schema=dict(schema)).select(pattern).collect_schema())
    return [name for name in schema if name in read and name != ROW]

"""What each part of a collation config needs from its table: columns, expressions and formats.

The reference, each augmentation table, each hierarchy and each entry has a `TableSpec`, made from
the config alone. A `TableTransform` binds that to a real table.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from tokenloom.io.columns import first_match
from tokenloom.io.tables.reading import ReadOptions, Table
from tokenloom.io.tables.times import TimeOptions
from tokenloom.sources.collating.formats import ValueKind
from tokenloom.sources.collating.joins import Join
from tokenloom.sources.config import (
    REFERENCE,
    Augmentation,
    CollationConfig,
    Entry,
    Hierarchy,
    TableSettings,
)
from tokenloom.sources.expressions import Expression, parse_expression


@dataclass(frozen=True)
class TableSpec:
    """What one part of the config needs from its table."""

    label: str  # names it in messages and in the report
    settings: TableSettings
    subject_id: str
    time_options: TimeOptions
    fields: Mapping[str, ValueKind]  # the columns named outside expressions, and what each holds
    group_key: tuple[str, ...]  # of agg_expr
    all_columns: bool  # whether columns that the config does not name are read too
    carried: tuple[str, ...] = ()  # further columns to read, for joins and hierarchies
    # What validation adds, once it has seen the tables:
    joins: tuple[Join, ...] = ()
    absent: tuple[str, ...] = ()  # columns that read as null

    @property
    def added_columns(self) -> dict[str, pl.DataType]:
        """The columns that the table's rows gain before any expression sees them."""
        joined = {name: dtype for join in self.joins for name, dtype in join.schema.items()}
        return joined | dict.fromkeys(self.absent, pl.Null())

    @property
    def options(self) -> ReadOptions:
        settings = self.settings
        return ReadOptions(
            settings.encoding,
            settings.delimiter,
            settings.decimal_mark,
            settings.null_values,
            keep_stray_quotes=settings.stray_quotes == "keep",
        )

    @property
    def row_expressions(self) -> list[Expression]:
        return self.expressions("filter_expr") + self.expressions("with_col_expr")

    @property
    def row_inputs(self) -> list[str]:
        """List the columns that must be in the table: those of filters and new columns."""
        named = sorted({name for each in self.row_expressions for name in each.columns})
        alias = self.settings.subject_id_str
        return [alias, *(name for name in named if name != self.subject_id)] if alias else named

    @property
    def aggregation_inputs(self) -> list[str]:
        named = sorted({name for each in self.expressions("agg_expr") for name in each.columns})
        return [*self.group_key, *named] if self.settings.agg_expr else []

    @property
    def names(self) -> list[str]:
        named = [*self.row_inputs, *self.aggregation_inputs, *self.fields, *self.carried]
        return list(dict.fromkeys(named))

    def expressions(self, key: str) -> list[Expression]:
        return [parse_expression(text) for text in getattr(self.settings, key)]


def reference_spec(config: CollationConfig) -> TableSpec:
    reference = config.reference
    keys = [name for table in reference.augmentation_tables for name in table.left_names]
    fields: dict[str | None, ValueKind] = {
        **dict.fromkeys([config.subject_id, config.group_id, *keys], "text"),
        reference.start_time: "time",
        reference.end_time: "number" if reference.offset_unit else "time",
    }
    return _spec(config, f"reference ({reference.table})", reference, fields)


def augmentation_spec(config: CollationConfig, table: Augmentation) -> TableSpec:
    label = f"augmentation table {table.table}"
    return _spec(config, label, table, dict.fromkeys(table.key, "text"))


def hierarchy_spec(config: CollationConfig, hierarchy: Hierarchy) -> TableSpec:
    """Say what a hierarchy needs from its table of relations."""
    shared = TableSettings.model_fields.keys() & Hierarchy.model_fields.keys() - {"key"}
    settings = TableSettings.model_construct(**{key: getattr(hierarchy, key) for key in shared})
    fields: dict[str | None, ValueKind] = {hierarchy.key: "text", hierarchy.parent: "text"}
    spec = _spec(config, f"hierarchy table {hierarchy.table}", settings, fields)
    return replace(spec, all_columns=False)


def entry_specs(config: CollationConfig) -> list[tuple[Entry, TableSpec]]:
    """Give each entry with its spec, whose label numbers it."""
    specs = []
    for number, listed in enumerate(config.entries, 1):
        entry = _with_reference_time(config, listed)
        owner = entry.reference_key or (config.subject_id,)
        fields: dict[str | None, ValueKind] = {
            **dict.fromkeys([*owner, *entry.code_columns], "text"),
            **dict.fromkeys([entry.text_value, entry.description, entry.fallback_time], "text"),
            entry.numeric_value: "number",
            entry.fallback_date: "time",
            entry.time: "number" if entry.offset_unit else "time",
        }
        names = filter(None, [entry.prefix, entry.literal_code, entry.table])
        label = f"entry {number} ({', '.join(names)})"
        keys = [name for table in entry.augmentation_tables for name in table.left_names]
        carried = (*keys, *(entry.hierarchy.columns if entry.hierarchy else ()))
        specs.append((entry, replace(_spec(config, label, entry, fields, owner), carried=carried)))
    return specs


def _spec(
    config: CollationConfig,
    label: str,
    settings: TableSettings,
    fields: Mapping[str | None, ValueKind],
    owner: tuple[str, ...] = (),
) -> TableSpec:
    zone, unit = config.default_timezone, config.default_time_unit
    return TableSpec(
        label,
        settings,
        config.subject_id,
        TimeOptions(zone, unit, settings.time_format, settings.epoch_unit),
        {name: kind for name, kind in fields.items() if name is not None},
        group_key=settings.key or owner or (config.subject_id,),
        all_columns=settings is config.reference
        or not (isinstance(settings, Entry) or settings.agg_expr),
    )


def _with_reference_time(config: CollationConfig, entry: Entry) -> Entry:
    """Make an entry that is timed by the reference's start or end parse it the same way."""
    reference = config.reference
    bound = first_match(entry.time or "", filter(None, [reference.start_time, reference.end_time]))
    if entry.table != REFERENCE or not bound or entry.epoch_unit or entry.offset_unit:
        return entry
    if bound == reference.end_time and reference.offset_unit:
        return entry.model_copy(update={"offset_unit": reference.offset_unit})
    time_format = reference.time_format or entry.time_format
    return entry.model_copy(update={"time_format": time_format, "epoch_unit": reference.epoch_unit})


def find_inputs(spec: TableSpec, table: Table) -> dict[str, str]:
    """Map the config's name for each column that is read to the table's own name."""
    inputs = {name: own for name in spec.names if (own := table.resolve(name))}
    expressions = spec.row_expressions + spec.expressions("agg_expr")
    patterns = (
        [pl.all()] if spec.all_columns else [p for each in expressions for p in each.patterns]
    )
    no_rows = pl.LazyFrame(schema=table.schema if patterns else {})
    picked = {own for pattern in patterns for own in no_rows.select(pattern).collect_schema()}
    inputs = {own: own for own in table.schema if own in picked} | inputs
    if spec.settings.subject_id_str in inputs:
        inputs[spec.subject_id] = inputs[spec.settings.subject_id_str]
    return inputs
